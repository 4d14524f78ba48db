import base64
import json
import os
import shutil
import traceback

import pytest
import yaml

from lagproof.kube import Client, ConfigError

SECRET = "hunter2-hunter2-hunter2"
CONFIG = f"""\
current-context: dev
contexts:
- name: dev
  context: {{cluster: one, user: me, namespace: team}}
- name: 012
  context: {{cluster: two}}
clusters:
- name: one
  cluster:
    server: https://127.0.0.1:1
- name: two
  cluster:
    server: https://127.0.0.1:2/prefix/
users:
- name: unused
  user: {{auth-provider: {{name: gcp}}}}
- name: me
  user:
    token: {SECRET}
"""


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def summary(client):
    return repr(client), client.namespace


@pytest.fixture
def path(tmp_path):
    (tmp_path / "config").write_text(CONFIG)
    return tmp_path / "config"


def test_the_context_chooses_the_server_and_the_namespace(path):
    assert summary(Client.from_kubeconfig(path)) == ("Client('https://127.0.0.1:1')", "team")
    other = Client.from_kubeconfig(str(path), "012")
    assert summary(other) == ("Client('https://127.0.0.1:2/prefix')", "default")
    with pytest.raises(ConfigError, match=r"no context named 'prod'\. The contexts are: dev, 012"):
        Client.from_kubeconfig(path, "prod")


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        f"---\n{CONFIG}---\n# The end.\n".encode(),
        json.dumps(yaml.safe_load(CONFIG), indent="\t").encode(),
        b"base: &b {namespace: team}\n" + CONFIG.replace("namespace: team", "<<: *b").encode(),
    ],
    ids=["windows", "powershell", "markers", "json", "merge key"],
)
def test_it_reads_a_file_however_it_was_saved(path, saved):
    path.write_bytes(saved)
    assert summary(Client.from_kubeconfig(path)) == ("Client('https://127.0.0.1:1')", "team")


async def test_certificates_come_as_data_or_as_files_beside_the_kubeconfig(
    pki, tmp_path, write_config, caller
):
    user = {"client-certificate-data": encoded(pki / "alice.crt")}
    user |= {"client-key-data": encoded(pki / "alice.key")}
    cluster = {"certificate-authority": None, "certificate-authority-data": encoded(pki / "ca.crt")}
    assert await caller(write_config(user, cluster)) == "alice"
    shutil.copytree(pki, tmp_path / "keys")
    user = {"client-certificate": "keys/bob.crt", "client-key": "./keys/bob.key"}
    assert await caller(write_config(user, {"certificate-authority": "keys/ca.crt"})) == "bob"


async def test_a_token_file_overrides_a_token_which_overrides_a_plugin(
    tmp_path, write_config, caller
):
    (tmp_path / "token").write_bytes("from-file\r\n".encode("utf-8-sig"))
    user = {"token": "inline", "exec": {"command": "absent"}}
    assert await caller(write_config(user)) == "inline"
    assert await caller(write_config(user | {"tokenFile": "token"})) == "from-file"
    assert await caller(write_config({})) is None


async def test_files_are_merged_only_when_given_as_a_list(
    tmp_path, write_config, caller, monkeypatch
):
    main, first = write_config({"token": "second"}), tmp_path / "other" / "config"
    first.parent.mkdir()
    first.write_text("users: [{name: a, user: {tokenFile: token}}]")
    (first.parent / "token").write_text("first")
    joined = os.pathsep.join(map(str, [first, "", tmp_path / "absent", main]))
    monkeypatch.setenv("KUBECONFIG", joined)
    assert await caller(main) == "second"
    assert await caller(joined.split(os.pathsep)) == "first"
    with pytest.raises(ConfigError, match="To merge several"):
        Client.from_kubeconfig(joined)
    with pytest.raises(ConfigError, match="none of"):
        Client.from_kubeconfig([tmp_path / "absent"])


TOKEN = f"token: {SECRET}"
SERVER = "server: https://127.0.0.1:1"
V1 = "apiVersion: client.authentication.k8s.io/v1"


