"""How to reach a cluster, and how its credentials are read and read again."""

import asyncio
import codecs
import logging
import math
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from ssl import SSLContext

from lagproof.kube import tls
from lagproof.kube.credentials import Credential, Credentials, is_valid_header_value
from lagproof.kube.errors import ConfigError, CredentialsError
from lagproof.kube.exec_plugin import Plugin
from lagproof.kube.tunnel import Proxy

logger = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# The kubelet replaces a token when a fifth of its life is left, which is at least two minutes.
_REREAD_SECONDS = 60
_LONGEST_LEAD = 30  # Renew a plugin's credential this early, so that it cannot expire in flight.


@dataclass(frozen=True)
class CredentialSource:
    """A token, certificate or key, or the file that holds it."""

    where: str
    source: bytes | Path = field(repr=False)

    def read(self) -> bytes:
        if isinstance(self.source, bytes):
            return self.source
        try:
            return self.source.read_bytes().removeprefix(codecs.BOM_UTF8)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            # Hide the path if it may be a secret that was pasted under the wrong key.
            shown = self.source if _is_plainly_a_path(self.source) else "the file"
            raise self.error(f"cannot read {shown}: {why}", "Check its path and mode.") from None

    def error(self, problem: object, remedy: str) -> ConfigError:
        return ConfigError(f"{self.where}: {problem}. {remedy}")


def _is_plainly_a_path(path: Path) -> bool:
    return os.path.exists(path) or (len(str(path)) < 200 and len(path.name) < 16)


@dataclass(kw_only=True)
class Access:
    url: str
    namespace: str
    server_name: str | None = None
    proxy: Proxy | None = None
    authority: CredentialSource | None = None
    token: CredentialSource | None = None
    # A client certificate and its key.
    pair: tuple[CredentialSource, CredentialSource] | None = None
    plugin: Plugin | None = None
    _built: tuple[object, SSLContext] | None = field(default=None, repr=False)

    def credentials(self) -> Credentials:
        """Raises ConfigError. A plugin is first run by the first request."""
        first = self._read()
        if self.plugin:
            return Credentials(replace(first, renew_at=-math.inf), self._run_plugin)
        return Credentials(first, self._read_again)

    def _read(self) -> Credential:
        token = None
        if self.token:
            token = self.token.read().decode(errors="replace").strip()
            if not (token and is_valid_header_value(token)):
                raise self.token.error("the token is not one line of ASCII", "Get a new one.")
        pair = (self.pair[0].read(), self.pair[1].read()) if self.pair else None
        return Credential(token, self._context(pair), time.time() + _REREAD_SECONDS)

    async def _read_again(self, old: Credential) -> Credential:
        try:
            return await asyncio.to_thread(self._read)
        except ConfigError as error:  # The files may be in the middle of a rotation.
            logger.warning("keeping the last credentials: %s", error)
            return replace(old, renew_at=time.time() + _REREAD_SECONDS / 10)

    async def _run_plugin(self, _: Credential) -> Credential:
        assert self.plugin
        issued = await self.plugin.run()
        certificate, key = issued.client_certificate_data, issued.client_key_data
        pair = (certificate.encode(), key.encode()) if certificate and key else None
        try:
            context = await asyncio.to_thread(self._context, pair)
        except ConfigError as error:
            raise CredentialsError(str(error)) from None
        if issued.expiration_timestamp is None:
            return Credential(issued.token, context)
        expiry = issued.expiration_timestamp.timestamp()
        lead = min(_LONGEST_LEAD, (expiry - time.time()) / 10)
        return Credential(issued.token, context, expiry - lead)

    def _context(self, pair: tuple[bytes, bytes] | None) -> SSLContext:
        """Reuse the context while nothing changed, since connections are pooled by context."""
        authorities = self.authority.read() if self.authority else None
        if self._built and self._built[0] == (authorities, pair):
            return self._built[1]
        try:
            context = tls.trusting(authorities)
        except ValueError as error:
            assert self.authority
            raise self.authority.error(error, "Give the cluster's CA certificate.") from None
        if pair:
            try:
                tls.present(context, *pair)
            except ValueError as error:
                origin = self.pair[1] if self.pair else self.plugin
                assert origin
                remedy = "Give a certificate with its own unencrypted key."
                raise ConfigError(f"{origin.where}: {error}. {remedy}") from None
        self._built = (authorities, pair), context
        return context


def in_cluster() -> Access:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise ConfigError(
            "this is not a pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not both "
            "set. Outside a cluster, use Client.from_kubeconfig."
        )
    if not os.path.lexists(SERVICE_ACCOUNT / "token"):
        raise ConfigError(
            f"{SERVICE_ACCOUNT}: no token is mounted. "
            "Set automountServiceAccountToken: true in the pod's spec."
        )

    def mounted(name: str) -> CredentialSource:
        return CredentialSource("the pod's service account", SERVICE_ACCOUNT / name)

    named = (SERVICE_ACCOUNT / "namespace").exists()  # A hand-made projection may lack it.
    return Access(
        url=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=mounted("namespace").read().decode().strip() if named else "default",
        authority=mounted("ca.crt"),
        token=mounted("token"),
    )
