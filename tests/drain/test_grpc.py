import threading
from unittest.mock import Mock

import grpc
import pytest
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from lagproof.drain._grpc import _prevent_deadlock
from tests.drain.support import TIMEOUT, wait_until

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING
BOTH = pytest.mark.parametrize("name", ["grpcio", "grpcio-aio"])


def channel_to(server):
    channel = grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)])
    return server.cleanup.enter_context(channel)


def health(channel):
    return HealthStub(channel).Check(HealthCheckRequest(), timeout=TIMEOUT).status


def hold(server, channel, name):
    call = channel.unary_unary("/Test/Hold").future(name.encode(), timeout=TIMEOUT)
    server.wait_for(name)
    return call


@BOTH
def test_every_step_of_a_drain(start, name):
    server = start(name)
    channel = channel_to(server)
    watch = HealthStub(channel).Watch(HealthCheckRequest(), timeout=TIMEOUT)
    stream = channel.unary_stream("/Test/Follow")(b"", timeout=TIMEOUT)
    assert (next(watch).status, next(stream)) == (SERVING, b"first")
    call = hold(server, channel, "call")

    server.terminate()
    assert next(watch).status == NOT_SERVING
    assert health(channel) == NOT_SERVING
    assert not stream.done()

    server.release("clock")
    assert list(stream) == []  # Any status but OK would raise.
    if name == "grpcio":
        assert list(watch) == []
    watch.cancel()
    wait_until(lambda: not server.accepts())
    assert "flushed" not in server.notes
    server.release("call")
    assert call.result() == b"ok"
    assert (server.exit_status(), server.notes[-1]) == (0, "flushed")


def test_without_the_drain_a_call_is_cut(start):
    server = start("grpcio", with_drain=False)
    call = hold(server, channel_to(server), "call")
    server.terminate()
    assert call.exception().code() == grpc.StatusCode.UNAVAILABLE


@BOTH
def test_health_waits_for_the_warm_up_and_a_stuck_call_does_not_hold_the_process(start, name):
    server = start(name, hold="warm-up", deadline=0.3)
    channel = channel_to(server)
    assert health(channel) == NOT_SERVING
    server.release("warm-up")
    wait_until(lambda: health(channel) == SERVING)

    call = hold(server, channel, "for-ever")
    server.release("clock")
    server.terminate()
    assert server.exit_status() == 0
    assert call.exception() is not None
    assert "flushed" in server.notes


@pytest.mark.parametrize("with_drain", [True, False])
def test_a_closing_watch_does_not_block_the_thread_that_completes_sends(with_drain):
    servicer, context = HealthServicer(), Mock()
    if with_drain:
        _prevent_deadlock(servicer)
    servicer.Watch(HealthCheckRequest(), context, Mock())
    polling_thread = threading.Thread(target=context.add_callback.call_args.args[0])
    with servicer._lock:  # As it is held during a send.
        polling_thread.start()
        polling_thread.join(TIMEOUT if with_drain else 0.1)
        assert polling_thread.is_alive() != with_drain
    wait_until(lambda: not servicer._send_response_callbacks[""])
