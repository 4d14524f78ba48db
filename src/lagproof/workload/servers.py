"""What is known of well-known servers. A new server is one entry in `SERVERS`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from lagproof.manifest.shell import UNKNOWN
from lagproof.workload import snippets


class Timeout(NamedTuple):
    """The setting that limits how long a server lets running requests finish."""

    flag: str
    seconds: float | None = None
    variable: str = ""
    is_default: bool = True


@dataclass(frozen=True)
class Server:
    name: str  # Recordings hold it, so it must not change.
    programs: str = ""  # A pattern for the program's file name, if that is more than `name`.
    only_with: str = ""  # A pattern that must be found in the command line.
    # Repositories whose images start it by default, with `graceful_signals[0]` as STOPSIGNAL.
    images: Sequence[str] = ()
    graceful_signals: Sequence[str] = ()  # On these it lets running requests finish.
    drain_timeout: Timeout | None = None
    arguments_variable: str = ""  # An environment variable that holds more arguments.
    snippet: str = snippets.ANY
    grpc_snippet: str = ""
    is_proxy: bool = False
    is_app_server: bool = False  # If an entrypoint script starts it, it is the script's server.
    is_launcher: bool = False  # It starts the real server through a shell.
    ignores_sigterm_as_pid_1: bool = False
    preload_flag: str = ""  # Without this, it opens its port before it has loaded the app.

    @property
    def drain_helper(self) -> str:
        """The one line of its snippet that calls `lagproof.drain`, if it has one."""
        return self.snippet.rpartition("\n")[2] if self.snippet.startswith("from lagproof") else ""

    def arguments(self, words: Sequence[str], env: Mapping[str, str]) -> list[str]:
        """With `--flag=value` split in two. Of two that conflict, the later one wins."""
        given = (*env.get(self.arguments_variable, "").split(), *words[1:])
        return [part for word in given for part in word.split("=", 1)]

    def timeout(self, words: Sequence[str], env: Mapping[str, str]) -> Timeout | None:
        """None if there is no limit, or if it is set where it cannot be seen."""
        if not (setting := self.drain_timeout):
            return None
        arguments = self.arguments(words, env)
        given = [value for flag, value in pairwise(arguments) if flag == setting.flag]
        written = given[-1] if given else env.get(setting.variable)
        if written is not None:
            found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)s?", written)
            return setting._replace(seconds=float(found[1]), is_default=False) if found else None
        has_config_file = {"-c", "--config", UNKNOWN} & set(arguments)
        return None if setting.seconds is None or has_config_file else setting


_ASGI = Server(
    "", graceful_signals=("SIGTERM", "SIGINT"), snippet=snippets.ASGI, is_app_server=True
)
_GRANIAN = replace(
    _ASGI,
    programs="granian",
    drain_timeout=Timeout("--workers-kill-timeout", variable="GRANIAN_WORKERS_KILL_TIMEOUT"),
)
_GUNICORN = replace(
    _ASGI,
    programs="gunicorn",
    graceful_signals=("SIGTERM",),
    drain_timeout=Timeout("--graceful-timeout", 30),
    arguments_variable="GUNICORN_CMD_ARGS",
    preload_flag="--preload",
)
_UVICORN = Timeout("--timeout-graceful-shutdown", variable="UVICORN_TIMEOUT_GRACEFUL_SHUTDOWN")

# The first entry that matches a command line wins.
SERVERS = (
    replace(_ASGI, name="uvicorn", drain_timeout=_UVICORN),
    replace(_ASGI, name="hypercorn", drain_timeout=Timeout("--graceful-timeout", 3)),
    replace(_GRANIAN, name="granian-wsgi", only_with="--interface[ =]wsgi", snippet=snippets.WSGI),
    replace(_GRANIAN, name="granian"),
    replace(_GUNICORN, name="gunicorn-asgi", only_with="[uU]vicorn"),
    replace(_GUNICORN, name="gunicorn-aiohttp", only_with="aiohttp", snippet=snippets.AIOHTTP),
    replace(_GUNICORN, name="gunicorn", snippet=snippets.WSGI),
    Server("fastapi", snippet=snippets.ASGI),
    Server("aiohttp", r"aiohttp\.web|python", only_with="aiohttp", snippet=snippets.AIOHTTP),
    Server("http.server", ignores_sigterm_as_pid_1=True),
    Server("python", snippet=snippets.PYTHON, grpc_snippet=snippets.GRPC),
    *(Server(name, is_app_server=True) for name in ("daphne", "uwsgi", "puma")),
    Server("node", "node|nodejs", snippet=snippets.NODE),
    Server("npm", "npm|npx|pnpm|yarn", snippet=snippets.NODE, is_launcher=True),
    Server(
        "nginx",
        "nginx|openresty",
        images=("nginx", "nginxinc/nginx-unprivileged"),
        graceful_signals=("SIGQUIT",),
        snippet=snippets.NGINX,
        is_proxy=True,
    ),
    Server(
        "httpd",
        "(httpd|apache2?)(-foreground)?",
        # BusyBox has an `httpd` too. Apache needs one of these to stay in the foreground.
        only_with=r"^(?!httpd )|FOREGROUND|NO_DETACH|-X",
        images=("httpd",),
        graceful_signals=("SIGWINCH",),
    ),
    Server("php-fpm", graceful_signals=("SIGQUIT",)),
    Server("haproxy", images=("haproxy",), graceful_signals=("SIGUSR1",), is_proxy=True),
    *(Server(n, is_proxy=True) for n in ("caddy", "envoy", "oauth2-proxy", "traefik", "varnish")),
)
UNKNOWN_SERVER = Server("")


def recognise(words: Sequence[str]) -> Server:
    """The server, chosen by its program: an argument such as `--node-name` must not count."""
    program, *arguments = words or [""]
    program = re.sub(r"[\d.]+$", "", program.rpartition("/")[2])  # As in python3.12.
    line = " ".join((program, *arguments))
    fitting = (s for s in SERVERS if re.fullmatch(s.programs or re.escape(s.name), program))
    return next((each for each in fitting if re.search(each.only_with, line)), UNKNOWN_SERVER)


def named(name: str) -> Server:
    return next((server for server in SERVERS if server.name == name), UNKNOWN_SERVER)


def of_image(repository: str) -> Server:
    return next((server for server in SERVERS if repository in server.images), UNKNOWN_SERVER)
