"""Certificates made for a test, and an HTTPS server that says who called it."""

import os
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest
from aiohttp import web

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"


def openssl(folder, command):
    subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)


def make_pki(folder):
    """NAME.crt and NAME.key for: ca, other-ca, server, named (api.test only), alice and bob."""
    if not shutil.which("openssl"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("openssl is not installed")
    for name in ("ca", "other-ca"):
        openssl(folder, f"req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.crt")
    leaves = {"server": "IP:127.0.0.1", "named": "DNS:api.test", "alice": "DNS:a", "bob": "DNS:b"}
    for serial, (name, alternative) in enumerate(leaves.items(), 1):
        (folder / "extensions").write_text(f"subjectAltName={alternative}")
        subject = f"/CN={name}/O=system:masters"
        openssl(folder, f"req -new {NEW_KEY} -subj {subject} -keyout {name}.key -out csr")
        signer = f"-CA ca.crt -CAkey ca.key -set_serial {serial} -extfile extensions"
        openssl(folder, f"x509 -req -in csr {signer} -out {name}.crt")
    openssl(folder, "pkey -in alice.key -aes128 -passout pass:secret -out encrypted.key")
    return folder


@dataclass
class HttpsServer:
    url: str = ""
    callers: list = field(default_factory=list)  # A token, or a certificate's name, or None.
    refused: set = field(default_factory=set)


@asynccontextmanager
async def https_server(pki, certificate="server"):
    server = HttpsServer()

    async def handle(request):
        subject = (request.transport.get_extra_info("peercert") or {}).get("subject")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        server.callers.append(caller := token or (subject[0][0][1] if subject else None))
        if caller in server.refused:
            return web.json_response({"message": f"{caller} is not known"}, status=401)
        return web.json_response({})

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / f"{certificate}.crt", pki / f"{certificate}.key")
    context.load_verify_locations(pki / "ca.crt")
    context.verify_mode = ssl.CERT_OPTIONAL
    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        server.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
        yield server
    finally:
        await runner.cleanup()
