"""Follows a container's command through inits, wrappers and scripts to what gets the signal."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import Literal

from lagproof.manifest.shell import UNKNOWN, Command
from lagproof.workload import servers
from lagproof.workload.command_lines import (
    MAX_STEPS,
    CommandLine,
    Context,
    Shell,
    is_trivial,
    shell_started_by,
    signal_name,
)

_INITS = ("tini", "tini-static", "dumb-init", "catatonit", "docker-init")
# Each replaces itself with the command that follows this many arguments of its own.
_WRAPPERS = {"env": 0, "exec": 0, "nohup": 0, "busybox": 0, "gosu": 1, "su-exec": 1}
_INCLUDERS = ("eval", "source", ".")  # Each runs code that the script does not hold.
# Each sets up monitoring, and then replaces itself with its arguments.
_INSTRUMENTERS = ("newrelic-admin", "ddtrace-run", "opentelemetry-instrument")


@dataclass(frozen=True)
class BlockingShell:
    """A shell that stays between the signal and the server."""

    shell: Shell
    effect: Literal["ignores", "defers", "dies"]  # What it does on the signal.
    certain: bool
    behind: "Launch"  # What it starts.


@dataclass(frozen=True)
class Launch:
    line: CommandLine  # The last command line that could be followed.
    env: Mapping[str, str] = field(repr=False)
    pid_1: bool
    blocking_shell: BlockingShell | None = None
    unread: bool = False  # It is a script that could not be found, or not understood.
    relayed: bool = False  # A trap or an init may turn the signal into another.

    @property
    def innermost(self) -> "Launch":
        """What would get the signal with no shell in the way."""
        return self.blocking_shell.behind.innermost if self.blocking_shell else self

    @property
    def server(self) -> servers.Server:
        return servers.recognise(self.line.words)

    @property
    def timeout(self) -> servers.Timeout | None:
        return self.server.timeout(self.line.words, self.env)


def launch(line: CommandLine, context: Context) -> Launch:
    return _follow(Launch(line, context.env, context.is_pid_1), context, MAX_STEPS)


def _follow(state: Launch, context: Context, steps: int) -> Launch:
    for left in reversed(range(steps)):
        if not state.line.words or state.blocking_shell or state.unread:
            break
        following = _unwrap(state) or _enter(state, replace(context, env=state.env), left)
        if following is None:
            break
        state = following
    return state


def _unwrap(state: Launch) -> Launch | None:
    """One step through a program that only starts its arguments. None for any other."""
    program, rest = state.line.program, list(state.line.words[1:])
    if program in _INITS:
        relayed = state.relayed or any(word.startswith(("-r", "--rewrite")) for word in rest[:3])
        state = replace(state, pid_1=False, relayed=relayed)
        while rest and re.match(r"-|\d+(:\d+)?$|SIG", rest[0]):
            del rest[0]
    elif program in _WRAPPERS:
        del rest[: _WRAPPERS[program]]
        while rest and re.match(r"-|\w+=", rest[0]):
            name, _, value = rest.pop(0).partition("=")
            state = replace(state, env={**state.env, name: value})
    elif program in ("poetry", "pipenv") and rest[:1] == ["run"]:
        del rest[0]
    elif program in _INSTRUMENTERS:
        rest = rest[1:] if rest[:1] == ["run-program"] else rest
    elif re.fullmatch(r"python[\d.]*", program) and "-m" in rest[:2]:
        rest = rest[rest.index("-m") + 1 :]
    else:
        return None
    return replace(state, line=replace(state.line, words=tuple(rest)))


def _enter(state: Launch, context: Context, steps: int) -> Launch | None:
    """One step into a shell script, to its last command. None if no shell is started."""
    line = state.line
    shell = shell_started_by(line.words, context)
    if shell is None:
        return None
    if shell.script is None:
        return replace(state, unread=True)
    commands = shell.script.commands
    working = list(filter(_does_work, commands))
    if not working:
        return None
    last = working[-1]
    if _is_exec(last):
        last = next(filter(_serves_in_a_branch, working), last)
    if last.program in _INCLUDERS:
        return replace(state, unread=True)
    execs = [c for c in working if _is_exec(c)]
    # Which branch runs depends on the arguments and the environment.
    certain = line.certain and (not execs or (last is execs[-1] and "branch" not in last.marks))
    certain &= last.words[0] != UNKNOWN  # It may expand to `exec`.
    location = shell.locate(last, line.location)
    state = replace(state, env=shell.script.variables)
    onward = replace(state, line=CommandLine(last.words, location, certain=certain))
    if _is_exec(last):
        return onward
    name = (context.sh or "sh") if shell.name == "sh" else shell.name
    replaces = _replaces_itself(name, shell, commands, last)
    if replaces:
        return onward
    effect: Literal["ignores", "defers", "dies"] = "ignores" if state.pid_1 else "dies"
    programs = {command.program for command in commands}
    if "wait" in programs and programs & set(_INCLUDERS):
        return replace(state, unread=True)  # The trap may be in the sourced code.
    if _traps(commands, *context.stop_signals, UNKNOWN):
        if "wait" in programs and "background" in last.marks and _waits_once(shell.text):
            effect, certain = "dies", False  # The trap itself may outlast the server.
        elif "wait" in programs or "loop" in last.marks:
            return replace(state, line=CommandLine((), location), relayed=True)
        else:  # An init may signal the whole group, and so the server too.
            effect, replaces = "defers", False
            certain = certain and state.pid_1 and not _polls(commands)
    elif name == "bash" and _traps(commands, "EXIT"):
        effect, certain = "dies", False  # The trap may stop the server in good order.
    behind = _follow(onward, context, steps)
    certain = certain and replaces is False
    blocking_shell = BlockingShell(replace(shell, name=name), effect, certain, behind)
    return replace(state, line=replace(line, location=location), blocking_shell=blocking_shell)


def _does_work(command: Command) -> bool:
    only_redirects = command.words == ("exec",) and "redirected" in command.marks
    return not (only_redirects or is_trivial(command.words[0]))


def _is_exec(command: Command) -> bool:
    return command.program == "exec" and not command.marks & {"piped", "subshell", "background"}


def _serves_in_a_branch(command: Command) -> bool:
    """Whether an `if` branch starts the real server with no `exec`: not a check, nor a dev mode."""
    trial = {"--check-config", "--print-config", "--version", "--reload"} & set(command.words)
    in_front = "branch" in command.marks and "background" not in command.marks
    return servers.recognise(command.words).is_app_server and in_front and not trial


def _waits_once(script: str) -> bool:
    """A signal ends `wait`, so it takes a second one to let the server finish."""
    code = re.sub(r"(?m)^\s*#.*", "", script)
    return len(re.findall(r"\b(?:wait|sleep|while|until)\b", code)) == 1


def _polls(commands: list[Command]) -> bool:
    """Whether a loop follows a background command. A trap can run between iterations."""
    later = dropwhile(lambda command: "background" not in command.marks, commands)
    return any("loop" in command.marks for command in later)


def _traps(commands: list[Command], *signals: str) -> bool:
    """Whether the script traps one of these signals; with none named, whether it has any trap."""
    traps = (
        c.words for c in commands if c.program == "trap" and c.words[1:2] not in [("",), ("-",)]
    )
    wanted = set(map(signal_name, signals))
    return any(not wanted or wanted & set(map(signal_name, words[2:])) for words in traps)


def _replaces_itself(
    name: str, shell: Shell, commands: list[Command], last: Command
) -> bool | None:
    """Whether a shell runs its last command in its own process with no `exec`. None if unknown."""
    if name in ("zsh", "ksh"):
        return None
    if not shell.inline or last is not commands[-1]:
        return False
    if last.marks & {"piped", "background", "loop", "function"} or _traps(commands, "EXIT"):
        return False
    if name == "dash":
        return False
    # ash and bash read a line at a time, so a comment after the last command keeps them alive.
    if name in ("ash", "bash") and shell.text.rstrip().rpartition("\n")[2].lstrip()[:1] == "#":
        return False
    if name == "ash":
        return not (_traps(commands) or "\n" in shell.text[len(shell.text.rstrip()) :])
    if name == "bash":
        if last.marks - {"or"}:
            return False
        has_more_to_do = _traps(commands) or any("background" in each.marks for each in commands)
        return None if has_more_to_do else True
    return None
