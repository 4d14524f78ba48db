"""Sends `verify`'s load from this machine, with the generator that rehearsals use."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.live.address import TIMEOUT_MARGIN, Load
from lagproof.live.in_cluster import describe_tls
from lagproof.load import protocol
from lagproof.load.generator import Generator
from lagproof.load.remote import Remote
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.runtime import background

Finish = Callable[[], Awaitable[None]]  # Stops sending, and waits for the running requests.

_RESOLVE_EVERY = 5  # Seconds between DNS lookups of the address.


@asynccontextmanager
async def sending(load: Load, recorder: Recorder) -> AsyncIterator[Finish]:
    """Enters the block once the load is being sent. `Inconclusive` may interrupt it."""
    remote = Remote(load.address.host, load.address.port, load.tls_name, load.authorities)
    try:
        await remote.resolve()
    except OSError as error:
        raise load.unserved(error.strerror or "no address") from None
    serving: asyncio.Future[protocol.Serving] = asyncio.Future()
    failed: asyncio.Future[Inconclusive] = asyncio.Future()
    created: asyncio.Future[Generator] = asyncio.Future()
    finished = asyncio.Event()

    def on_reply(reply: protocol.Reply) -> None:
        match reply:
            case f.Request():
                recorder.add(msgspec.structs.replace(reply, pod=None))
            case f.StreamEnded() | f.ClosedUnannounced():
                recorder.add(msgspec.structs.replace(reply, pod=""))
            case f.InconclusiveReason() if not failed.done():
                failed.set_result(Inconclusive(reply.code, reply.reason, reply.remedy))
            case protocol.Serving() if not serving.done():
                serving.set_result(reply)
            case protocol.Finished() if not failed.done():
                finished.set()

    async def generate() -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                config = load.configuration(recorder.now.epoch)
                created.set_result(Generator(config, tasks, on_reply, routes=remote))
                raise await failed
        except* Inconclusive as errors:
            raise errors.exceptions[0] from None
        except* OSError as errors:
            raise load.unserved(str(errors.exceptions[0])) from None

    async def keep_resolving() -> None:
        while True:
            await asyncio.sleep(_RESOLVE_EVERY)
            with suppress(OSError):
                await remote.resolve()

    async def finish() -> None:
        generator.handle(protocol.Finish())
        await finished.wait()

    async with background() as start:
        start(generate())
        start(keep_resolving())
        generator = await created
        generator.handle(protocol.AwaitServing(load.first_answer_timeout))
        first = await serving
        for why in first.silent.values():
            untrusted = isinstance(remote.tls_error, ssl.SSLCertVerificationError)
            raise load.unserved(describe_tls(remote.tls_error) or why, untrusted=untrusted)
        generator.handle(protocol.Send(load.request_timeout or first.slowest + TIMEOUT_MARGIN))
        yield finish
