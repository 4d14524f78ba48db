"""Stop a server without losing a request. Only the standard library is imported."""

from lagproof.drain._aiohttp import drain_aiohttp
from lagproof.drain._asgi import DrainMiddleware
from lagproof.drain._grpc import serve_grpc
from lagproof.drain._signals import defer_early_sigterm as _defer_early_sigterm
from lagproof.drain._wsgi import WSGIDrainMiddleware

__all__ = ["DrainMiddleware", "WSGIDrainMiddleware", "drain_aiohttp", "serve_grpc"]

# At import time, because the rest of the app may take many seconds to import.
_defer_early_sigterm()
