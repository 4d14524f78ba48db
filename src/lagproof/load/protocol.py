"""What a rehearsal and its load process say to each other, as one JSON object a line."""

import re
from urllib.parse import quote

import msgspec

from lagproof.recording.facts import (
    AcceptedUntil,
    ClientKind,
    ClosedUnannounced,
    CommandRan,
    InconclusiveReason,
    Request,
    ServedFrom,
    StreamEnded,
)

TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")  # What a method or header name may hold.
CLIENTS: tuple[ClientKind, ...] = ("fresh", "keepalive")  # Unless the user chooses.
HTTP_CLIENTS = frozenset({"fresh", "keepalive", "blind"})
STREAMS = 20


class Method(msgspec.Struct, frozen=True):
    """How to call a gRPC method."""

    message: bytes
    streams: bool  # Whether the server's side does.
    ends: bool = True  # Whether the client's side ends after its message.


class Target(msgspec.Struct, frozen=True):
    method: str
    path: str
    headers: list[tuple[str, str]] = []
    body: bytes = b""
    clients: list[ClientKind] = []  # Which of them send it, if not all.
    grpc: Method | None = None  # Without it, a gRPC client asks the server's reflection.

    def __str__(self) -> str:
        """Without the query, which may hold a key."""
        return f"{self.method} {self.path.partition('?')[0]}"

    @property
    def quoted_path(self) -> str:
        return quote(self.path, safe="!$%&'()*+,/:;=?@[]~")

    def encode(self, host: str, *, close: bool, accept: str = "*/*") -> bytes:
        defaults = {"Host": host, "User-Agent": "lagproof", "Accept": accept}
        if close:
            defaults["Connection"] = "close"
        if self.body or self.method in ("POST", "PUT", "PATCH"):
            defaults["Content-Length"] = str(len(self.body))
        given = {name.lower() for name, _ in self.headers}
        headers = [*(h for h in defaults.items() if h[0].lower() not in given), *self.headers]
        start = f"{self.method} {self.quoted_path} HTTP/1.1"
        lines = [start, *(f"{name}: {text}" for name, text in headers)]
        return "\r\n".join([*lines, "", ""]).encode() + self.body


class Backend(msgspec.Struct, frozen=True):
    pod: str
    host: str
    port: int
    view: str = ""  # Whose rules led to it.


class Message(msgspec.Struct, frozen=True, tag=True, tag_field="fact"):
    pass


class Configure(Message, frozen=True):
    epoch: float
    host: str  # For the Host header.
    rate: float
    clients: list[ClientKind]
    targets: list[Target]
    expected: list[int]  # Statuses of 400 and above that are no loss.
    streams: int = 0  # How many to hold open, for each lane that streams.
    upload_time: float = 0  # The seconds over which a body is spread.
    entrances: list[Backend] = []  # The Service's address on each node, if the kernel has rules.
    ingress: bool = False
    command: str | None = None  # Of an outside load tool.

    def lanes(self) -> list[tuple[int, ClientKind]]:
        """Each target with each client that sends it. They share the rate equally."""
        return [
            (number, kind)
            for number, target in enumerate(self.targets)
            for kind in target.clients or self.clients
        ]


class Route(Message, frozen=True):
    """From now on, this view leads to these pods. The load uses all views in turn."""

    backends: list[Backend]
    view: str = ""


class RegisterPodIP(Message, frozen=True):
    """This pod has this address, for good."""

    backend: Backend


class AwaitServing(Message, frozen=True):
    """Ask the routed pods directly, uncounted, until each answers. Answered by `Serving`."""

    timeout: float


class Send(Message, frozen=True):
    """Start the load, or change its time-out."""

    timeout: float


class Watch(Message, frozen=True):
    """This pod was deleted: find out for how long it takes new connections."""

    backend: Backend
    published: bool = False  # As in `RunStarted`.


class ProbeNewPod(Message, frozen=True):
    """This new pod is Ready: find out from when it serves, however late its route comes."""

    backend: Backend
    timeout: float


class SendBeforeSignal(Message, frozen=True):
    """Start requests on this pod, which is about to be signalled. Reply: `SentBeforeSignal`."""

    pod: str


class SentBeforeSignal(Message, frozen=True):
    pod: str


class Align(Message, frozen=True):
    """A stop signal was sent at this time: shift the schedule to put a turn just before it."""

    at: float


class Gone(Message, frozen=True):
    """This pod's address was removed, so waiting for it is pointless."""

    pod: str


class Finish(Message, frozen=True):
    """Use up the connections to pods that are gone, then stop. Answered by `Finished`."""


class Serving(Message, frozen=True):
    slowest: float
    silent: dict[str, str]  # Pods that never answered, with what happened last.


class Finished(Message, frozen=True):
    pass


Command = (
    Configure
    | Route
    | RegisterPodIP
    | AwaitServing
    | Send
    | Watch
    | ProbeNewPod
    | SendBeforeSignal
    | Align
    | Gone
    | Finish
)
Reply = (
    Request
    | StreamEnded
    | ClosedUnannounced
    | AcceptedUntil
    | ServedFrom
    | CommandRan
    | InconclusiveReason
    | SentBeforeSignal
    | Serving
    | Finished
)
