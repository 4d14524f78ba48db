"""The lag profile: `measure` writes it, `--lag-profile` reads it. New fields need defaults."""

import json
from typing import Annotated

import msgspec

from lagproof.live.errors import Refused
from lagproof.live.files import read_small

SCHEMA = 1
_REMEDY = "Give a file that `lagproof measure` wrote."

Seconds = Annotated[float, msgspec.Meta(ge=0, le=3600)]


class Spread(msgspec.Struct, frozen=True):
    samples: int
    min_s: Seconds
    median_s: Seconds
    p90_s: Seconds
    max_s: Seconds


class Lags(msgspec.Struct, frozen=True):
    removal: Spread  # From a pod's deletion until no new connection reached it.
    addition: Spread  # From a Ready pod's joining the Service until a connection reached it.


class SlowNode(msgspec.Struct, frozen=True):
    node: str
    max_s: Seconds


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    schema: int
    context: str
    measured_at: str
    nodes: int  # How many nodes were measured.
    cluster_nodes: int
    service: Lags
    ingress: Lags | None = None
    recommended_sleep_s: int
    slowest_nodes: list[SlowNode] = []
    unmeasured: dict[str, str] = {}  # Sampled nodes, and why each gave no full result.

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Versioned(msgspec.Struct):
    schema: int


def read(name: str) -> Profile:
    try:
        # Unlike msgspec, this accepts a byte order mark and UTF-16, as Windows saves files.
        content = json.loads(read_small(name, _REMEDY))
        if (schema := msgspec.convert(content, _Versioned, strict=False).schema) != SCHEMA:
            raise Refused(f"{name}: schema {schema} is unknown to this lagproof. Upgrade it.")
        return msgspec.convert(content, Profile, strict=False)  # Some tools rewrite 7 as 7.0.
    except json.JSONDecodeError as error:
        raise Refused(f"{name}:{error.lineno}: not a lag profile: {error.msg}. {_REMEDY}") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise Refused(f"{name}: not a lag profile: {error}. {_REMEDY}") from None
