"""How much the load process can carry, with wrk beside it for scale.

    python benchmarks/load_capacity.py [--rate 5000] [--streams 2000] [--seconds 5]

Drives the real load process over loopback. nginx answers the requests, and a server in a process
of its own holds the streams, then ends them all at once. Exits with 1 if the load fell behind by
a rehearsal's own measure, or lost anything. Linux only; needs nginx, and wrk for its row.
"""

import argparse
import asyncio
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from websockets.utils import accept_key

from lagproof.diagnose.inconclusive import fell_behind
from lagproof.load import protocol as p
from lagproof.recording.facts import Request, StreamEnded

NGINX = """daemon off; master_process off; pid {folder}/pid; events {{ worker_connections 8192; }}
http {{ access_log off; keepalive_requests 1000000; client_body_temp_path {folder};
  proxy_temp_path {folder}; fastcgi_temp_path {folder}; uwsgi_temp_path {folder};
  scgi_temp_path {folder};
  server {{ listen 127.0.0.1:{port} backlog=4096; return 200 ok; }} }}"""
EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = (
    "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Accept: {}\r\n\r\n"
)


async def serve_streams(port):
    """Sends each stream a message a second. A request for /end ends all that are open."""
    streams = {}  # With each one's last bytes.

    async def serve(reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            while streams and head.startswith(b"GET /end "):
                stream, goodbye = streams.popitem()
                stream.write(goodbye)
                stream.close()
            key = re.search(rb"Sec-WebSocket-Key: (\S+)", head)
            writer.write(UPGRADE.format(accept_key(key[1].decode())).encode() if key else EVENTS)
            streams[writer] = b"\x88\x02\x03\xf4" if key else b"0\r\n\r\n"
            while not writer.is_closing():
                writer.write(b"\x81\x01x" if key else b"9\r\ndata: x\n\n\r\n")
                await asyncio.sleep(1)

    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


@contextmanager
def server(command):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(command(port)) as process:
        try:
            yield port
        finally:
            process.kill()


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def measure(port, kind, rate, streams, seconds):
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([sys.executable, "-m", "lagproof.load"], stdin=theirs)
    with process, ours, ours.makefile("rb") as lines:

        def order(message):
            ours.sendall(msgspec.json.encode(message) + b"\n")

        ours.sendall(b"\0")  # The byte that could carry a descriptor for following NAT.
        replies = map(msgspec.json.Decoder(p.Reply).decode, lines)
        order(
            p.Configure(
                time.monotonic(),
                "web",
                rate,
                kind.split(" and "),
                [p.Target("GET", "/")],
                [],
                streams,
            )
        )
        order(p.Route([p.Backend("pod", "127.0.0.1", port)]))
        order(p.AwaitServing(10))
        next(replies)
        order(p.Send(10))
        received = [next(replies) for _ in range(streams)]  # The schedule starts when all are open.
        began, cpu = time.monotonic(), cpu_seconds(process.pid)

        def listen(until):
            while time.monotonic() < began + until:
                received.append(next(replies))

        listen(seconds / 3)
        if streams:
            with socket.create_connection(("127.0.0.1", port)) as control:
                control.sendall(b"GET /end HTTP/1.1\r\n\r\n")
        listen(seconds)
        missing = 2 * streams - sum(isinstance(each, Request) and each.held for each in received)
        while missing > 0 and time.monotonic() < began + seconds + 10:  # The last reconnects.
            received.append(reply := next(replies))
            missing -= isinstance(reply, Request) and reply.held
        order(p.Finish())
        received += iter(lambda: next(replies), p.Finished())
        cpu, took = cpu_seconds(process.pid) - cpu, time.monotonic() - began
    requests = [reply for reply in received if isinstance(reply, Request)]
    ended = [reply for reply in received if isinstance(reply, StreamEnded)]
    lost = sum(r.lost for r in requests) + sum(not stream.orderly for stream in ended)
    kept_up = (
        not fell_behind(requests)
        and len(ended) == streams
        and sum(r.held for r in requests) == 2 * streams
    )
    what = f"{streams:,} streams" if streams else f"{rate:,} a second"
    each = "" if streams else f"{cpu / len(requests) * 1e6:.0f}"
    cells = [kind, what, f"{len(requests):,}", lost, f"{max(r.late for r in requests) * 1e3:.0f}"]
    cells += [f"{cpu / took:.0%}", each, "yes" if kept_up else "NO"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return kept_up and not lost


def wrk(port):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    said = subprocess.check_output(["wrk", "-t1", "-c30", "-d1", f"http://127.0.0.1:{port}/"])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    sent = int(re.search(rb"(\d+) requests in", said)[1])
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"| wrk | closed loop | {sent:,} | | | | {cpu / sent * 1e6:.0f} | |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rate", type=int, default=5000)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    if options.serve:
        return asyncio.run(serve_streams(options.serve))
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or sys.exit("needs nginx")
    print("| Client | Load | Sent | Lost | Latest, ms | CPU | CPU µs a request | Kept up |")
    print("|---" * 8 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:

        def start_nginx(port):
            Path(folder, "conf").write_text(NGINX.format(folder=folder, port=port))
            return [nginx, "-e", "stderr", "-c", f"{folder}/conf"]

        with server(start_nginx) as port:
            held = [
                measure(port, k, options.rate, 0, options.seconds)
                for k in ("fresh and keepalive", "keepalive", "fresh")
            ]
            if shutil.which("wrk"):
                wrk(port)
    for kind in ("websocket", "sse"):
        with server(lambda port: [sys.executable, *sys.argv, f"--serve={port}"]) as port:
            held.append(measure(port, kind, 20, options.streams, options.seconds))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
