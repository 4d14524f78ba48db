"""The kubelet's gRPC probe: one Health/Check, in cleartext, that must answer SERVING."""

import asyncio
from contextlib import closing

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from lagproof.kube.containers import GRPCAction
from lagproof.kubelet.http import BadResponse
from lagproof.sandbox import PodSandbox

_STATUSES = {0: "UNKNOWN", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}
_SERVING = 1
_FAILURES = {
    b"5": "the health service does not know this service",
    b"12": "the server does not implement grpc.health.v1.Health",
}
_BODY_LIMIT = 1024  # Bytes of the response to keep. A real one has 7.


async def check_health(pod: PodSandbox, action: GRPCAction) -> None:
    """Raises `OSError`."""
    peer = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding=None))
    peer.initiate_connection()
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": f"{pod.ip}:{action.port}",
        "content-type": "application/grpc",
        "te": "trailers",
        "user-agent": "kube-probe/1.34",
    }
    reader, writer = await asyncio.open_connection(sock=await pod.connect(action.port))
    with closing(writer):
        try:
            peer.send_headers(1, list(headers.items()))
            peer.send_data(1, _request(action.service), end_stream=True)
            code, body = await _response(peer, reader, writer)
        except h2.exceptions.ProtocolError:
            raise BadResponse("the answer is not gRPC") from None
    if code is None or not code.isdigit():
        raise BadResponse("the answer is not gRPC")
    if code != b"0":
        raise BadResponse(_FAILURES.get(code, f"gRPC status {code.decode()}"))
    # After the message's 5-byte head comes field 1, which is left out if it is 0.
    status = body[6] if body[5:6] == b"\x08" and len(body) > 6 else 0
    if status != _SERVING:
        raise BadResponse(f"the service is {_STATUSES.get(status, status)}")


def _request(service: str) -> bytes:
    name = service.encode()
    length, rest = bytearray(), len(name)
    while rest > 0x7F:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    message = b"\x0a%b%c%b" % (bytes(length), rest, name)
    return b"\0" + len(message).to_bytes(4) + message


async def _response(
    peer: h2.connection.H2Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[bytes | None, bytes]:
    code, body = None, b""
    while True:
        writer.write(peer.data_to_send())
        if not (data := await reader.read(65536)):
            raise BadResponse("closed with no answer")
        if data.startswith(b"HTTP/1."):
            raise BadResponse("the server speaks HTTP/1.1, not gRPC")
        for event in peer.receive_data(data):
            match event:
                case h2.events.ResponseReceived() | h2.events.TrailersReceived():
                    code = dict(event.headers).get(b"grpc-status", code)
                case h2.events.DataReceived():
                    body = (body + event.data)[:_BODY_LIMIT]
                case h2.events.StreamEnded():
                    return code, body
                case h2.events.StreamReset() | h2.events.ConnectionTerminated():
                    raise BadResponse("the server reset the call")
