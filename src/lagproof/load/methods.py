"""Builds a gRPC method's request, and finds out if it streams. Only this needs protobuf."""

import importlib.util
import json
import re
from collections.abc import Awaitable, Callable, Iterable

from lagproof.load.protocol import Method

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
PATH = re.compile(r"/[A-Za-z_][\w.]*/[A-Za-z_]\w*", re.ASCII)
REFLECTION = [
    f"/grpc.reflection.{v}.ServerReflection/ServerReflectionInfo" for v in ("v1", "v1alpha")
]
# Field numbers of the reflection service's messages.
_BY_NAME, _BY_SYMBOL, _FILES, _FILE = 3, 4, 4, 1
_BODY_REMEDY = "Write --body as the JSON form of the method's request."


class MethodError(Exception):
    """The method cannot be called. The message never quotes the body, which may hold a token."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


def health(path: str, body: bytes) -> Method:
    try:
        fields = json.loads(body or b"{}")
        service = fields.pop("service", "").encode()
    except (ValueError, AttributeError, TypeError):
        fields = None
    if fields != {}:
        raise MethodError(f"the body does not fit {path}", 'Write it as {"service": "NAME"}.')
    return Method(_field(1, service) if service else b"", streams=path == WATCH)


def need_protobuf(path: str) -> None:
    if not (importlib.util.find_spec("google") and importlib.util.find_spec("google.protobuf")):
        raise MethodError(f"calling {path} needs protobuf", "Install lagproof[grpc].")


def from_descriptor_set(data: bytes, path: str, body: bytes) -> Method:
    remedy = "Make it with `protoc --include_imports --descriptor_set_out=FILE`."
    return _describe(_values(data, _FILE), path, body, "the descriptor set", remedy)


async def by_reflection(ask: Callable[[bytes], Awaitable[bytes]], path: str, body: bytes) -> Method:
    """`ask` sends one request to the reflection service, and gives its answer."""
    files: dict[bytes, bytes] = {}
    requests = [_field(_BY_SYMBOL, path.split("/")[1].encode())]
    for request in requests:  # The list grows if the server leaves out imported files.
        for answer in _values(await ask(request), _FILES):
            files |= {b"".join(_values(file, 1)): file for file in _values(answer, _FILE)}
        missing = {name for file in files.values() for name in _values(file, 3)} - files.keys()
        requests += {_field(_BY_NAME, name) for name in missing}.difference(requests)
    remedy = "Check the name, or give --descriptor-set FILE."
    return _describe(files.values(), path, body, "the server's reflection", remedy)


def _describe(files: Iterable[bytes], path: str, body: bytes, source: str, remedy: str) -> Method:
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
    from google.protobuf.message import DecodeError

    pool = descriptor_pool.DescriptorPool()
    _, service, name = path.split("/")
    try:
        pending = {p.name: p for p in map(descriptor_pb2.FileDescriptorProto.FromString, files)}

        def add(file: str) -> None:
            if proto := pending.pop(file, None):
                for imported in proto.dependency:
                    add(imported)
                pool.AddSerializedFile(proto.SerializeToString())

        for file in list(pending):
            add(file)
        method = pool.FindServiceByName(service).methods_by_name[name]
    except KeyError:
        raise MethodError(f"{source} has no method {path}", remedy) from None
    except (DecodeError, TypeError):
        raise MethodError(f"{source} is damaged, or lacks an import", remedy) from None
    message = message_factory.GetMessageClass(method.input_type)()
    try:
        json_format.Parse(body or b"{}", message, descriptor_pool=pool)
    except (json_format.ParseError, ValueError):
        fields = ", ".join(field.name for field in method.input_type.fields) or "none"
        reason = (
            f"the body is not a valid {method.input_type.full_name}, whose fields are: {fields}"
        )
        raise MethodError(reason, _BODY_REMEDY) from None
    both_ways = method.server_streaming and method.client_streaming
    return Method(message.SerializeToString(), method.server_streaming, not both_ways)


def _field(number: int, value: bytes) -> bytes:
    head, size = [number << 3 | 2], len(value)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + value


def _values(message: bytes, number: int) -> list[bytes]:
    """The strings or messages in one field, read with no schema. A damaged message has none."""
    from google.protobuf import empty_pb2, unknown_fields
    from google.protobuf.message import DecodeError

    try:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    except DecodeError:
        return []
    found = (fields[n] for n in range(len(fields)))
    return [f.data for f in found if f.field_number == number and isinstance(f.data, bytes)]
