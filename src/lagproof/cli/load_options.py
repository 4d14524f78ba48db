"""The options that say what the load sends, which `rehearse` and `verify` share."""

import re
from typing import cast, get_args

from click import IntRange

from lagproof.cli.parameters import Number, file_bytes, option, stacked
from lagproof.commands.targets import STREAM_RATE, ClientChoice, RequestLine
from lagproof.load.protocol import CLIENTS, STREAMS, TOKEN
from lagproof.recording.facts import ClientKind

_KINDS = get_args(ClientKind)


# No message quotes the value: it may hold a token.


def request_line(value: str) -> RequestLine:
    found = re.fullmatch(r"(?:(\S+) +)?(/[^\x00-\x1f\x7f\ud800-\udfff]*)", value.strip())
    if not found or not TOKEN.fullmatch(found[1] or "GET"):
        raise ValueError("write it as 'METHOD /path', such as 'GET /health'.")
    return (found[1] or "GET").upper(), found[2]


def client_choice(value: str) -> ClientChoice:
    kind, has_own, line = value.partition("=")
    if kind not in _KINDS:
        raise ValueError(f"choose one of {', '.join(_KINDS)}.")
    return cast(ClientKind, kind), request_line(line) if has_own else None


def _header(value: str) -> tuple[str, str]:
    name, colon, text = value.partition(":")
    if not colon or not TOKEN.fullmatch(name) or re.search("[\0\r\n\ud800-\udfff]", text):
        raise ValueError("write it as 'Name: value', on one line.")
    if name.lower() in ("content-length", "transfer-encoding", "connection"):
        raise ValueError(f"{name} is set by lagproof, from --body and --client.")
    return name, text.strip()


def _body(value: str) -> bytes:
    return (
        file_bytes(value[1:]) if value.startswith("@") else value.encode(errors="surrogateescape")
    )


load_options = stacked(
    option(
        "--client KIND[=REQUEST]",
        "fresh (a new connection each time), keepalive (a pool that drops closed sockets), "
        "blind (one that does not look), websocket, sse or grpc; as in websocket=/chat, with a "
        "request of its own.",
        "clients",
        repeats=True,
        default=CLIENTS,
        parse=client_choice,
    ),
    option(
        "--request 'METHOD /path'",
        "What to send. Repeats.  [default: GET /; for grpc, the health service]",
        "requests",
        multiple=True,
        parse=request_line,
    ),
    option(
        "--header 'Name: value'",
        "Send this with every request.",
        "headers",
        repeats=True,
        parse=_header,
    ),
    option(
        "--body TEXT|@FILE",
        "Send this with every request other than GET and HEAD, as a WebSocket's first "
        "message, or, in JSON, as a gRPC request.",
        default="",
        parse=_body,
    ),
    option(
        "--streams N",
        "How many of each kind of stream to hold open.",
        type=IntRange(1, 10_000),
        default=STREAMS,
    ),
    option(
        "--descriptor-set FILE",
        "Describes the gRPC methods, for a server with no reflection.",
        parse=file_bytes,
    ),
    option(
        "--request-timeout SECONDS",
        "How long a client waits.  [default: 5 s more than the slowest answer with no rollout]",
        type=Number(0.1, 3600),
    ),
    option(
        "--expect-status CODE",
        "Count this error status as served.",
        "expected",
        repeats=True,
        type=IntRange(400, 599),
    ),
)


def default_rates(usual: float) -> str:
    """For the help of --rate."""
    return f"[default: {usual}; {STREAM_RATE} with only websocket and sse]"
