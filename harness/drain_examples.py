"""Rehearses the servers of examples/drain, with or without their drain."""

import shlex
from typing import NamedTuple

import yaml

from harness import ROOT, rehearsal

EXAMPLES = ROOT / "examples" / "drain"
GRACE = 15  # Seconds. It shortens only the runs in which a stream holds its pod until SIGKILL.

REQUESTS = (
    "--request / --request '/?wait=0.3' --request 'POST /' --body 0123456789 --upload-time 0.3"
)
CLIENTS = {
    "HTTP": f"--client fresh --client keepalive --client blind {REQUESTS}",
    "websocket": "--client websocket=/ws",
    "sse": "--client sse=/events",
    "grpc": "--client grpc",
}


class Server(NamedTuple):
    command: str
    clients: tuple[str, ...] = ("HTTP", "websocket", "sse")
    manifest: str = "web.yaml"


UVICORN = "uvicorn asgi_app:app --host 0.0.0.0 --port 8080"
GUNICORN = "gunicorn --bind 0.0.0.0:8080"
SERVERS = {
    "uvicorn": Server(UVICORN),
    "uvicorn, 2 workers": Server(f"{UVICORN} --workers 2"),
    # A stream would take a whole sync worker.
    "gunicorn, sync": Server(f"{GUNICORN} --workers 8 wsgi_app:app", ("HTTP",)),
    "gunicorn, gthread": Server(f"{GUNICORN} --threads 64 wsgi_app:app", ("HTTP", "sse")),
    "hypercorn": Server("hypercorn asgi_app:app --bind 0.0.0.0:8080"),
    "granian": Server("granian --interface asgi --host 0.0.0.0 --port 8080 asgi_app:app"),
    "aiohttp": Server("python3 aiohttp_app.py"),
    "grpcio": Server("python3 grpc_app.py", ("grpc",), "grpc.yaml"),
    "Node": Server("node server.js", ("HTTP", "sse"), "node/web.yaml"),
    "nginx": Server("", manifest="nginx/web.yaml"),
}


def manifest(server, drained, grace):
    service, deployment = yaml.safe_load_all((EXAMPLES / server.manifest).read_text())
    pod = deployment["spec"]["template"]["spec"]
    pod["terminationGracePeriodSeconds"] = grace
    if not drained:
        for container in pod["containers"]:
            container.pop("env", None)
            container.get("lifecycle", {}).pop("preStop", None)
    return yaml.safe_dump_all([service, deployment])


def rehearse(name, drained, options, grace=GRACE):
    server = SERVERS[name]
    arguments = " ".join([*(CLIENTS[client] for client in server.clients), options])
    if server.command:
        arguments += f" -- {server.command}"
    return rehearsal.rehearse(
        "-",
        "--sandbox",
        "namespaces",
        "--feature-gate=ContainerStopSignals",  # For nginx, whose image would set STOPSIGNAL.
        *shlex.split(arguments),
        input=manifest(server, drained, grace),
        cwd=(EXAMPLES / server.manifest).parent,
    )