@pytest.mark.parametrize(
    ("old", "new", "line", "complaint"),
    [
        (TOKEN, "auth-provider: {name: oidc}", 19, "auth-provider is not supported. Use the"),
        (TOKEN, f"password: {SECRET}", 19, "password is not supported"),
        (TOKEN, f"{TOKEN}\n    as: admin", 20, "as is not supported"),
        (TOKEN, "token-file: a", 19, "Did you mean tokenFile"),
        (TOKEN, f"{{token:{SECRET}: a}}", 19, "token is not supported"),
        (TOKEN, f"token:{SECRET}", 18, "user must be a mapping"),
        (TOKEN, f"token: [{SECRET}]", 19, "token must be text"),
        (TOKEN, f'token: "{SECRET}\\nb"', 19, "not one line"),
        (TOKEN, f'token: "{SECRET}', 20, "broken YAML"),
        (TOKEN, f"token: *{SECRET}", 19, "broken YAML"),
        (TOKEN, f"token: {SECRET}\x00", 19, "a control character"),
        (TOKEN, f"{TOKEN}\n    {TOKEN}", 20, "token is given twice"),
        (TOKEN, f"{TOKEN}\n---\nusers: []", 21, "a second YAML document"),
        (TOKEN, f"tokenFile: {SECRET}", 19, "cannot read the file: No such file"),
        (TOKEN, f"client-key-data: {SECRET}", 19, "client-key-data is not base64"),
        (f"    {TOKEN}", f"\t{TOKEN}", 19, "a tab"),
        (TOKEN, "token: REDACTED", 19, "--raw"),
        (TOKEN, "client-key: a", 19, "go together"),
        (TOKEN, "client-key: a\n    client-key-data: YQ==", 20, "both client-key and"),
        (TOKEN, f"exec: {{{V1}alpha1, command: a}}", 19, "v1alpha1 is not supported"),
        (TOKEN, f"exec: {{{V1}, command: a, interactiveMode: Always}}", 19, "Always is not"),
        (TOKEN, f"exec: {{{V1}}}", 19, "command is missing"),
        (SERVER, f"{SERVER}\n    proxy-url: ftp://me:{SECRET}@127.0.0.1", 11, "not a proxy's URL"),
        (SERVER, "server: http://localhost\n    proxy-url: http://127.0.0.1:3", 10, "unencrypted"),
        (SERVER, f"{SERVER}\n    insecure-skip-tls-verify: true", 11, "verify is not supported"),
        (SERVER, f"{SERVER}\n    certificate-authority-data: YQ==", 11, "holds no certificate"),
        (SERVER, f"{SERVER}\n    certificate-authority-data: DATA+OMITTED", 11, "--raw"),
        (SERVER, f"server: https://me:{SECRET}@127.0.0.1", 10, "not a plain URL"),
        (SERVER, "server: 127.0.0.1:6443", 10, "https://HOST:PORT"),
        (SERVER, "server: https://127.0.0.1:port", 10, "not a plain URL"),
        (SERVER, "server: http://cluster.invalid", 10, "unencrypted"),
        ("cluster: one,", "cluster: three,", 4, "no cluster named 'three'"),
        ("user: me", "user: you", 4, "The users are: unused, me"),
        ("name: unused", "name: me", 17, "a second user is named 'me'"),
        ("current-context: dev", "current-context: ''", 1, "no current-context"),
        (CONFIG, "", 1, "no current-context"),
        (CONFIG, "- a", 1, "the file must be a mapping"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_line_and_never_a_secret(path, old, new, line, complaint):
    path.write_text(CONFIG.replace(old, new))
    with pytest.raises(ConfigError, match=complaint) as refusal:
        Client.from_kubeconfig(path)
    assert str(refusal.value).startswith(f"{path}:{line}: ")
    assert SECRET not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("key", "complaint"),
    [
        ("bob.key", "not a matching"),
        ("encrypted.key", "is encrypted"),
        ("ca.crt", "not a matching"),
    ],
)
def test_an_unusable_key_is_refused_at_once(pki, write_config, key, complaint):
    user = {"client-certificate": str(pki / "alice.crt"), "client-key": str(pki / key)}
    with pytest.raises(ConfigError, match=complaint):
        Client.from_kubeconfig(write_config(user))
