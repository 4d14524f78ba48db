"""Real servers, the loads that each is rehearsed under, and the cause that each load shows."""

import json
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from harness import rehearsal
from harness.rehearsal import PATH

HERE = Path(__file__).resolve().parent
GRACE = 5  # Seconds from the signal to SIGKILL.

# Only `new` has no preStop sleep. In the others the routes have left, so what is lost is the
# server's own doing.
LOADS = {
    "new": "--client fresh --rate 20 --lag 1.5 --request /wait/0.02",
    "running": "--client keepalive --rate 2 --request /wait/2",
    "long": "--client keepalive --rate 1 --request /wait/4.2",
    "idle": "--client blind --rate 10",
    "upload": "--client keepalive --rate 2 --request 'POST /' --body 0123456789 --upload-time 2",
    "websocket": "--client websocket=/ws --streams 4 --rate 4",
    "sse": "--client sse=/events --streams 4 --rate 4",
}
GRPC_LOADS = {
    "new": "--client grpc=/grpc.health.v1.Health/Watch --rate 20 --lag 1.5",
    "running": "--client grpc=/demo.Demo/Wait --body '\"2s\"' --rate 4",
    "idle": "--client grpc --rate 10",
    "sse": "--client grpc=/demo.Demo/Tick --body '\"0s\"' --streams 4 --rate 4",
}
FILE_LOADS = {"new": "--client fresh --rate 20 --lag 1.5"}


class Server(NamedTuple):
    command: str
    expected: dict[str, str]  # For each load, the cause of most losses; "" if there are none.
    signal: str = "SIGTERM"
    loads: dict[str, str] = LOADS
    ignores_signal: bool = False  # `signal-ignored` is expected too.


ROUTE, POOL, CUT = "stale-route", "stale-connection", "cut-in-flight"
KILL, STREAM = "killed-at-deadline", "stream-cut"
UVICORN = "uvicorn asgi:app --host 0.0.0.0 --port 8080 --log-level warning"
GUNICORN = "gunicorn --bind 0.0.0.0:8080"
FILES = "python3 -m http.server 8080"
# exec leaves nginx as PID 1, with the app as its child.
NGINX = (
    "dash -c 'uvicorn asgi:app --port 8081 --log-level warning & "
    f"exec nginx -e stderr -c {HERE}/nginx.conf'"
)
GRPC = {"loads": GRPC_LOADS}
USUAL = {"new": ROUTE, "running": "", "idle": POOL, "upload": ""}
IGNORES_SIGNAL = {"new": "", "running": KILL}
ABRUPT = {"new": ROUTE, "running": CUT}
SERVERS = {
    "uvicorn": Server(UVICORN, {**USUAL, "long": "", "websocket": "", "sse": STREAM}),
    "uvicorn --timeout-graceful-shutdown 2": Server(
        f"{UVICORN} --timeout-graceful-shutdown 2", {"long": CUT, "sse": STREAM}
    ),
    "uvicorn --workers 2": Server(
        f"{UVICORN} --workers 2", {"new": ROUTE, "running": "", "idle": POOL, "websocket": ""}
    ),
    "gunicorn sync": Server(
        f"{GUNICORN} --workers 8 wsgi:app",
        {"new": ROUTE, "running": "", "upload": "", "sse": STREAM},
    ),
    "gunicorn --graceful-timeout 2": Server(
        f"{GUNICORN} --threads 16 --graceful-timeout 2 wsgi:app", {"long": CUT, "sse": STREAM}
    ),
    "gunicorn gthread": Server(
        f"{GUNICORN} --threads 16 wsgi:app", {**USUAL, "idle": "", "sse": STREAM}
    ),
    "gunicorn, uvicorn worker": Server(
        f"{GUNICORN} -k uvicorn.workers.UvicornWorker asgi:app",
        {"new": ROUTE, "running": "", "idle": POOL, "websocket": "", "sse": STREAM},
    ),
    "hypercorn": Server(
        "hypercorn asgi:app --bind 0.0.0.0:8080",
        {**USUAL, "long": CUT, "websocket": STREAM, "sse": STREAM},
    ),
    "granian": Server(
        "granian --interface asginl --host 0.0.0.0 --port 8080 asgi:app",
        {**USUAL, "long": "", "websocket": STREAM, "sse": STREAM},
    ),
    "aiohttp": Server(
        "python3 aiohttp_app.py", {**USUAL, "upload": KILL, "websocket": STREAM, "sse": STREAM}
    ),
    "grpcio, no handler": Server(
        "python3 grpc_app.py", {**IGNORES_SIGNAL, "new": STREAM}, ignores_signal=True, **GRPC
    ),
    "grpcio, stop(3)": Server(
        "python3 grpc_app.py --stop 3",
        {"new": ROUTE, "running": "", "idle": "", "sse": STREAM},
        **GRPC,
    ),
    "grpcio, no handler, tini": Server(
        "tini -- python3 grpc_app.py", {**ABRUPT, "idle": STREAM}, **GRPC
    ),
    "python -m http.server": Server(FILES, {"new": ""}, loads=FILE_LOADS, ignores_signal=True),
    "python -m http.server, tini": Server(f"tini -- {FILES}", {"new": ROUTE}, loads=FILE_LOADS),
    "node, no handler": Server("node server.js", IGNORES_SIGNAL, ignores_signal=True),
    "node, no handler, tini": Server("tini -- node server.js", ABRUPT),
    "node, server.close()": Server(
        "node server.js --close", {"new": ROUTE, "running": KILL, "idle": POOL, "sse": STREAM}
    ),
    "npm start": Server("npm start --script-shell dash", ABRUPT),
    "npm start, exec in the script": Server(
        "npm run exec --script-shell dash", {"new": ROUTE, "running": KILL}
    ),
    "npm start, bash as script shell": Server(
        "npm start --script-shell bash", {"new": ROUTE, "running": KILL}
    ),
    "nginx, SIGTERM": Server(
        NGINX, {**ABRUPT, "idle": POOL, "upload": CUT, "websocket": STREAM, "sse": STREAM}
    ),
    "nginx, SIGQUIT": Server(NGINX, {**USUAL, "websocket": STREAM, "sse": STREAM}, "SIGQUIT"),
    "dash -c uvicorn": Server(f"dash -c '{UVICORN}'", IGNORES_SIGNAL, ignores_signal=True),
    "bash -c uvicorn": Server(f"bash -c '{UVICORN}'", {"new": ROUTE, "running": ""}),
    "tini, dash -c uvicorn": Server(f"tini -- dash -c '{UVICORN}'", ABRUPT),
}


