"""Serves the probes and the metrics. It is imported only when a port is asked for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest

from lagproof.runtime.running import Running

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serving(running: Running, host: str | None, port: int) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(running.collector())

    async def alive(request: web.Request) -> web.Response:
        # Answering shows that the event loop is running. A restart would fix no other problem.
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        problems = running.problems()
        return web.Response(
            text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200
        )

    async def metrics(request: web.Request) -> web.Response:
        # The default registry has the process's metrics, and the operator's own.
        body = generate_latest(registry) + generate_latest(REGISTRY)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
