"""A recording as JSON Lines: a header, then one fact a line."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import reduce
from operator import or_

import msgspec

from lagproof.recording.facts import Fact, RunStarted, fact_types

FORMAT = "lagproof-recording"
VERSION = 1
MAX_BYTES = 2**30  # About five million requests.
_HEADER_BYTES = 4096
_WHICH_FILE = "Give the file that `lagproof rehearse --record FILE` wrote."
_REMEDY = "Record it again with `lagproof rehearse --record FILE`."


class RecordingError(Exception):
    """The file is no recording, or is damaged. The message names file, line and remedy."""


class _Header(msgspec.Struct):
    format: str
    version: int
    facts: int = 0  # A lost line could turn a failure into a pass, so the lines are counted.


def dump(facts: Sequence[Fact]) -> bytes:
    return msgspec.json.Encoder().encode_lines([_Header(FORMAT, VERSION, len(facts)), *facts])


def read(name: str) -> list[Fact]:
    """`-` is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            # The first line decides, so that a large file of another kind is not read to its end.
            start = file.read(_HEADER_BYTES)
            _read_header(b"".join(_as_utf8(start).strip().splitlines()[:1]), name)
            data = start + file.read(MAX_BYTES)
    except OSError as error:
        raise RecordingError(f"{name}: cannot read it: {error.strerror}.\n{_WHICH_FILE}") from None
    if len(data) > MAX_BYTES:
        raise RecordingError(
            f"{name}: larger than {MAX_BYTES // 2**20} MiB.\nRecord a shorter or lighter run."
        )
    return load(data, name)


def _as_utf8(data: bytes) -> bytes:
    # A Windows shell's `>` writes UTF-16, and editors add a byte order mark.
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return data.decode(encoding, errors="replace").encode()


def load(data: bytes, name: str) -> list[Fact]:
    data = _as_utf8(data)
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]
    header = _read_header(lines[0][1] if lines else b"", name)
    decoder = msgspec.json.Decoder(reduce(or_, fact_types()))
    facts: list[Fact] = []
    for number, line in lines[1:]:
        try:
            facts.append(decoder.decode(line))
        except (msgspec.DecodeError, RecursionError) as error:
            raise RecordingError(f"{name}:{number}: damaged line: {error}.\n{_REMEDY}") from None
    if len(facts) != header.facts:
        raise RecordingError(
            f"{name}:{lines[-1][0]}: the recording has {len(facts)} facts, but was written with "
            f"{header.facts}: it was cut short or edited.\n{_REMEDY}"
        )
    if not any(isinstance(fact, RunStarted) for fact in facts):
        raise RecordingError(f"{name}:1: the recording holds no run.\n{_REMEDY}")
    return facts


def _read_header(line: bytes, name: str) -> _Header:
    try:
        header = msgspec.json.decode(line, type=_Header)
    except (msgspec.DecodeError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        raise RecordingError(f"{name}:1: not a lagproof recording.\n{_WHICH_FILE}")
    if header.version != VERSION:
        raise RecordingError(
            f"{name}:1: recording format {header.version} is unknown to this lagproof, which "
            f"reads format {VERSION}.\nUpgrade lagproof."
        )
    return header
