"""The gRPC client, against grpcio and against a peer whose every frame the test chooses."""

import asyncio
import time
from contextlib import asynccontextmanager, closing

import h2.config
import h2.connection
import h2.events
import pytest
from google.protobuf import descriptor_pb2, duration_pb2
from hyperframe.frame import GoAwayFrame

from harness.servers import grpc_app
from lagproof.load import methods
from lagproof.load import protocol as p
from lagproof.load.grpc import GrpcClient
from lagproof.load.routes import Routes
from lagproof.load.streams import StreamSlot
from lagproof.recording.facts import ClosedUnannounced, StreamEnded

UNARY, STREAMING = p.Method(b"", streams=False), p.Method(b"", streams=True)
HEAD = [(":status", "200"), ("content-type", "application/grpc")]


def client(backend, path=methods.CHECK, method=UNARY, body=b""):
    """With a pool of one channel."""
    routes, replies = Routes(), asyncio.Queue()
    routes.replace([backend])
    targets = [p.Target("POST", path, body=body, grpc=method)]
    config = p.Configure(time.monotonic(), "web", 1, ["grpc"], targets, [])
    made = GrpcClient("grpc", config, routes, replies.put_nowait)
    made.replies = replies
    return closing(made)


class Call:
    def __init__(self, peer, writer, number):
        self.peer, self.writer, self.number = peer, writer, number

    def begin(self, head=HEAD):
        self.peer.send_headers(self.number, head)
        self.writer.write(self.peer.data_to_send())

    def end(self, code=0, head=HEAD):
        self.peer.send_headers(self.number, [*head, ("grpc-status", str(code))], end_stream=True)
        self.writer.write(self.peer.data_to_send())

    def go_away(self, last=2**31 - 1, code=0):
        self.writer.write(GoAwayFrame(last_stream_id=last, error_code=code).serialize())


@asynccontextmanager
async def scripted():
    calls = asyncio.Queue()

    async def serve(reader, writer):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        peer.initiate_connection()
        with closing(writer):
            while data := await reader.read(65536):
                for event in peer.receive_data(data):
                    if isinstance(event, h2.events.StreamEnded):
                        calls.put_nowait(Call(peer, writer, event.stream_id))
                writer.write(peer.data_to_send())

    with closing(await asyncio.start_server(serve, "127.0.0.1")) as listener:
        yield p.Backend("a", *listener.sockets[0].getsockname()), calls


async def begin(grpc, calls):
    return asyncio.create_task(grpc.send(0, 3600)), await calls.get()


async def test_a_running_call_outlives_goaway_and_the_next_takes_a_new_connection():
    async with scripted() as (backend, calls):
        with client(backend) as grpc:
            first, call = await begin(grpc, calls)
            call.go_away()
            call.end()
            assert not (await first).lost
            second, call = await begin(grpc, calls)
            call.end()
            assert (await second).connection != (await first).connection
            assert grpc.replies.empty()


@pytest.mark.parametrize(("last", "lost"), [(0, False), (1, True)])
async def test_a_call_is_sent_again_only_if_goaway_says_that_it_never_ran(last, lost):
    async with scripted() as (backend, calls):
        with client(backend) as grpc:
            request, call = await begin(grpc, calls)
            call.go_away(last)
            call.writer.close()
            if not lost:
                (await calls.get()).end()
            assert (await request).lost == lost


async def test_calls_share_a_channel_and_a_close_with_no_goaway_is_noted():
    async with scripted() as (backend, calls):
        with client(backend) as grpc:
            (first, one), (second, two) = await begin(grpc, calls), await begin(grpc, calls)
            two.end(14)
            assert ((await second).detail, (await second).status) == ("gRPC UNAVAILABLE", 503)
            one.writer.close()
            assert (await first).lost
            assert (await first).connection == (await second).connection
            assert isinstance(await grpc.replies.get(), ClosedUnannounced)


@pytest.mark.parametrize(
    ("path", "goaway", "code", "ending", "orderly"),
    [
        (methods.WATCH, 0, None, "GOAWAY", True),
        (methods.WATCH, None, None, "closed with no GOAWAY", False),
        (methods.WATCH, 2, None, "closed after GOAWAY", False),
        ("/a.B/C", 0, 0, "gRPC OK", True),
        ("/a.B/C", 0, 14, "gRPC UNAVAILABLE after GOAWAY", False),
        ("/a.B/C", 0, None, "closed after GOAWAY", False),
    ],
)
async def test_how_a_stream_ends(path, goaway, code, ending, orderly):
    async with scripted() as (backend, calls):
        with client(backend, path, STREAMING) as grpc:
            stay = asyncio.create_task(grpc.hold(0, 3600, StreamSlot()))
            (call := await calls.get()).begin()
            assert not (await grpc.replies.get()).lost
            if goaway is not None:
                call.go_away(code=goaway)
            if code is not None:
                call.end(code, head=[])
            call.writer.write_eof()
            await stay
            ended = await grpc.replies.get()
    assert isinstance(ended, StreamEnded)
    assert (ended.ending, ended.orderly) == (ending, orderly)


