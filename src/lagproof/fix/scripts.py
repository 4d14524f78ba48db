"""The few edits to a shell command that are safe without understanding all of it."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from lagproof.workload.command_lines import SHELLS

_SECONDS = r"(\d+(?:\.\d+)?)s?"
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|(?:^|(?<=\s))#[^\n]*""", re.S)
_COMMAND = r"(?:^|;|&&|\n)\s*(?:\w+=\S*\s+)*"  # What comes before a command's name.
# With any of these, the shell still has work to do while or after its last command runs.
_SHELL_STILL_NEEDED = re.compile(
    rf"[|`(){{}}]|<<|(?<![&>])&(?!&)|{_COMMAND}(?:trap|wait|exec|fi|done|esac)(?![^\s;])"
)
_NO_SERVER = re.compile(r"(?:echo|printf|sleep|rm|touch|cat|kill|curl|logger|exit)(?!\S)")
_NO_PROGRAM = re.compile(r"(?:\.|source|eval|time|command|!)(?!\S)")  # `exec` would not find it.
_TRAILING_NO_OPS = re.compile(r"(?:\s*(?:;|&&|\n)\s*(?:true|:|exit(?: 0| \$\?)?))*[\s;]*$")


class Word(NamedTuple):
    at: int
    text: str


def script_in(argv: Sequence[str]) -> Word | None:
    """The script of `sh -c SCRIPT`."""
    if argv and posixpath.basename(argv[0]) in SHELLS:
        for index, flag in enumerate(argv[1:-1], 2):
            if re.fullmatch(r"-[a-z]*c[a-z]*", flag) and argv[index] != "--":
                return Word(index, argv[index])
    return None


def plain_sleep(argv: Sequence[str]) -> float | None:
    """The seconds that the command sleeps, if it does nothing else."""
    script = script_in(argv)
    line = script.text if script else " ".join(argv)
    found = re.fullmatch(rf"\s*(?:exec )?(?:[\w/]*/)?sleep +{_SECONDS}\s*", line)
    return float(found[1]) if found else None


def with_sleep(argv: Sequence[str], seconds: int) -> Word | None:
    """The word to change, so that the command first waits at least this long."""
    if (script := script_in(argv)) is None:
        if len(argv) == 2 and plain_sleep(argv) is not None:
            return Word(1, str(seconds))
        return None
    start = rf"\s*(?:exec )?(?:[\w/]*/)?sleep +{_SECONDS}(?= *(?:$|;|&&|\n))"
    if found := re.match(start, script.text):
        if float(found[1]) >= seconds:
            return script
        text = f"{script.text[: found.start(1)]}{seconds}{script.text[found.end(1) :]}"
        return Word(script.at, text)
    return Word(script.at, f"sleep {seconds}; {script.text}")


def with_exec(argv: Sequence[str]) -> Word | None:
    """The word to change, so that the shell's last command takes its place."""
    if (script := script_in(argv)) is None:
        return None
    # Quotes, comments and escaped line ends are blanked, so that positions hold.
    bare = _QUOTED.sub(
        lambda m: (" " if m[0].startswith(("#", "\\\n")) else "_") * len(m[0]), script.text
    )
    bare = _TRAILING_NO_OPS.sub("", re.sub(r"\$\(\w+\)|\$\{\w+\}", lambda m: "_" * len(m[0]), bare))
    last = re.search(rf"{_COMMAND}((?:(?!&&)[^;\n])+)$", bare)
    if last is None or _SHELL_STILL_NEEDED.search(bare):
        return None
    if _NO_SERVER.match(last[1]) or _NO_PROGRAM.match(last[1]):
        return None
    return Word(script.at, f"{script.text[: last.start(1)]}exec {script.text[last.start(1) :]}")
