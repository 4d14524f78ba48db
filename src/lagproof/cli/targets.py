"""Works out which client sends what, from --client, --request, --header and --body."""

from collections.abc import Sequence
from typing import get_args

import click

from lagproof.cli.parameters import request_lines
from lagproof.load import methods
from lagproof.load.protocol import Method, Target
from lagproof.recording.facts import ClientKind

Line = tuple[str, str]  # Method and path.
Choice = tuple[ClientKind, Line | None]
_KINDS = get_args(ClientKind)


def client_choices(_ctx: object, _param: object, values: tuple[str, ...]) -> list[Choice]:
    choices: list[Choice] = []
    for value in values:
        kind, has_own, line = value.partition("=")
        if kind not in _KINDS:
            raise click.BadParameter(f"choose one of {', '.join(_KINDS)}.")
        own = request_lines(None, None, (line,))[0] if has_own else None
        choices.append((_KINDS[_KINDS.index(kind)], own))
    return list(dict.fromkeys(choices))


def make_targets(
    choices: Sequence[Choice],
    requests: Sequence[Line],
    headers: list[tuple[str, str]],
    body: bytes,
    descriptor_set: bytes | None,
) -> list[Target]:
    # With other clients beside it, --request is theirs: no path suits both HTTP and gRPC.
    shared = {kind for kind, own in choices if own is None}
    wanted: dict[Line, list[ClientKind]] = {}
    calls: list[str] = []
    for kind, own in choices:
        if kind != "grpc":
            for line in [own] if own else requests or [("GET", "/")]:
                wanted.setdefault(line, []).append(kind)
        elif own or (requests and shared == {"grpc"}):
            calls += (path for _, path in ([own] if own else requests))
        else:
            calls += (methods.CHECK, methods.WATCH)
    if requests and not shared:
        raise click.UsageError("No client is left to send --request: each has its own.")
    targets = []
    for line in dict.fromkeys([*requests, *wanted]):
        kinds = list(dict.fromkeys(wanted.get(line, ())))
        if "websocket" in kinds and line[0] != "GET":
            raise click.UsageError("A WebSocket opens with GET, as in --client websocket=/chat.")
        if "websocket" in kinds and not all(v.isascii() and v.isprintable() for _, v in headers):
            raise click.UsageError("A WebSocket's --header must be printable ASCII.")
        if "websocket" in kinds and body:  # Its first message; a GET of another client has none.
            kinds.remove("websocket")
            targets.append(Target(*line, headers, body, ["websocket"]))
        if kinds:
            sent = b"" if line[0] in ("GET", "HEAD") else body
            targets += [Target(*line, headers, sent, kinds)] * max(requests.count(line), 1)
    # The health service takes the body only if nothing else could have been meant.
    others = any(t.body for t in targets) or set(calls) - {methods.CHECK, methods.WATCH}
    for path in calls:
        sent = b"" if others and path in (methods.CHECK, methods.WATCH) else body
        method = _method(path, sent, descriptor_set)
        targets.append(Target("POST", path, headers, sent, ["grpc"], method))
    if body and not any(target.body for target in targets):
        raise click.UsageError("--body needs a request that takes one, as in --request 'POST /'.")
    if descriptor_set is not None and not calls:
        raise click.UsageError("--descriptor-set needs --client grpc.")
    return targets


def _method(path: str, body: bytes, descriptor_set: bytes | None) -> Method | None:
    """None leaves it to the server's reflection."""
    if not methods.PATH.fullmatch(path):
        raise click.UsageError("Name a gRPC method as in --client grpc=/shop.Orders/Get.")
    try:
        if path in (methods.CHECK, methods.WATCH):
            return methods.health(path, body)
        methods.need_protobuf(path)
        if descriptor_set is None:
            return None
        return methods.from_descriptor_set(descriptor_set, path, body)
    except methods.MethodError as error:
        reason = error.reason[:1].upper() + error.reason[1:]
        raise click.UsageError(f"{reason}. {error.remedy}") from None
