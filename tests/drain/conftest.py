import pytest

from tests.drain.support import Server, wait_until


@pytest.fixture
def start(tmp_path):
    """Starts a server, whose drain's clock stands still until the test releases "clock"."""
    servers = []

    def start(name, *, with_drain=True, hold="", prefix=(), **options):
        options = {"delay": 0.05, "deadline": 60, **options} if with_drain else None
        if with_drain and not name.startswith("grpcio"):
            options.setdefault("spread", 0)
        servers.append(server := Server(name, tmp_path, options, hold, prefix))
        if hold:
            server.wait_for(hold)
        if hold in ("", "warm-up"):
            wait_until(server.accepts)
        return server

    yield start
    for server in servers:
        server.close()
