"""Runs the user's own load tool, where it can reach the Service."""

import asyncio
import os
import signal
from contextlib import suppress

from lagproof.recording.facts import CommandRan
from lagproof.recording.recorder import Clock

_KEPT = 64 * 1024
_TO_REPORT = 5  # Seconds.


async def run_until(done: asyncio.Event, command: str, url: str, now: Clock) -> CommandRan:
    """Load tools print their summary on SIGINT."""
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=os.environ | {"URL": url},
        process_group=0,
    )
    output = bytearray()

    async def listen() -> None:
        assert process.stdout is not None
        while chunk := await process.stdout.read(_KEPT):
            output.extend(chunk)
            if len(output) > _KEPT:  # At a line's end, since half a secret could not be masked.
                del output[: output.find(b"\n", -_KEPT) + 1 or None]
        await process.wait()  # It may have sent its output elsewhere.

    listening = asyncio.create_task(listen())
    await done.wait()
    code = process.returncode
    for number in (signal.SIGINT, signal.SIGKILL):
        if not listening.done():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            await asyncio.wait([listening], timeout=_TO_REPORT)
    listening.cancel()
    return CommandRan(now(), output.decode(errors="replace"), code)
