"""Reads the small files that the user names: lag profiles and pod templates."""

from lagproof.live.errors import Refused

_LIMIT_MIB = 4  # A profile that names a thousand failed nodes is well under this.


def read_small(name: str, remedy: str) -> bytes:
    """Never reads past the limit, so a device such as /dev/zero is refused like a huge file."""
    try:
        with open(name, "rb") as file:
            data = file.read((_LIMIT_MIB << 20) + 1)
    except OSError as error:
        raise Refused(f"{name}: cannot read it: {error.strerror}. {remedy}") from None
    if len(data) > _LIMIT_MIB << 20:
        raise Refused(f"{name}: it is larger than {_LIMIT_MIB} MiB. {remedy}")
    return data
