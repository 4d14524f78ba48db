"""A PodDisruptionBudget keeps a node's drain from ever ending."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lagproof.diagnose import remedies as r
from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import FileEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.manifest import Document
from lagproof.recording import facts as f
from lagproof.workload.model import locate


def _finding(at: f.SourceLocation, budgets: Sequence[str], replicas: int) -> Finding:
    names = " and ".join(f"`{name}`" for name in budgets)
    remedies: list[r.Remedy]
    if len(budgets) > 1:
        problem = f"s {names} select the same pods, and Kubernetes evicts no such pod"
        remedies = [r.ManifestChange("Keep one PodDisruptionBudget for these pods.", "selector")]
    else:
        pods = "the only pod is" if replicas == 1 else f"all {replicas} pods are"
        problem = f" {names} allows no eviction even while {pods} healthy"
        text = "Give the PodDisruptionBudget `maxUnavailable: 1` in place of its limit."
        remedies = [r.DisruptionBudget(text, budgets[0])]
        if replicas == 1:
            remedies.insert(0, r.KeepCapacity("Run two or more replicas.", "replicas"))
    return Finding(at, f"PodDisruptionBudget{problem}, so a drain cannot end.", remedies, "error")


def _from_run(evidence: RunEvidence, _lost: Lost) -> Finding | None:
    if blocked := evidence.run.first(f.DrainBlocked):
        return _finding(blocked.location, blocked.budgets, evidence.run.workload.replicas)
    return None


def _from_files(files: FileEvidence) -> Iterator[Finding]:
    document, relations = files.workload.document, files.relations
    # A drain leaves a DaemonSet's pods alone.
    if document.kind == "DaemonSet" or not relations.replicas(document)[0]:
        return
    budgets = relations.budgets(document)
    for one, other in pairwise(budgets):
        if one.namespace == other.namespace or document.namespace:
            at = locate(other, "spec", "selector")
            yield replace(_finding(at, [one.name, other.name], 0), about=other)
            return
    for budget in budgets:
        yield from _allows_no_eviction(files, budget)


def _allows_no_eviction(files: FileEvidence, budget: Document) -> Iterator[Finding]:
    members = files.running(budget)
    field = "minAvailable" if budget.get("spec", "maxUnavailable") is None else "maxUnavailable"
    if members[0] is not files.workload.document or budget.get("spec", field) is None:
        return  # It is reported once, with its first workload.
    if any(member.kind == "DaemonSet" for member in members):
        return  # The number of pods depends on the cluster.

    def allows(pods: int) -> bool:
        limit = budget.pod_count("spec", field, of=pods, default=0, round_up=True)
        return limit > 0 if field == "maxUnavailable" else pods > limit

    fewest, most = map(sum, zip(*map(files.relations.replicas, members), strict=True))
    if not allows(fewest):
        finding = replace(
            _finding(locate(budget, "spec", field), [budget.name], fewest), about=budget
        )
        until = f"{finding.message} That lasts until the autoscaler adds pods."
        yield replace(finding, severity="warning", message=until) if allows(most) else finding


_SUMMARY = "A PodDisruptionBudget allows no eviction."
CAUSE = Cause("drain-blocked", _SUMMARY, 120, _from_run, None, _from_files, shows_without_loss=True)
