"""Small helpers for reports. A pod's output or a name must never control the terminal."""

import re
from collections.abc import Collection, Sequence

from lagproof.diagnose.run import Pod
from lagproof.recording.facts import PodOutput

COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
COLOURS |= {"error": "red", "warning": "yellow", "note": "blue"}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    plain = _COLOUR_CODE.sub("", text.replace("\r\n", "\n"))
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain)


def ignored_mark(code: str, ignored: Collection[str]) -> str:
    return " (--ignore)" if code in ignored else ""


def pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def output_of(pod: Pod) -> str:
    """The server's output, and then each other container's output under its name."""
    others = (fact for container in pod.others.values() for fact in container.all(PodOutput))
    return "".join(fact.text for fact in pod.all(PodOutput)) + "".join(
        f"\n[container {fact.container}]\n{fact.text}" for fact in others
    )
