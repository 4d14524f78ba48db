"""The address to which `verify` sends its load, and what it sends."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from lagproof.diagnose.inconclusive import Inconclusive
from lagproof.load.protocol import Configure, Target
from lagproof.recording.facts import ClientKind
from lagproof.recording.masking import Masker

TIMEOUT_MARGIN = 5  # Seconds that a request may take beyond its normal duration.
FIRST_ANSWER = 15  # Seconds in which the address must have served once.


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str  # With the query; empty if the URL has neither.

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises `ValueError`, which never quotes the URL: it may hold a key."""
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise ValueError("its host or port is malformed.") from None
        is_http = parts.scheme in ("http", "https")
        if not is_http or not re.fullmatch(r"[\w.:-]+", host) or port == 0:
            raise ValueError("write it as http://HOST[:PORT][/PATH], or with https.")
        if parts.username is not None:
            raise ValueError("give credentials with --header 'Authorization: ...'.")
        path = f"{parts.path or '/'}?{parts.query}" if parts.query else parts.path
        if not path.isprintable():
            raise ValueError("its path has a control character.")
        port = port or _usual_port(parts.scheme)
        return cls(parts.scheme, host, port, "" if path == "/" else path)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _usual_port(self.scheme) else f"{host}:{self.port}"

    @property
    def is_local(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.rpartition(".")[2] == "localhost"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


def _usual_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80


@dataclass(frozen=True)
class Load:
    address: Address
    targets: Sequence[Target]
    clients: Sequence[ClientKind]
    rate: float
    expected: Sequence[int] = ()
    streams: int = 0
    authorities: str | None = None  # CA certificates in PEM, to trust instead of the system's.
    senders: int = 0  # How many pods send the load. With 0, this machine sends it.
    request_timeout: float | None = None  # If None, the first answers' latency decides.

    @property
    def first_answer_timeout(self) -> float:
        return max(FIRST_ANSWER, self.request_timeout or 0)

    @property
    def tls_name(self) -> str | None:
        """The name to expect in the certificate: the Host header's if given, or else the URL's."""
        if self.address.scheme != "https":
            return None
        named = (text for name, text in self.targets[0].headers if name.lower() == "host")
        found = re.fullmatch(r"([-\w]{1,63}(?:\.[-\w]{1,63})*)(:\d+)?", next(named, ""), re.ASCII)
        return found[1] if found else self.address.host

    @property
    def may_hold_secrets(self) -> bool:
        return any(each.headers or each.body or "?" in each.path for each in self.targets)

    @cached_property
    def mask(self) -> Masker:
        """Takes the value of every header and query parameter out of a text."""
        return Masker(value for target in self.targets for value in target.secrets)

    @property
    def request_lines(self) -> list[str]:
        """Each target's method and path, safe to show."""
        return [self.mask(str(target)) for target in self.targets]

    def configuration(self, epoch: float) -> Configure:
        return Configure(
            epoch,
            self.address.authority,
            self.rate,
            list(self.clients),
            list(self.targets),
            list(self.expected),
            self.streams,
        )

    def unserved(self, why: str, *, untrusted: bool = False) -> Inconclusive:
        """The error for an address that never served. `untrusted`: its certificate was rejected."""
        remedy = "Give a --url that this machine can reach, or send with --in-cluster 2."
        if untrusted:
            remedy = "Give --cacert FILE, or the certificate's name as --header 'Host: NAME'."
        elif self.senders:
            remedy = "Give a --url that pods can reach, and that network policies let them."
        reason = f"{self.address} never served ({why}), so nothing was restarted"
        return Inconclusive("never-served", reason, remedy)
