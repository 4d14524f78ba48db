"""A StatefulSet's decisions: which pods to create and delete next, and what its status is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from lagproof.controllers.history import REVISION_LABEL, Revision, revision_of
from lagproof.controllers.pods import amount, is_available, pod_from_template
from lagproof.kube import Json, Pod, StatefulSet, StatefulSetSpec, StatefulSetStatus

NAME_LABEL = "statefulset.kubernetes.io/pod-name"
INDEX_LABEL = "apps.kubernetes.io/pod-index"

_MAX_CREATES = 500  # In one reconcile, so that a change of `replicas` is noticed soon.
_ORDINAL = re.compile(r"0|[1-9][0-9]{0,9}")


@dataclass
class Step:
    """The ordinals that one reconcile acts on, in this order."""

    finished: list[int] = field(default_factory=list)  # Deleted, to free their names.
    keep: list[int] = field(default_factory=list)  # Their labels and PVCs are corrected.
    create: list[int] = field(default_factory=list)
    # Beyond `replicas`. Their PVCs may be deleted too.
    condemned: list[int] = field(default_factory=list)
    delete: list[int] = field(default_factory=list)


def unsupported(spec: StatefulSetSpec) -> list[str]:
    """An update strategy that only a newer API has. Here it replaces no pod, like `OnDelete`."""
    known = spec.update_strategy.type in ("RollingUpdate", "OnDelete")
    return [] if known else ["spec.updateStrategy.type"]


def ordinal_in(name: str, prefix: str) -> int | None:
    """The number in `prefix-number`, if the name has that form."""
    before, _, number = name.rpartition("-")
    return int(number) if before == prefix and _ORDINAL.fullmatch(number) else None


def wanted(spec: StatefulSetSpec) -> range:
    return range(spec.ordinals.start, spec.ordinals.start + spec.replicas)


def next_step(spec: StatefulSetSpec, pods: Mapping[int, Pod], update: str, now: datetime) -> Step:
    """`update` is the label of the newest revision."""
    ordered = spec.pod_management_policy != "Parallel"
    ordinals = wanted(spec)
    healthy = {
        ordinal
        for ordinal, pod in pods.items()
        if _is_available(pod, spec, now) and not pod.metadata.terminating
    }
    step = Step()
    for ordinal in ordinals:
        pod = pods.get(ordinal)
        if pod is None:
            step.create.append(ordinal)
        elif not pod.metadata.terminating:
            (step.finished if pod.terminal else step.keep).append(ordinal)
        if (ordered and ordinal not in healthy) or len(step.create) == _MAX_CREATES:
            return step

    step.condemned = sorted((each for each in pods if each not in ordinals), reverse=True)
    if ordered and step.condemned:
        highest = step.condemned[0]
        # As in Kubernetes, an unhealthy pod is deleted only if no condemned pod below it is
        # unhealthy.
        in_turn = highest in healthy or healthy.issuperset(step.condemned[1:])
        if in_turn and not pods[highest].metadata.terminating:
            step.delete.append(highest)
        return step
    step.delete += [each for each in step.condemned if not pods[each].metadata.terminating]

    if spec.update_strategy.type == "RollingUpdate":
        outdated = {each for each in step.keep if revision_of(pods[each]) != update}
        step.delete += _to_replace(spec, outdated, healthy)
    return step


def _to_replace(spec: StatefulSetSpec, outdated: set[int], healthy: set[int]) -> list[int]:
    descending = wanted(spec)[spec.partition :][::-1]
    rolling = spec.update_strategy.rolling_update
    limit = rolling.max_unavailable if rolling else None
    if limit is None:
        # A pod waits only for higher ordinals, so with `Parallel` several can be unavailable.
        first = next((each for each in descending if each in outdated or each not in healthy), None)
        return [first] if first in outdated else []
    max_unavailable = max(amount(limit, spec.replicas, round_up=False), 1)
    room = max_unavailable - sum(each not in healthy for each in wanted(spec))
    due = [each for each in descending if each in outdated]
    down = [each for each in due if each not in healthy]  # Replacing these costs no availability.
    return down + [each for each in due if each in healthy][: max(room, 0)]


def stays_at_current_revision(
    spec: StatefulSetSpec, ordinal: int, pods: Mapping[int, Pod], current: str
) -> bool:
    """Whether a missing pod is recreated at the current revision, rather than the newest."""
    strategy, position = spec.update_strategy, ordinal - spec.ordinals.start
    if strategy.type == "RollingUpdate" and strategy.rolling_update is None:
        # With no partition, the pods that the update has not reached yet keep the current revision.
        return position < _count_at(current, pods)
    return position < spec.partition


def identity(stateful_set: StatefulSet, ordinal: int) -> dict[str, str]:
    return {NAME_LABEL: f"{stateful_set.metadata.name}-{ordinal}", INDEX_LABEL: str(ordinal)}


def pvc_name(stateful_set: StatefulSet, template: Json, ordinal: int) -> str:
    return f"{template['metadata']['name']}-{stateful_set.metadata.name}-{ordinal}"


def new_pod(stateful_set: StatefulSet, ordinal: int, revision: Revision) -> Pod:
    pod = pod_from_template(stateful_set, revision.template)
    pod.metadata.labels |= {**identity(stateful_set, ordinal), REVISION_LABEL: revision.label}
    pod.metadata.name = pod.spec.hostname = pod.metadata.labels[NAME_LABEL]
    pod.spec.subdomain = stateful_set.spec.service_name
    if not stateful_set.spec.volume_claim_templates:
        return pod
    document = pod.to_dict()
    spec = document["spec"]
    pvcs = {
        each["metadata"]["name"]: {"claimName": pvc_name(stateful_set, each, ordinal)}
        for each in stateful_set.spec.volume_claim_templates
    }
    spec["volumes"] = [
        *({"name": name, "persistentVolumeClaim": source} for name, source in pvcs.items()),
        *(each for each in spec.get("volumes") or [] if each["name"] not in pvcs),
    ]
    return Pod.from_dict(document)


def status_of(
    stateful_set: StatefulSet, pods: Mapping[int, Pod], current: str, update: str, now: datetime
) -> StatefulSetStatus:
    spec = stateful_set.spec
    ready, updated = sum(map(_is_ready, pods.values())), _count_at(update, pods)
    rolling = spec.update_strategy.type == "RollingUpdate"
    if rolling and len(pods) == ready == updated == spec.replicas:
        current = update
    return StatefulSetStatus(
        observed_generation=stateful_set.metadata.generation,
        replicas=len(pods),
        ready_replicas=ready,
        available_replicas=sum(_is_available(pod, spec, now) for pod in pods.values()),
        current_replicas=_count_at(current, pods),
        updated_replicas=updated,
        current_revision=current,
        update_revision=update,
        collision_count=stateful_set.status.collision_count or 0,
        conditions=stateful_set.status.conditions,
    )


def _count_at(label: str, pods: Mapping[int, Pod]) -> int:
    return sum(revision_of(pod) == label and not pod.metadata.terminating for pod in pods.values())


def _is_ready(pod: Pod) -> bool:
    return pod.ready and pod.status.phase == "Running"


def _is_available(pod: Pod, spec: StatefulSetSpec, now: datetime) -> bool:
    return _is_ready(pod) and is_available(pod, spec.min_ready_seconds, now)
