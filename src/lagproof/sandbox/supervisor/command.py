"""The last steps of a forked child: execute the command, or explain why that failed."""

import errno
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Shorter values turn up in a command's name by chance, as the 3 of python3 does.
_SHORTEST_MASKED_VALUE = 6


class RequestError(Exception):
    """A request cannot be carried out. The message is fit for the user."""


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, RequestError) else repr(error)


def search_path(name: str, env: Mapping[str, str]) -> list[str]:
    """The files that a command's name may stand for, in order."""
    if "/" in name:
        return [name]
    return [os.path.join(folder, name) for folder in env.get("PATH", _DEFAULT_PATH).split(":")]


def execute(argv: Sequence[str], env: Mapping[str, str], cwd: str) -> NoReturn:
    try:
        os.chdir(cwd)
    except OSError as error:
        raise RequestError(f"cannot enter the working folder {describe(error)}") from None

    # Ignored and blocked signals survive exec, and Python ignores SIGPIPE.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    problem = None
    for path in search_path(argv[0], env):
        try:
            os.execve(path, list(argv), env)
        except OSError as error:
            problem = problem or _explain(path, error)
    problem = problem or ("no such file" if "/" in argv[0] else "command not found in PATH")
    raise RequestError(f"cannot run {_mask(argv[0], env)!r}: {problem}")


def _explain(path: str, error: OSError) -> str | None:
    if not os.path.exists(path):
        return None
    if os.path.isdir(path):
        return "it is a folder"
    reasons: dict[int | None, str] = {
        errno.EACCES: "it is not executable",
        errno.ENOENT: "its interpreter does not exist; check its #! line",
        errno.ENOEXEC: "it is not a program for this machine, and has no #! line",
    }
    return reasons.get(error.errno, error.strerror)


def _mask(name: str, env: Mapping[str, str]) -> str:
    """Undo $(VAR) expansion: a command line written as one word may hold a Secret."""
    for key, value in sorted(env.items(), key=lambda item: -len(item[1])):
        if len(value) >= _SHORTEST_MASKED_VALUE:
            name = name.replace(value, f"$({key})")
    return name
