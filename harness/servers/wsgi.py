"""A bare WSGI app with no shutdown code. /wait/N answers after N seconds."""

import time


def app(environ, start_response):
    environ["wsgi.input"].read()
    if environ["PATH_INFO"] == "/events":
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return events()
    time.sleep(float(environ["PATH_INFO"].partition("/wait/")[2] or 0))
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]


def events():
    while True:
        yield b"data: 1\n\n"
        time.sleep(0.05)  # Only a write shows that the client has left.
