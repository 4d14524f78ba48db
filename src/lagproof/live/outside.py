"""The rehearsal's load, sent from this machine."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.live.address import FIRST_ANSWER, PATIENCE, Load
from lagproof.load import protocol
from lagproof.load.generator import Generator
from lagproof.load.remote import Remote
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.runtime import background

Finish = Callable[[], Awaitable[None]]  # Stops sending, and waits for the running requests.

_RESOLVE_EVERY = 5


@asynccontextmanager
async def sending(load: Load, recorder: Recorder) -> AsyncIterator[Finish]:
    """The block begins once the load has. `Inconclusive` may interrupt it."""
    remote = Remote(load.address.host, load.address.port, load.tls_name, load.authorities)
    try:
        await remote.resolve()
    except OSError as error:
        raise Inconclusive("never-served", *load.unserved(error.strerror or "no address")) from None
    serving: asyncio.Future[protocol.Serving] = asyncio.Future()
    doubted: asyncio.Future[f.InconclusiveReason] = asyncio.Future()
    finished = asyncio.Event()

    def on_reply(reply: protocol.Reply) -> None:
        match reply:
            case f.Request():
                recorder.add(msgspec.structs.replace(reply, pod=None))
            case f.StreamEnded() | f.ClosedUnannounced():
                recorder.add(msgspec.structs.replace(reply, pod=""))
            case f.InconclusiveReason() if not doubted.done():
                doubted.set_result(reply)
            case protocol.Serving() if not serving.done():
                serving.set_result(reply)
            case protocol.Finished() if not doubted.done():
                finished.set()

    made: asyncio.Future[Generator] = asyncio.Future()

    async def generate() -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                config = load.configuration(recorder.now.epoch)
                made.set_result(Generator(config, tasks, on_reply, routes=remote))
                doubt = await doubted
                raise Inconclusive(doubt.code, doubt.reason, doubt.remedy)
        except* Inconclusive as errors:
            raise errors.exceptions[0] from None
        except* OSError as errors:
            raise Inconclusive("never-served", *load.unserved(str(errors.exceptions[0]))) from None

    async def follow_name() -> None:
        while True:
            await asyncio.sleep(_RESOLVE_EVERY)
            with suppress(OSError):
                await remote.resolve()

    async def finish() -> None:
        generator.handle(protocol.Finish())
        await finished.wait()

    async with background() as start:
        start(generate())
        start(follow_name())
        generator = await made
        generator.handle(protocol.AwaitServing(FIRST_ANSWER))
        first = await serving
        for why in first.silent.values():
            raise Inconclusive(
                "never-served", *load.unserved(f"TLS: {p}" if (p := remote.tls_problem) else why)
            )
        generator.handle(protocol.Send(first.slowest + PATIENCE))
        yield finish
