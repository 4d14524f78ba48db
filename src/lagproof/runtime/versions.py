"""Resource versions, which are ordered within one resource of one cluster."""

_LONGEST = 640  # Digits. Python may refuse to convert more; etcd's versions have up to 19.


class MalformedVersion(ValueError):
    """A resource version is not a number, so it cannot be compared with others."""


class VersionRewound(Exception):
    """The server's resource version went down, as it does after a restore of etcd."""

    def __init__(self, seen: int, now: int) -> None:
        super().__init__(f"the resource version went back from {seen} to {now}")


def version_number(version: str) -> int:
    # "0" is a request for any version, never the version of anything.
    if version.isascii() and version.isdigit() and version[0] != "0" and len(version) <= _LONGEST:
        return int(version)
    raise MalformedVersion(
        f"resource version {version[:40]!r} cannot be compared: only a kind whose versions are "
        "positive numbers can be cached, so read this one with the client"
    )
