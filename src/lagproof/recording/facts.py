"""What the parts of a rehearsal observe. Conclusions are drawn elsewhere, from these alone.

Stored recordings must open in every later release: add facts, and fields with defaults, but never
rename one or change its meaning.
"""

from typing import Literal

import msgspec

from lagproof.recording.codes import InconclusiveCode

ClientKind = Literal["fresh", "keepalive", "blind", "websocket", "sse", "grpc"]
# "cut" is never recorded: a diagnosis gives it to the request whose stream was cut.
Outcome = Literal["ok", "status", "refused", "timeout", "closed", "reset", "malformed", "cut"]

EventKind = Literal["rollout", "drain"]

# A view is one party's idea of where the pods are. A proxy's is named after its node.
INGRESS = "ingress"


class SourceLocation(msgspec.Struct, frozen=True):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class SourceLocations(msgspec.Struct, frozen=True):
    """Where each setting stands in the manifest, or else the block that should hold it."""

    command: SourceLocation
    pre_stop: SourceLocation
    grace: SourceLocation
    readiness: SourceLocation
    strategy: SourceLocation
    container: SourceLocation
    publishes_unready: SourceLocation | None = None  # Only if the Service does.


class OtherContainer(msgspec.Struct, frozen=True):
    """One that runs beside the server."""

    name: str
    place: SourceLocation
    pre_stop: str | None
    native: bool  # A sidecar among the init containers, which is stopped last.


class Workload(msgspec.Struct, frozen=True):
    kind: str
    name: str
    replicas: int
    recreates: bool
    grace: int
    program: str  # The command's first word only: arguments may hold secrets.
    pre_stop: str | None  # The hook's action: sleep, exec, httpGet or tcpSocket.
    readiness: str | None  # The probe's action.
    places: SourceLocations
    sleep: int | None = None  # The seconds of a preStop sleep action.
    others: tuple[OtherContainer, ...] = ()
    front: str = ""  # The other container that holds the Service's port, if the server does not.


class Live(msgspec.Struct, frozen=True):
    """The real cluster that a run watched. There, no request's pod is known."""

    context: str
    namespace: str
    url: str  # Scheme, host and port.
    senders: int  # How many pods sent the load; 0 if lagproof's own machine did.


class Event(msgspec.Struct, frozen=True, tag=True, tag_field="fact", omit_defaults=True):
    at: float  # Seconds on the run's monotonic clock.


class PodEvent(Event, frozen=True):
    pod: str  # The UID.


class ContainerEvent(PodEvent, frozen=True, kw_only=True):
    container: str = ""  # Empty for the main one, which is the server.


class RunStarted(Event, frozen=True):
    workload: Workload
    lag: float
    min_sync_period: float
    rate: float
    clients: list[ClientKind]
    requests: list[str]  # Method and path, without the query.
    sandbox: str
    sandbox_reason: str
    notes: list[str]
    not_modelled: list[str]
    event: EventKind = "rollout"
    nodes: int = 1
    ingress_lag: float | None = None  # If the load went through an ingress.
    # The pods were behind an engine's forwarder, which accepts every connection and then closes it.
    published: bool = False
    live: Live | None = None  # With it, the lags and the sandbox mean nothing.


class GettingImage(Event, frozen=True):
    """Comes before `RunStarted`."""

    source: str  # What is pulled, or the Dockerfile.
    building: bool = False


class BaselineStarted(Event, frozen=True):
    pass


class RolloutStarted(Event, frozen=True):
    """The restart, or the drain."""


class DrainBlocked(Event, frozen=True):
    """An eviction was refused although every pod was healthy, so waiting cannot help."""

    budgets: list[str]
    place: SourceLocation  # Of the first one's limit.


class RunFinished(Event, frozen=True):
    """The rollout is over and every request has ended. Without it, nothing passes."""


class InconclusiveReason(Event, frozen=True, tag="Doubt"):
    """Why this run can neither pass nor fail."""

    code: InconclusiveCode = "unspecified"
    reason: str = ""
    remedy: str = ""
    pod: str | None = None  # Whose output may tell more.


class CommandRan(Event, frozen=True):
    """The user's own load tool."""

    output: str
    code: int | None  # None if it lasted until it was told to stop.


class Stalled(Event, frozen=True):
    """lagproof's own loop was kept waiting, so the cluster's timing slipped."""

    seconds: float


class PodAdded(PodEvent, frozen=True):
    name: str
    node: str = ""


class ContainerStarted(ContainerEvent, frozen=True):
    pass


