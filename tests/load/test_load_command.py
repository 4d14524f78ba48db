import asyncio
import os
import sys
import time

import pytest

from lagproof.load.load_command import run_until

TOOL = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
open("started", "w").close()
signal.sigwait([signal.SIGINT])
print("summary")
"""


@pytest.mark.parametrize("redirected", [False, True])
async def test_a_tool_can_print_its_summary_wherever_its_output_goes(
    tmp_path, monkeypatch, redirected
):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("started")
    command = f"exec {sys.executable} -c '{TOOL}'" + (" >log 2>&1" if redirected else "")
    done = asyncio.Event()
    running = asyncio.create_task(run_until(done, command, "", time.monotonic))
    await asyncio.to_thread((tmp_path / "started").read_bytes)
    done.set()
    ran = await running
    output = (tmp_path / "log").read_text() if redirected else ran.output
    assert (output, ran.code) == ("summary\n", None)
