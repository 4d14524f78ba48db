import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

APPS = Path(__file__).parent / "apps"
TIMEOUT = 40

UVICORN = "-m uvicorn on_asgi:app --port {port} --timeout-keep-alive 60"
GUNICORN = "-m gunicorn --bind 127.0.0.1:{port} --graceful-timeout 90 --keep-alive 60"
HYPERCORN = "-m hypercorn on_asgi:app --bind 127.0.0.1:{port} --keep-alive 60 --graceful-timeout 0"
COMMANDS = {
    "uvicorn": UVICORN,
    "uvicorn-workers": f"{UVICORN} --workers 2 --timeout-worker-healthcheck 60",
    "uvicorn-no-lifespan": f"{UVICORN} --lifespan off",
    "hypercorn": HYPERCORN,
    "hypercorn-no-workers": f"{HYPERCORN} --workers 0",
    "granian": "-m granian --interface asgi --port {port} on_asgi:app",
    "gunicorn-sync": f"{GUNICORN} on_wsgi:app",
    "gunicorn-gthread": f"{GUNICORN} --threads 8 on_wsgi:app",
    "gunicorn-preload": f"{GUNICORN} --threads 8 --preload on_wsgi:app",
    "aiohttp": "on_aiohttp.py {port}",
    "grpcio": "on_grpc.py {port}",
    "grpcio-aio": "on_grpc.py {port} aio",
}


def wait_until(condition):
    give_up = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.01)


class Server:
    """A real server on loopback. `options` of None runs it without the drain."""

    def __init__(self, name, folder, options, hold="", prefix=()):
        self.folder, self.cleanup = folder, contextlib.ExitStack()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "notes").touch()
        control = {"CONTROL": str(folder), "OPTIONS": json.dumps(options), "HOLD": hold}
        with (folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, *COMMANDS[name].format(port=self.port).split()],
                cwd=APPS,
                env={**os.environ, **control, "HOME": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.cleanup.close()
        print(self.output)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def notes(self):
        return (self.folder / "notes").read_text().splitlines()

    def wait_for(self, note, times=1):
        wait_until(lambda: self.notes.count(note) >= times)

    def release(self, name):
        (self.folder / name).touch()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def exit_status(self):
        return self.process.wait(TIMEOUT)

    def accepts(self):
        try:
            socket.create_connection(("127.0.0.1", self.port), TIMEOUT).close()
        except ConnectionError:
            return False
        return True

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT)
        self.cleanup.callback(connection.close)
        return connection

    def send(self, path, method="GET"):
        connection = self.connect()
        connection.request(method, path)
        return connection

    def get(self, path="/"):
        return answer(self.send(path))

    def hold(self, name):
        connection = self.send(f"/?hold={name}")
        self.wait_for(name)
        return connection

    def half_upload(self):
        connection = self.connect()
        connection.request("POST", "/", b"half", {"Content-Length": "8"})
        self.wait_for("upload")
        return connection

    def events(self, method="GET"):
        response = self.send("/events", method).getresponse()
        assert response.read(13) == b"data: first\n\n"
        return response


def answer(connection):
    """Status, Connection header and body."""
    response = connection.getresponse()
    result = response.status, response.getheader("Connection", "").lower(), response.read()
    if response.will_close:
        connection.close()
    return result
