"""What a cause's module is given: the files, a rehearsal's recording, or a real rollout's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from lagproof.diagnose.advisor import Advisor
from lagproof.diagnose.attribution import CauseName
from lagproof.diagnose.attribution.by_timing import TimingAttribution
from lagproof.diagnose.run import Run
from lagproof.manifest import Document
from lagproof.manifest.relations import Relations
from lagproof.recording.facts import Request
from lagproof.workload.model import Container, Workload
from lagproof.workload.roles import ContainerRoles, all_roles

Lost = Sequence[Request]
_ASSUMED_LONGEST_REQUEST = 5  # Seconds, if the server has no known drain time-out.
_LEAST_ASSUMED_LAG = 2  # Seconds. Remedies allow for this even if a real cluster was quicker.


@dataclass(frozen=True)
class RunEvidence:
    run: Run
    losses: Mapping[CauseName, Lost]
    tolerated_lag: float | None  # Seconds for which every deleted pod served new connections.

    @cached_property
    def advisor(self) -> Advisor:
        run = self.run
        lag = _LEAST_ASSUMED_LAG if run.setup.live else run.worst_lag
        return Advisor(run.workload, lag, run.longest_request, run.setup.event)


@dataclass(frozen=True)
class ClusterEvidence(RunEvidence):
    timing: TimingAttribution


@dataclass(frozen=True)
class FileEvidence:
    workload: Workload
    relations: Relations
    worst_lag: float
    gets_requests: bool

    @cached_property
    def roles(self) -> list[ContainerRoles]:
        return all_roles(self.workload) if self.gets_requests else []

    def serves(self, container: Container) -> bool:
        """Whether requests pass through the container."""
        return any(container in (each.server, each.port_holder) for each in self.roles)

    def holds_port(self, container: Container) -> bool:
        return any(container is each.port_holder for each in self.roles)

    def servers_behind(self, proxy: Container) -> list[Container]:
        """The servers that get requests only through this proxy container."""
        behind = (each.server for each in self.roles if each.port_holder is proxy)
        return [server for server in behind if not self.holds_port(server)]

    def running(self, service_or_budget: Document) -> list[Document]:
        """The workloads that a Service or PodDisruptionBudget selects, unless scaled to zero."""
        selected = self.relations.selected_by(service_or_budget)
        return [each for each in selected if self.relations.replicas(each)[0]]

    def lacks_delay(self, container: Container) -> bool:
        hook = container.hook
        return self.serves(container) and not hook.opaque and hook.delays < self.worst_lag

    def advisor(self, container: Container) -> Advisor:
        summary = container.summary()
        return Advisor(summary, self.worst_lag, summary.drain_timeout or _ASSUMED_LONGEST_REQUEST)