@pytest.mark.parametrize("lost", [False, True])
async def test_a_stream_that_never_began_is_opened_once_more(lost):
    async with scripted() as (backend, calls):
        with client(backend, "/a.B/C", STREAMING) as grpc:
            visit, call = await begin(grpc, calls)
            call.go_away(last=0)
            call = await asyncio.wait_for(calls.get(), 20)
            call.go_away(last=0) if lost else call.begin()
            assert ((await visit).lost, (await visit).unread) == (lost, lost)


@pytest.mark.parametrize(("status", "outcome"), [("503", "status"), ("302", "malformed")])
async def test_the_headers_of_an_error_page_open_no_stream(status, outcome):
    async with scripted() as (backend, calls):
        with client(backend, "/a.B/C", STREAMING) as grpc:
            visit, call = await begin(grpc, calls)
            call.begin([(":status", status)])
            assert (await visit).outcome == outcome


async def test_a_server_of_http_1_is_not_taken_for_grpc(server):
    server.answer_all()
    with client(server.backend) as grpc:
        assert (await grpc.send(0, 3600)).outcome == "malformed"


@pytest.fixture
def grpcio(request):
    server, _ = grpc_app.make_server(reflects=getattr(request, "param", True))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield p.Backend("a", "127.0.0.1", port)
    server.stop(0).wait()


@pytest.mark.parametrize(
    ("service", "detail"), [(b"", ""), (b"x" * 200_000, "gRPC NOT_FOUND")], ids=["known", "large"]
)
async def test_grpcio_understands_a_health_check(grpcio, service, detail):
    method = methods.health(methods.CHECK, b'{"service": "%b"}' % service)
    with client(grpcio, method=method) as grpc:
        request = await grpc.send(0, 60)
    assert (request.lost, request.detail) == (bool(detail), detail)


async def test_reflection_gives_a_methods_message_and_kind(grpcio):
    with client(grpcio, "/demo.Demo/Wait", None, b'"0.05s"') as grpc:
        request = await grpc.send(0, 60)
        assert (request.lost, grpc.streams(0)) == (False, False)
        assert request.ended - request.at >= 0.05
    with client(grpcio, "/demo.Demo/Tick", None, b'"0s"') as grpc:
        assert not (await grpc.send(0, 60)).lost
        assert grpc.streams(0)


@pytest.mark.parametrize(
    ("grpcio", "path", "body", "complaint"),
    [
        (True, "/demo.Demo/Nap", b"", "has no method /demo.Demo/Nap"),
        (True, "/demo.Other/Wait", b"", "has no method"),
        (True, "/demo.Demo/Wait", b'"hunter2"', "fields are: seconds, nanos$"),
        (False, "/demo.Demo/Wait", b"", "offers no reflection"),
    ],
    indirect=["grpcio"],
)
async def test_a_method_that_cannot_be_called_is_explained(grpcio, path, body, complaint):
    with client(grpcio, path, None, body) as grpc, pytest.raises(methods.MethodError) as error:
        await grpc.send(0, 60)
    error.match(complaint)


def test_a_descriptor_set_must_hold_its_imports_in_any_order():
    imported = descriptor_pb2.FileDescriptorProto.FromString(duration_pb2.DESCRIPTOR.serialized_pb)
    whole, partial = (
        descriptor_pb2.FileDescriptorSet(file=files).SerializeToString()
        for files in ([grpc_app.DEMO, imported], [grpc_app.DEMO])
    )
    method = methods.from_descriptor_set(whole, "/demo.Demo/Tick", b'"3s"')
    assert method == p.Method(duration_pb2.Duration(seconds=3).SerializeToString(), streams=True)
    for bad in (partial, b"syntax = 'proto3';"):
        with pytest.raises(methods.MethodError) as error:
            methods.from_descriptor_set(bad, "/demo.Demo/Tick", b"")
        assert "--include_imports" in error.value.remedy
