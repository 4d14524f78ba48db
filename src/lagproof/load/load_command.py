"""Runs the user's own load tool (--load-command) where it can reach the Service."""

import asyncio
import os
import signal
from contextlib import suppress

from lagproof.recording.facts import CommandRan
from lagproof.recording.recorder import Clock

_MAX_OUTPUT = 64 * 1024
_EXIT_TIMEOUT = 5  # Seconds.


async def run_until(done: asyncio.Event, command: str, url: str, now: Clock) -> CommandRan:
    """Runs the tool until `done`, then sends SIGINT, on which load tools print their summary."""
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=os.environ | {"URL": url},
        process_group=0,
    )
    output = bytearray()

    async def collect_output() -> None:
        assert process.stdout is not None
        while chunk := await process.stdout.read(_MAX_OUTPUT):
            output.extend(chunk)
            # Drop whole lines only, since half a secret could not be masked.
            if len(output) > _MAX_OUTPUT:
                del output[: output.find(b"\n", -_MAX_OUTPUT) + 1 or None]
        await process.wait()  # If it redirected its output, the pipe closes before it exits.

    collecting = asyncio.create_task(collect_output())
    await done.wait()
    code = process.returncode
    for number in (signal.SIGINT, signal.SIGKILL):
        if not collecting.done():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
            await asyncio.wait([collecting], timeout=_EXIT_TIMEOUT)
    collecting.cancel()
    return CommandRan(now(), output.decode(errors="replace"), code)
