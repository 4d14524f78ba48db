"""The supervisor of the `process` sandbox: one for each container, as its session's leader.

Every process in the supervisor's session, or descended from it, therefore belongs to that one
container, and is safe to kill when the container ends.
"""

import contextlib
import os
import signal
import sys
from typing import NoReturn

from . import process_table
from .command import RequestError, execute
from .server import Request, Server

if sys.platform == "linux":
    from . import linux


class SessionSupervisor:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._spec: Request | None = None  # The `start` request, while the main process runs.

    def start(self, request: Request) -> None:
        self._server.spawn(request, lambda: _execute(request, spec=request), on_exit=self.end)
        self._spec = request

    def exec(self, request: Request) -> None:
        if (spec := self._spec) is None:
            raise RequestError("the container has exited")
        self._server.spawn(request, lambda: _execute(request, spec))

    def end(self) -> None:
        self._spec = None
        process_table.kill_family(os.getpid())


def _execute(request: Request, spec: Request) -> NoReturn:
    os.setpgid(0, 0)  # A script's `kill 0` must not reach the supervisor.
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    execute(request.args["argv"], spec.args["env"], spec.args["cwd"])


def main() -> None:
    server = Server()
    supervisor = SessionSupervisor(server)
    if sys.platform == "linux":
        # A subreaper adopts orphans, so a daemon that has left the session can still be found.
        with contextlib.suppress(OSError):
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    try:
        server.run({"start": supervisor.start, "exec": supervisor.exec})
    finally:
        supervisor.end()
        with contextlib.suppress(ChildProcessError):  # The host's init may not reap orphans.
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
