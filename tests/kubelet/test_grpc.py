import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
from grpc_health.v1.health_pb2 import HealthCheckResponse

from harness.servers import grpc_app
from lagproof.kube.containers import GRPCAction
from lagproof.kubelet.grpc import check_health

LONG = "x" * 300


async def connect(port):
    return await asyncio.to_thread(socket.create_connection, ("127.0.0.1", port))


POD = SimpleNamespace(ip="127.0.0.1", connect=connect)


@pytest.fixture(scope="module")
def port():
    server, health = grpc_app.make_server()
    health.set(LONG, HealthCheckResponse.SERVING)
    health.set("cold", HealthCheckResponse.NOT_SERVING)
    health.set("unsure", HealthCheckResponse.UNKNOWN)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(0).wait()


@pytest.mark.parametrize(
    ("service", "complaint"),
    [
        ("", None),
        pytest.param(LONG, None, id="long"),
        ("cold", "the service is NOT_SERVING"),
        ("unsure", "the service is UNKNOWN"),
        ("other", "the health service does not know this service"),
    ],
)
async def test_only_serving_passes(port, service, complaint):
    [result] = await asyncio.gather(
        check_health(POD, GRPCAction(port=port, service=service)), return_exceptions=True
    )
    assert (result and str(result)) == complaint


@pytest.mark.parametrize(
    ("answer", "complaint"), [(b"HTTP/1.1 400 No\r\n\r\n", "HTTP/1.1"), (b"", "no answer")]
)
async def test_an_open_port_is_not_enough(answer, complaint):
    async def serve(reader, writer):
        with closing(writer):
            writer.write(answer)
            writer.write_eof()
            await reader.read()

    with closing(await asyncio.start_server(serve, "127.0.0.1")) as listener:
        action = GRPCAction(port=listener.sockets[0].getsockname()[1])
        with pytest.raises(OSError, match=complaint):
            await check_health(POD, action)
