"""`proxy-url`, HTTPS_PROXY and NO_PROXY, through proxies on loopback."""

import ssl
import traceback

import pytest

from lagproof.kube import Client, ConfigError, ConfigMap, Pod, TransportError, tunnel
from tests.support.pki import https_server
from tests.support.relays import relay

TOKEN = {"token": "cluster-token"}


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.fixture
def proxy_for(pki):
    def start(server, scheme, login=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki / "server.crt", pki / "server.key")
        return relay(server.url, scheme, login, context if scheme == "https" else None)

    return start


async def read(client):
    await client.list(Pod)


async def write(client):
    await client.delete(ConfigMap, "a")


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
async def test_reads_and_writes_go_through_proxy_url_encrypted(
    door, write_config, proxy_for, monkeypatch, scheme
):
    monkeypatch.setenv("NO_PROXY", "*")  # It does not apply to proxy-url.
    async with proxy_for(door, scheme, b"me:p@ss") as proxy:
        url = f"{scheme}://me:p%40ss@127.0.0.1:{proxy.port}"
        async with Client.from_kubeconfig(write_config(TOKEN, {"proxy-url": url})) as client:
            for request in (read, write, read, write):
                await request(client)
    assert door.callers == ["cluster-token"] * 4
    assert proxy.asked_for == [door.url.removeprefix("https://")] * 2  # Both pools reuse theirs.
    assert b"cluster-token" not in proxy.sent


@pytest.mark.parametrize(
    ("variable", "scheme", "prefix"),
    [("HTTPS_PROXY", "http", ""), ("https_proxy", "socks5", "socks5://")],
)
async def test_a_proxy_from_the_environment_resolves_the_servers_name(
    pki, write_config, proxy_for, monkeypatch, variable, scheme, prefix
):
    user = {"client-certificate": str(pki / "alice.crt"), "client-key": str(pki / "alice.key")}
    async with https_server(pki, "named") as server, proxy_for(server, scheme) as proxy:
        monkeypatch.setenv(variable, f"{prefix}127.0.0.1:{proxy.port}")
        async with Client.from_kubeconfig(write_config(user, {"server": "https://api.test"})) as c:
            await read(c)
            await write(c)
    assert (server.callers, proxy.asked_for) == (["alice"] * 2, ["api.test:443"] * 2)


@pytest.mark.parametrize("request_", [read, write])
@pytest.mark.parametrize(("name", "served"), [(None, False), ("api.test", True)])
async def test_the_servers_name_is_verified_inside_the_tunnel(
    pki, write_config, proxy_for, request_, name, served
):
    async with https_server(pki, "named") as server, proxy_for(server, "http") as proxy:
        cluster = {"proxy-url": f"http://127.0.0.1:{proxy.port}", "tls-server-name": name}
        async with Client.from_kubeconfig(write_config(TOKEN, cluster)) as client:
            if served:
                await request_(client)
            else:
                with pytest.raises(TransportError, match="certificate verify failed"):
                    await request_(client)
    assert bool(server.callers) is served


@pytest.mark.parametrize("request_", [read, write])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_refused_login_names_the_proxy_but_not_the_password(
    door, write_config, proxy_for, scheme, request_
):
    async with proxy_for(door, scheme, b"me:right") as proxy:
        path = write_config(TOKEN, {"proxy-url": f"{scheme}://me:hunter2@127.0.0.1:{proxy.port}"})
        async with Client.from_kubeconfig(path) as client:
            with pytest.raises(TransportError, match=f"127.0.0.1:{proxy.port}") as raised:
                await request_(client)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert not door.callers


@pytest.mark.parametrize(
    ("no_proxy", "server", "direct"),
    [
        ("", "api.corp.test", False),
        ("", "localhost:6443", True),
        ("", "127.0.0.2", True),
        ("", "[::1]:6443", True),
        ("*", "api.corp.test", True),
        ("other.test, CORP.test", "api.corp.test", True),
        ("corp.test", "corp.test", True),
        ("corp.test", "notcorp.test", False),
        (".corp.test", "api.corp.test", True),
        (".corp.test", "corp.test", False),
        ("*.corp.test", "api.corp.test", True),
        ("corp.test:443", "api.corp.test", True),
        ("corp.test:443", "api.corp.test:6443", False),
        ("192.0.2.0/24", "192.0.2.7:6443", True),
        ("192.0.2.0/30", "192.0.2.7", False),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("2.7", "192.0.2.7", False),
        ("2001:db8::/32", "[2001:db8::1]", True),
        ("[2001:db8::1]:443", "[2001:db8::1]", True),
        (",,", "api.corp.test.", False),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, no_proxy, server, direct):
    """Only the choice is tested: nothing is sent."""
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (tunnel.from_environment(f"https://{server}") is None) is direct
    assert tunnel.from_environment(f"http://{server}") is None


def test_a_malformed_variable_is_named_but_not_quoted(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:12/hunter2@127.0.0.1:3128")
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as raised:
        tunnel.from_environment("https://api.test")
    assert "hunter2" not in str(raised.value)