class StartFailed(ContainerEvent, frozen=True):
    detail: str


class Probed(ContainerEvent, frozen=True):
    """A probe's answer differs from its last one."""

    probe: Literal["startup", "readiness", "liveness"]
    passed: bool
    detail: str = ""


class Unhealthy(ContainerEvent, frozen=True):
    """The node decided to stop and restart the container."""

    check: Literal["postStart", "startup", "liveness"]
    detail: str


class ReadinessChanged(PodEvent, frozen=True):
    ready: bool


class PodDeleted(PodEvent, frozen=True):
    grace: int


class HookRan(ContainerEvent, frozen=True):
    """`at` is when the hook ended, or when the node stopped waiting for it."""

    hook: Literal["postStart", "preStop"]
    began: float
    result: Literal["ok", "failed", "overran", "skipped"]
    detail: str = ""


class SignalSent(ContainerEvent, frozen=True):
    signal: str
    handled: bool | None = None  # Whether the process had a handler, where that can be seen.


class Killed(ContainerEvent, frozen=True):
    """The node sent SIGKILL because the time was up."""


class ContainerExited(ContainerEvent, frozen=True):
    code: int
    finished: bool = False  # An init container has done its job.


class ExitSeen(ContainerEvent, frozen=True):
    """A real cluster's API told of an exit, which was a little earlier."""

    code: int
    reason: str = ""


class Warned(PodEvent, frozen=True):
    """A real cluster's Warning event. Its message is left out: it may quote a command."""

    reason: str


class Delayed(ContainerEvent, frozen=True):
    """A container engine took this much longer than a node does."""

    step: Literal["start", "stop"]
    seconds: float


class AddressRemoved(PodEvent, frozen=True):
    pass


class PodOutput(ContainerEvent, frozen=True):
    text: str  # The last lines, with secrets masked.


class EndpointsChanged(Event, frozen=True):
    """The Service's ready pods as the API has them, before any lag."""

    ready: list[str]


class RulesSynced(Event, frozen=True):
    pods: list[str]  # Where new connections go from now on.
    view: str = ""


class AcceptedUntil(PodEvent, frozen=True):
    """`at` is when the last empty connection that a deleted pod took up was opened."""

    turned_away: float | None = None  # When the first one after it was opened.


class ServedFrom(PodEvent, frozen=True):
    """A new pod was asked directly from the moment it was Ready. `at` is when failures ended."""

    first_tried: float


class StreamEnded(PodEvent, frozen=True):
    """A held stream ended, other than by the load's own choice."""

    client: ClientKind
    connection: int  # That of the request which opened it.
    opened: float
    ending: str  # Such as "close code 1012".
    orderly: bool


class ClosedUnannounced(PodEvent, frozen=True):
    """A pool found a connection closed that had carried no `Connection: close` or GOAWAY."""

    client: ClientKind


class Request(Event, frozen=True):
    """`at` is when the client began it."""

    ended: float
    late: float  # How far behind its schedule it began.
    client: ClientKind
    target: int  # Index into `RunStarted.requests`.
    outcome: Outcome
    pod: str | None = None  # None: the rules had no pod to offer, or the run was live.
    connection: int | None = None  # None: it never connected.
    reused: bool = False
    status: int | None = None
    unread: bool = False  # The server's kernel showed that it closed without reading the request.
    kept: bool = False  # The answer left the connection open, and it went back to the pool.
    unframed: int | None = None  # The size of a body that only the close ended.
    detail: str = ""  # The outcome in the protocol's own words, such as "gRPC UNAVAILABLE".
    held: bool = False  # It opens a stream that is to stay open, and is not on the schedule.
    view: str = ""  # The one that chose its pod.
    # The status with which an ingress answered a failure. The other fields tell of the pod's side.
    gateway_status: int | None = None

    @property
    def lost(self) -> bool:
        return self.outcome != "ok"


Fact = (
    RunStarted
    | GettingImage
    | BaselineStarted
    | RolloutStarted
    | DrainBlocked
    | RunFinished
    | InconclusiveReason
    | CommandRan
    | Stalled
    | PodAdded
    | ContainerStarted
    | StartFailed
    | Probed
    | Unhealthy
    | ReadinessChanged
    | PodDeleted
    | HookRan
    | SignalSent
    | Killed
    | ContainerExited
    | ExitSeen
    | Warned
    | Delayed
    | AddressRemoved
    | PodOutput
    | EndpointsChanged
    | RulesSynced
    | AcceptedUntil
    | ServedFrom
    | StreamEnded
    | ClosedUnannounced
    | Request
)
