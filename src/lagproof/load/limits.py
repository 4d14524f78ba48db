"""Raises this process's limit on open files."""

import resource
from contextlib import suppress


def allow_many_sockets() -> None:
    """The usual 1,024 is too few for many streams or logs, or for requests to a hung pod."""
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 10240, most))