def manifest(server, load):
    sleep = 0 if load == "new" else 1
    lifecycle = {"stopSignal": server.signal}
    if sleep:
        lifecycle["preStop"] = {"sleep": {"seconds": sleep}}
    action = {"grpc" if server.loads is GRPC_LOADS else "httpGet": {"port": 8080}}
    container = {
        "name": "web",
        "image": "example.invalid/web:1",
        "env": [{"name": "npm_config_cache", "value": "/tmp"}],
        "lifecycle": lifecycle,
        "readinessProbe": {**action, "periodSeconds": 1},
    }
    pod = {
        "os": {"name": "linux"},
        "terminationGracePeriodSeconds": GRACE + sleep,
        "containers": [container],
    }
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    specs = {
        ("v1", "Service"): {"selector": labels, "ports": [{"port": 8080}]},
        ("apps/v1", "Deployment"): {"selector": {"matchLabels": labels}, "template": template},
    }
    return "\n---\n".join(
        json.dumps({"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
        for (version, kind), spec in specs.items()
    )


def missing_program(server):
    words = {*shlex.split(server.command), *server.command.split()}
    needed = words & {"node", "npm", "nginx", "tini", "dash", "bash"}
    return next((program for program in needed if not shutil.which(program, path=PATH)), None)


def rehearse(name, load):
    server = SERVERS[name]
    options = f"--sandbox namespaces --lag 0.1 --min-sync-period 0 {server.loads[load]}"
    options += " --feature-gate ContainerStopSignals"  # It stands in for an image's STOPSIGNAL.
    arguments = shlex.split(f"{options} -- {server.command}")
    return rehearsal.rehearse("-", *arguments, input=manifest(server, load), cwd=HERE)


def main_cause(result):
    """Findings come with the greatest loss first."""
    causes = [finding["cause"] for finding in result["findings"] if finding["lost"]]
    if result["verdict"] == "inconclusive" or "unexplained" in causes:
        return "inconclusive" if result["inconclusive"] else "unexplained"
    return causes[0] if causes else ""
