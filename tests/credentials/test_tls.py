import base64
import ssl
import subprocess
import sys

import pytest

from lagproof.kube import Client, Pod, TransportError
from tests.support.pki import https_server


@pytest.mark.parametrize("authority", ["other-ca.crt", None])
async def test_an_unknown_server_never_gets_the_token(pki, door, write_config, caller, authority):
    cluster = {"certificate-authority": authority and str(pki / authority)}
    with pytest.raises(TransportError, match="certificate verify failed"):
        await caller(write_config({"token": "s3cret"}, cluster))
    with pytest.raises(TransportError, match="certificate verify failed"):
        async with Client(door.url, "s3cret") as client:
            await client.list(Pod)
    assert door.callers == []


async def test_control_without_verification_it_does(door):
    careless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    careless.check_hostname, careless.verify_mode = False, ssl.CERT_NONE
    async with Client(door.url, "s3cret", careless) as client:
        await client.list(Pod)
    assert door.callers == ["s3cret"]


async def test_the_certificate_must_bear_the_host_or_the_tls_server_name(pki, write_config):
    async def call(name):
        path = write_config({"token": "s3cret"}, {"server": door.url, "tls-server-name": name})
        async with Client.from_kubeconfig(path) as client:
            await client.list(Pod)

    async with https_server(pki, "named") as door:
        for name in (None, "other.test"):
            with pytest.raises(TransportError, match="mismatch"):
                await call(name)
        await call("api.test")
    assert door.callers == ["s3cret"]


def test_loading_a_key_writes_no_file(pki, write_config):
    def encoded(name, padding=b""):
        return base64.b64encode((pki / name).read_bytes() + padding).decode()

    # Longer than a pipe holds.
    user = {"client-certificate-data": encoded("alice.crt", b"\n" * 200_000)}
    path = write_config(user | {"client-key-data": encoded("alice.key", b"\n" * 200_000)})
    script = """
import os, sys
from lagproof.kube import Client
written = []
def audit(event, args):
    if event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR):
        written.append(args[0])
sys.addaudithook(audit)
Client.from_kubeconfig(sys.argv[1])
open(os.devnull, "w")
print(written)
"""
    output = subprocess.check_output([sys.executable, "-B", "-c", script, path], text=True)
    assert output == "['/dev/null']\n"
