"""The lines that make a server stop without losing a request. DELAY stands for the seconds."""

ASGI = "from lagproof.drain import DrainMiddleware\napp = DrainMiddleware(app, delay=DELAY)"
WSGI = "from lagproof.drain import WSGIDrainMiddleware\napp = WSGIDrainMiddleware(app, delay=DELAY)"
AIOHTTP = "from lagproof.drain import drain_aiohttp\nweb.run_app(drain_aiohttp(app, delay=DELAY))"
GRPC = (
    "from lagproof.drain import serve_grpc\n"
    "serve_grpc(server, delay=DELAY)  # In place of start() and wait_for_termination()."
)
NODE = """\
let draining = false;
server.prependListener("request", (_, response) => {
  if (draining) response.setHeader("Connection", "close");
});
process.on("SIGTERM", () => {
  draining = true;
  setTimeout(() => server.close(() => process.exit(0)), DELAY * 1000);
});"""
NGINX = """\
# In the Dockerfile, since SIGTERM cuts running requests:
STOPSIGNAL SIGQUIT
# In the location, with `touch /tmp/draining && sleep DELAY` as the preStop hook:
error_page 418 = @draining;
if (-f /tmp/draining) { return 418; }
# Beside it, a second location that answers with `Connection: close`:
location @draining { keepalive_timeout 0; proxy_pass ...; }"""
ANY = """\
On SIGTERM:
  1. go on serving for DELAY s, and answer with `Connection: close`;
  2. stop accepting, and end each stream in order;
  3. exit once running requests have finished."""
PYTHON = f"{ANY}\n# For an ASGI app; lagproof.drain has the same for WSGI and aiohttp:\n{ASGI}"
