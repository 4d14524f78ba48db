"""Reading a request: what its URL points at, its options and its body."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import yaml
from aiohttp import web

from lagproof.apiserver import selectors, status
from lagproof.apiserver.kinds import Kind
from lagproof.apiserver.patch import MAX_BODY_BYTES, too_large
from lagproof.apiserver.store import Key, Selection

JSON = "application/json"

# Far deeper than any real object, and far from Python's recursion limit.
_MAX_DEPTH = 100
_PATH = re.compile(
    r"""/(?:api/(?P<core>[^/]+)|apis/(?P<named>[^/]+/[^/]+))
        (?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)/?$))?
        /(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+)(?P<rest>/.+)?)?)?/?""",
    re.VERBOSE,
)


class Target(NamedTuple):
    kind: Kind
    key: Key  # The name is empty if the URL points at a collection.
    subresource: str


def parse_target(path: str, served: Mapping[tuple[str, str], Kind]) -> Target:
    match = _PATH.fullmatch(path)
    if not match:
        raise status.not_offered(f"the path {path}", 404)
    api_version, plural = match["core"] or match["named"], match["plural"]
    key = Key(match["namespace"] or "", match["name"] or "")
    subresource = match["subresource"] or ""
    kind = served.get((api_version, plural))
    if kind is None:
        raise status.not_offered(f"the resource {plural} of {api_version}", 404)
    if subresource and (subresource not in kind.subresources or match["rest"]):
        raise status.not_offered(f"the subresource {plural}/{subresource}", 404)
    if key.namespace and not kind.namespaced:
        raise status.not_offered(f"{plural} within a namespace", 404)
    if key.name and kind.namespaced and not key.namespace:
        raise status.not_offered(f"{plural} by name without a namespace", 404)
    return Target(kind, key, subresource)


def check_accept(header: str) -> None:
    """A client may prefer tables or protobuf, as long as it takes plain JSON too."""
    for choice in (header or JSON).split(","):
        media_type, *parameters = (part.strip() for part in choice.split(";"))
        converted = any(parameter.startswith("as=") for parameter in parameters)
        if media_type in (JSON, "application/*", "*/*") and not converted:
            return
    raise status.not_offered(f"replies as {header}; accept {JSON}", 406)


def flag(query: Mapping[str, str], name: str) -> bool:
    return query.get(name, "false").lower() not in ("false", "0")


def number(query: Mapping[str, str], name: str) -> int | None:
    text = query.get(name)
    if not text:
        return None
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise status.bad_request(f"{name}: must be an integer, not {text!r}")
    return int(text)


def resource_version(query: Mapping[str, str]) -> int:
    version = number(query, "resourceVersion") or 0
    if version < 0:
        raise status.bad_request("resourceVersion: must not be negative")
    return version


def parse_selection(target: Target, query: Mapping[str, str]) -> Selection:
    return Selection(
        target.key.namespace,
        selectors.parse_labels(query.get("labelSelector", "")),
        selectors.parse_fields(query.get("fieldSelector", ""), target.kind.selectable),
    )


async def read_body(request: web.BaseRequest) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large(f"a body may hold {MAX_BODY_BYTES} bytes")
    except web.RequestPayloadError:
        raise status.bad_request("the body's encoding is broken") from None
    return bytes(body)


def media_type(request: web.BaseRequest) -> str:
    return request.content_type if request.headers.get("Content-Type") else JSON


def decode_json(body: bytes) -> Any:
    try:
        document = msgspec.json.decode(body)
    except msgspec.DecodeError as error:  # Its message quotes nothing from the body.
        raise status.bad_request(f"the body is not JSON: {error}") from None
    except (UnicodeDecodeError, RecursionError):
        raise status.bad_request("the body is not UTF-8, or is nested too deeply") from None
    check_depth(document)
    return document


class _JsonLikeLoader(yaml.SafeLoader):
    """Keeps a timestamp as a string, and refuses aliases, by which a small body can be huge."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError
        return super().compose_node(parent, index)


_JsonLikeLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def decode_yaml(body: bytes) -> Any:
    try:
        document = msgspec.json.decode(body)  # Most clients send JSON, which PyYAML reads slowly.
    except (ValueError, RecursionError):
        try:
            document = msgspec.json.decode(msgspec.json.encode(yaml.load(body, _JsonLikeLoader)))
        except Exception:  # PyYAML raises built-in errors too, and quotes the body.
            raise status.bad_request("the body must be JSON, or YAML without aliases") from None
    check_depth(document)
    return document


def check_depth(document: Any) -> None:
    level = [document]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise status.bad_request(f"the body is nested more than {_MAX_DEPTH} deep")
