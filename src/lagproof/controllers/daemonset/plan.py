"""A DaemonSet's decisions: on which nodes to create and delete pods, and what its status is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from lagproof.controllers import placement
from lagproof.controllers.history import REVISION_LABEL, Revision, revision_of
from lagproof.controllers.pods import amount, is_available, pod_from_template
from lagproof.kube import DaemonSet, DaemonSetRollingUpdate, DaemonSetStatus, Json, Node, Pod

# The API server counts template changes in this annotation. Each pod is labelled with the count at
# which it was created.
_GENERATION = "deprecated.daemonset.template.generation"
_GENERATION_LABEL = "pod-template-generation"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


@dataclass
class Step:
    create: list[str] = field(default_factory=list)  # Names of nodes.
    delete: list[Pod] = field(default_factory=list)
    failed: list[Pod] = field(default_factory=list)  # To be deleted once their back-off allows.


@dataclass
class _NodePods:
    """A node, and the DaemonSet's pods that are bound to it or pinned to it by affinity."""

    name: str
    may_start: bool
    may_stay: bool
    pods: list[Pod] = field(default_factory=list)  # The one to keep comes first.

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.metadata.terminating]


class Planner:
    """Compares where a DaemonSet's pods are with where they should be.

    `update` is the label of the newest revision.
    """

    def __init__(
        self,
        daemon_set: DaemonSet,
        nodes: Iterable[Node],
        pods: Iterable[Pod],
        update: str,
        now: datetime,
    ) -> None:
        self._daemon_set, self._update, self._now = daemon_set, update, now
        spec = Pod.from_dict({"spec": _with_tolerations(daemon_set.spec.template["spec"])}).spec
        by_name = {
            each.metadata.name: _NodePods(
                each.metadata.name, placement.may_start(spec, each), placement.may_stay(spec, each)
            )
            for each in nodes
        }
        self._on_missing_nodes: list[Pod] = []
        for pod in sorted(pods, key=_keep_first_order):
            if pod.terminal and pod.metadata.terminating:
                continue  # Its containers have ended, so its node is free.
            if node := by_name.get(name := node_of(pod)):
                node.pods.append(pod)
            elif name and not (pod.spec.node_name or pod.metadata.terminating):
                # A pod that is bound to a missing node is left to the pod garbage collector.
                self._on_missing_nodes.append(pod)
        self._nodes = [by_name[name] for name in sorted(by_name)]
        self._desired = sum(node.may_start for node in self._nodes)

        strategy = daemon_set.spec.update_strategy
        self._rolling_update = strategy.type == "RollingUpdate"
        limits = strategy.rolling_update or DaemonSetRollingUpdate()
        # With no nodes a percentage resolves to 0, but the strategy is still a surge.
        self._surges = self._rolling_update and amount(limits.max_surge, 1, round_up=True) > 0
        self._max_surge = amount(limits.max_surge, self._desired, round_up=True)
        self._max_unavailable = amount(limits.max_unavailable, self._desired, round_up=True)

    def next_step(self) -> Step:
        """First give each node the right number of pods. Only then continue a rolling update."""
        step = Step(delete=list(self._on_missing_nodes))
        for node in self._nodes:
            self._fix_pod_count(node, step)
        if self._rolling_update and not (step.create or step.delete):
            (self._surge if self._max_surge else self._replace)(step)
            step.failed = [pod for pod in step.failed if pod not in step.delete]
        return step

    def status(self) -> DaemonSetStatus:
        placed = [node.pods[0] for node in self._nodes if node.may_start and node.pods]
        available = sum(map(self._is_available, placed))
        return DaemonSetStatus(
            observed_generation=self._daemon_set.metadata.generation,
            desired_number_scheduled=self._desired,
            current_number_scheduled=len(placed),
            updated_number_scheduled=sum(map(self._is_updated, placed)),
            number_misscheduled=sum(bool(node.pods) for node in self._nodes) - len(placed),
            number_ready=sum(pod.ready for pod in placed),
            number_available=available,
            number_unavailable=self._desired - available,
            collision_count=self._daemon_set.status.collision_count,
            conditions=self._daemon_set.status.conditions,
        )

    def _fix_pod_count(self, node: _NodePods, step: Step) -> None:
        if not node.may_stay:
            step.delete += node.live
            return
        running = [pod for pod in node.live if not pod.terminal]
        step.failed += [pod for pod in node.live if pod.status.phase == "Failed"]
        step.delete += [pod for pod in node.live if pod.status.phase == "Succeeded"]
        # Only with maxSurge may a new pod start while the node's old pod is still terminating.
        if node.may_start and not (running if self._surges else node.pods):
            # Wait until a failed pod is deleted, or its back-off would have no effect.
            if not any(pod.status.phase == "Failed" for pod in node.live):
                step.create.append(node.name)
        elif not self._surges:
            step.delete += running[1:]
        else:
            new, old = self._by_revision(running)
            step.delete += new[1:] + old[1:]
            if new and old and (self._is_available(new[0]) or not old[0].ready):
                step.delete.append(old[0])

    def _replace(self, step: Step) -> None:
        unavailable = 0
        candidates: list[Pod] = []
        for node in self._nodes:
            if len(node.live) != 1:
                if node.may_start or node.pods:
                    unavailable += 1
                continue
            [pod] = node.live
            available = self._is_available(pod)
            unavailable += not available
            if not self._is_updated(pod):
                (candidates if available else step.delete).append(pod)
        step.delete += candidates[: max(0, self._max_unavailable - unavailable)]

    def _surge(self, step: Step) -> None:
        surging, available = 0, 0
        candidates: list[str] = []
        unwanted: list[Pod] = []
        for node in self._nodes:
            new, old = self._by_revision(node.live)
            available += any(map(self._is_available, (old or new)[:1]))
            if old and len(node.live) > 1:
                surging += 1
            elif old and node.may_start:
                (candidates if self._is_available(old[0]) else step.create).append(node.name)
            elif old and self._is_available(old[0]):
                unwanted += old  # No new pod may start on this node.
        step.create += candidates[: max(0, self._max_surge - surging)]
        step.delete += unwanted[: max(0, available - self._desired)]

    def _by_revision(self, pods: Sequence[Pod]) -> tuple[list[Pod], list[Pod]]:
        new = [pod for pod in pods if self._is_updated(pod)]
        return new, [pod for pod in pods if not self._is_updated(pod)]

    def _is_updated(self, pod: Pod) -> bool:
        generation = self._daemon_set.metadata.annotations.get(_GENERATION)
        if generation and pod.metadata.labels.get(_GENERATION_LABEL) == generation:
            return True
        return revision_of(pod) == self._update

    def _is_available(self, pod: Pod) -> bool:
        return is_available(pod, self._daemon_set.spec.min_ready_seconds, self._now)


