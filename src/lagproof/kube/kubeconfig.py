"""Reading a kubeconfig. Only the chosen context has to be one that is supported."""

import base64
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lagproof.kube import config_file, tunnel
from lagproof.kube.access import Access, CredentialSource
from lagproof.kube.config_file import Value
from lagproof.kube.errors import ConfigError
from lagproof.kube.exec_plugin import API_VERSIONS, Plugin

_CONTEXT = ("cluster", "user", "namespace", "extensions")
_CLUSTER = (
    *("server", "tls-server-name", "certificate-authority", "certificate-authority-data"),
    *("insecure-skip-tls-verify", "proxy-url", "disable-compression", "extensions"),
)
_USER = (
    *("client-certificate", "client-certificate-data", "client-key", "client-key-data"),
    *("token", "tokenFile", "exec", "extensions"),
)
_EXEC = (
    *("apiVersion", "command", "args", "env"),
    *("installHint", "provideClusterInfo", "interactiveMode"),
)
_REMEDIES = {
    "auth-provider": "Use the provider's exec plugin.",
    **dict.fromkeys(("username", "password"), "Use a token or a client certificate."),
    **dict.fromkeys(
        ("as", "as-uid", "as-groups", "as-user-extra"), "Use that user's own credentials."
    ),
}


def load(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], name: str | None
) -> Access:
    """Raises ConfigError."""
    files = [config_file.read(each) for each in _paths(path)]
    current = next((file["current-context"] for file in files if file["current-context"]), None)
    if name is None and current is None:
        remedy = f"Name a context. {_choices(files, 'context')}"
        raise files[0].error("there is no current-context", remedy)
    referrer = current if name is None and current else files[0]
    context = _find(files, "context", referrer.text if name is None else name, referrer)
    _reject_unknown_keys(context, _CONTEXT)
    cluster = _find(files, "cluster", context["cluster"].required(), context["cluster"])
    _reject_unknown_keys(cluster, _CLUSTER)
    if (insecure := cluster["insecure-skip-tls-verify"]).flag:
        raise insecure.error(
            f"{insecure.name} is not supported",
            "Give certificate-authority, and tls-server-name if the certificate has another name.",
        )
    url = _url(cluster["server"])
    access = Access(
        url=url,
        proxy=_proxy(cluster["proxy-url"], url),
        namespace=context["namespace"].text or "default",
        server_name=cluster["tls-server-name"].text or None,
        authority=_credential_source(cluster, "certificate-authority"),
    )
    if context["user"]:
        _identify(access, _find(files, "user", context["user"].text, context["user"]), cluster)
    if (access.token or access.plugin or access.pair) and _is_exposed(access):
        raise cluster["server"].error("credentials would be sent unencrypted", "Use https://.")
    return access


def _paths(path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Path]:
    if isinstance(path, str | os.PathLike):
        file = Path(os.path.expanduser(path))
        if os.pathsep in str(file) and not os.path.exists(file):
            raise ConfigError(
                f"{file}: no such file. To merge several, pass `paths.split(os.pathsep)`."
            )
        return [file]
    # As in KUBECONFIG, a list may name files that do not exist.
    files = [Path(os.path.expanduser(each)) for each in path if each]
    if found := [file for file in files if os.path.exists(file)]:
        return found
    raise ConfigError(f"none of {list(map(str, files))} exists. Name a kubeconfig file.")


def _find(files: list[Value], section: str, name: str, referrer: Value) -> Value:
    """Look up a named context, cluster or user. The first file that defines it wins."""
    for file in files:
        found = [item for item in file[f"{section}s"] if item["name"].text == name]
        if len(found) > 1:
            raise found[1].error(f"a second {section} is named {name!r}", "Rename or remove one.")
        if found:
            _reject_unknown_keys(found[0], ("name", section))
            return found[0][section]
    raise referrer.error(f"there is no {section} named {name!r}", _choices(files, section))


def _choices(files: list[Value], section: str) -> str:
    names = {item["name"].text: None for file in files for item in file[f"{section}s"]}
    return f"The {section}s are: {', '.join(names)}." if names else f"Add one under `{section}s`."


