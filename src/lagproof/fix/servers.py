"""The lines with which each kind of server stops without losing a request."""

import re
from collections.abc import Sequence

_ASGI = "from lagproof.drain import DrainMiddleware\napp = DrainMiddleware(app, delay=DELAY)"
_WSGI = (
    "from lagproof.drain import WSGIDrainMiddleware\napp = WSGIDrainMiddleware(app, delay=DELAY)"
)
_AIOHTTP = "from lagproof.drain import drain_aiohttp\nweb.run_app(drain_aiohttp(app, delay=DELAY))"
_GRPC = (
    "from lagproof.drain import serve_grpc\n"
    "serve_grpc(server, delay=DELAY)  # In place of start() and wait_for_termination()."
)
_NODE = """\
let draining = false;
server.prependListener("request", (_, response) => {
  if (draining) response.setHeader("Connection", "close");
});
process.on("SIGTERM", () => {
  draining = true;
  setTimeout(() => server.close(() => process.exit(0)), DELAY * 1000);
});"""
_NGINX = """\
# In the Dockerfile, since SIGTERM cuts running requests:
STOPSIGNAL SIGQUIT
# In the location, with `touch /tmp/draining && sleep DELAY` as the preStop hook:
error_page 418 = @draining;
if (-f /tmp/draining) { return 418; }
# Beside it, a twin that answers with `Connection: close`:
location @draining { keepalive_timeout 0; proxy_pass ...; }"""
_ANY = """\
On SIGTERM:
  1. go on serving for DELAY s, and answer with `Connection: close`;
  2. stop accepting, and end each stream in order;
  3. exit once running requests have finished."""
_PYTHON = f"{_ANY}\n# For an ASGI app; lagproof.drain has the like for WSGI and aiohttp:\n{_ASGI}"

_BY_WORD = {
    r"--interface[ =]wsgi": _WSGI,
    r"aiohttp": _AIOHTTP,
    r"uvicorn|hypercorn|granian|fastapi": _ASGI,
    r"gunicorn": _WSGI,
    r"node|npm|npx|pnpm|yarn": _NODE,
    r"nginx": _NGINX,
    r"python[\d.]*": _PYTHON,
}


def lines_for(argv: Sequence[str], delay: int, *, grpc: bool) -> str:
    command = " ".join(argv)
    known = (v for k, v in _BY_WORD.items() if re.search(rf"(?<![a-z])({k})(?![a-z])", command))
    lines = next(known, _ANY)
    return (_GRPC if grpc and lines is _PYTHON else lines).replace("DELAY", str(delay))