def unsupported(daemon_set: DaemonSet) -> list[str]:
    """Toleration operators that only a newer API has. Here they tolerate nothing."""
    tolerations = Pod.from_dict(daemon_set.spec.template).spec.tolerations
    return [
        f"spec.template.spec.tolerations[{index}].operator"
        for index, each in enumerate(tolerations)
        if each.operator not in ("", "Equal", "Exists")
    ]


def node_of(pod: Pod) -> str:
    """The node that a pod is bound or pinned to. Empty if there is none."""
    if pod.spec.node_name:
        return pod.spec.node_name
    required = placement.required_affinity(pod.spec)
    for term in required.node_selector_terms if required else []:
        for each in term.match_fields:
            if (each.key, each.operator, len(each.values)) == ("metadata.name", "In", 1):
                return each.values[0]
    return ""


def new_pod(daemon_set: DaemonSet, node: str, revision: Revision) -> Pod:
    """The pod is pinned by node affinity, not bound, so the scheduler still checks that it fits."""
    spec = _with_tolerations(revision.template["spec"])
    affinity = spec.get("affinity") or {}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pinned = {**(affinity.get("nodeAffinity") or {}), _REQUIRED: {"nodeSelectorTerms": [term]}}
    spec["affinity"] = {**affinity, "nodeAffinity": pinned}
    pod = pod_from_template(daemon_set, {**revision.template, "spec": spec})
    pod.metadata.labels[REVISION_LABEL] = revision.label
    if generation := daemon_set.metadata.annotations.get(_GENERATION):
        pod.metadata.labels[_GENERATION_LABEL] = generation
    return pod


def _with_tolerations(spec: Json) -> Json:
    """A pod spec with the tolerations that keep a daemon pod on an unhealthy or cordoned node."""
    network = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") else {}
    tolerations = list(spec.get("tolerations") or [])
    for name, effect in (_TOLERATED | network).items():
        added = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        # Replace a toleration of the same taint, which may have tolerationSeconds.
        tolerations = [added if added.items() <= each.items() else each for each in tolerations]
        if added not in tolerations:
            tolerations.append(added)
    return {**spec, "tolerations": tolerations}


def _keep_first_order(pod: Pod) -> tuple[bool, float, str]:
    created = pod.metadata.creation_timestamp
    return not pod.spec.node_name, created.timestamp() if created else 0, pod.metadata.name
