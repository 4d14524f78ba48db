"""Carries what a process writes to its `Output`, in bounded time and memory."""

import asyncio
import fcntl
import os
import struct
import termios

from .base import Output

_CHUNK = 1 << 16
# A pause after each read keeps a flood of output from using all of the event loop's time. Tens of
# megabytes a second still get through, far more than a normal log.
_PAUSE = 0.001


class OutputPipe:
    def __init__(self, output: Output) -> None:
        self._output = output
        self._loop = asyncio.get_running_loop()
        self._fd, self.write_end = os.pipe()  # The caller closes the write end.
        self._paused: asyncio.TimerHandle | None = None
        self.closed = False
        os.set_blocking(self._fd, False)
        self._listen()

    def flush(self) -> None:
        """Deliver what has been written so far, and no more: a child may still be writing."""
        if not self.closed:
            (waiting,) = struct.unpack("i", fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)))
            if waiting:
                self._deliver(os.read(self._fd, waiting))

    def close(self) -> None:
        if self.closed:
            return
        self.flush()
        self.closed = True
        if self._paused:
            self._paused.cancel()
        self._loop.remove_reader(self._fd)
        os.close(self._fd)

    def _listen(self) -> None:
        self._loop.add_reader(self._fd, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _CHUNK)
        except BlockingIOError:
            return
        if not data:
            self.close()
            return
        self._loop.remove_reader(self._fd)
        self._paused = self._loop.call_later(_PAUSE, self._listen)
        self._deliver(data)

    def _deliver(self, data: bytes) -> None:
        try:
            self._output(data)
        except Exception as error:  # A failing callback must not stop exit codes being reported.
            self._loop.call_exception_handler(
                {"message": "A process's output could not be delivered", "exception": error}
            )