def _reject_unknown_keys(section: Value, known: Collection[str]) -> None:
    """Reject unknown settings: ignoring one could change the identity or the route used."""
    for name, value in section.fields().items():
        if value and name not in known:
            close = get_close_matches(name, known, 1)
            guess = f"Did you mean {close[0]}?" if close else "Remove it, or check its indentation."
            # With no space after its colon, a key runs into its value.
            shown = name.partition(":")[0]
            raise value.error(f"{shown} is not supported", _REMEDIES.get(name, guess))


def _url(server: Value) -> str:
    url = server.required()
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = parts.username is None and not (parts.query or parts.fragment or " " in url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
            return url
    raise server.error("server is not a plain URL", "Write it as https://HOST:PORT.")


def _proxy(proxy_url: Value, server: str) -> tunnel.Proxy | None:
    if not proxy_url:
        return tunnel.from_environment(server)
    if proxy := tunnel.Proxy.parse(proxy_url.text):
        return proxy
    raise proxy_url.error("proxy-url is not a proxy's URL", tunnel.REMEDY)


def _is_exposed(access: Access) -> bool:
    parts = urlsplit(access.url)
    stays_local = tunnel.is_loopback(parts.hostname or "") and access.proxy is None
    return parts.scheme != "https" and not stays_local


def _credential_source(section: Value, name: str) -> CredentialSource | None:
    file, data = section[name], section[f"{name}-data"]
    if file and data:
        raise data.error(f"both {file.name} and {data.name} are given", "Remove one.")
    if not data:
        return CredentialSource(file.where, file.path) if file else None
    encoded = "".join(_unredacted(data).split())
    try:
        return CredentialSource(data.where, base64.b64decode(encoded, validate=True))
    except ValueError:
        remedy = f"Encode the PEM file with base64, or give its path as {name}."
        raise data.error(f"{data.name} is not base64", remedy) from None


def _unredacted(value: Value) -> str:
    if value.text in ("REDACTED", "DATA+OMITTED"):
        raise value.error(f"{value.name} was left out", "Use `kubectl config view --raw`.")
    return value.text


def _identify(access: Access, user: Value, cluster: Value) -> None:
    _reject_unknown_keys(user, _USER)
    certificate, key = (
        _credential_source(user, "client-certificate"),
        _credential_source(user, "client-key"),
    )
    if certificate and key:
        access.pair = certificate, key
    elif half := certificate or key:
        raise half.error("client-certificate and client-key go together", "Add the other.")
    # The order of precedence is kubectl's.
    if file := user["tokenFile"]:
        access.token = CredentialSource(file.where, file.path)
    elif token := user["token"]:
        access.token = CredentialSource(token.where, _unredacted(token).encode())
    elif user["exec"] and not access.pair:
        access.plugin = _plugin(user["exec"], cluster, access)


def _plugin(settings: Value, cluster: Value, access: Access) -> Plugin:
    _reject_unknown_keys(settings, _EXEC)
    version, mode, command = (settings[key] for key in ("apiVersion", "interactiveMode", "command"))
    if version.required() not in API_VERSIONS:
        raise version.error(f"{version.text} is not supported", f"Use {' or '.join(API_VERSIONS)}.")
    if mode.text not in ("", "Never", "IfAvailable"):
        raise mode.error(
            f"interactiveMode {mode.text} is not supported, as a plugin gets no standard input",
            "Log in beforehand, and use IfAvailable or Never.",
        )
    return Plugin(
        where=command.where,
        api_version=version.text,
        command=str(command.path) if os.sep in command.required() else command.text,
        args=[each.text for each in settings["args"]],
        env={each["name"].required(): each["value"].text for each in settings["env"]},
        install_hint=settings["installHint"].text.strip(),
        cluster=_cluster_info(cluster, access) if settings["provideClusterInfo"].flag else None,
    )


def _cluster_info(cluster: Value, access: Access) -> dict[str, Any]:
    info: dict[str, Any] = {
        "server": access.url,
        "tls-server-name": access.server_name,
        "proxy-url": cluster["proxy-url"].text,
        "certificate-authority-data": access.authority.read() if access.authority else None,
    }
    for extension in cluster["extensions"]:
        if extension["name"].text == "client.authentication.k8s.io/exec" and extension["extension"]:
            info["config"] = extension["extension"].plain()
    return {name: value for name, value in info.items() if value}
