"""Changes that keep enough pods serving: the probe, the strategy, the replicas and the budget."""

import math
from typing import Any

from lagproof.diagnose.serving import keep_capacity
from lagproof.diagnose.waits import MARGIN
from lagproof.fix.changes import Change
from lagproof.fix.draft import Draft
from lagproof.load.protocol import HTTP_CLIENTS
from lagproof.manifest.relations import POD
from lagproof.recording.facts import DrainBlocked
from lagproof.report.mending import Step

_PROBE_PERIOD = 2  # The default of 10 s would slow every rollout down.


def mend_serving(draft: Draft) -> None:
    found, places = draft.findings, draft.run.workload.places
    if places.publishes_unready:  # Peers may rely on it.
        for cause in [each for each in ("stale-route", "not-ready") if each in found][:1]:
            draft.leave(cause)
    elif "not-ready" in found:
        _probe(draft)
    if "drain-blocked" in found:
        _budget(draft)
    capacity = keep_capacity(draft.run)
    if short := [cause for cause, finding in found.items() if capacity in finding.fix]:
        if not _keep_capacity(draft):
            draft.leave(short[0], f"{capacity} {_obstacle(draft)}".strip())
    elif "no-endpoints" in found:
        draft.leave("no-endpoints")


def _probe(draft: Draft) -> None:
    plan, present = draft.plan, draft.run.workload.readiness
    at = (*draft.path_of(plan.cast.main), "readinessProbe")
    port = plan.cast.port or plan.port.target_port or plan.port.port
    # Only a request that needs nothing but its path: a header or a query may hold a secret.
    paths = [
        target.quoted_path
        for target in draft.options.targets
        if target.method == "GET" and not (target.headers or "?" in target.path)
        if HTTP_CLIENTS & {*(target.clients or draft.options.clients)}
    ]
    if present not in (None, "tcpSocket"):
        text = f"What the {present} readiness probe asks must fail until the server can serve."
        draft.steps.append(Step("not-ready", "app", text))
    elif paths and not draft.options.expected:
        check: dict[str, Any] = {"path": paths[0], "port": port}
        story = f"Gave `{plan.cast.main}` a readiness probe that asks for the rehearsed path."
        story += " If the app has a health route, use that."
        if present:
            draft.change((*at, "httpGet"), check, story, replacing=present)
        else:
            draft.change(at, {"httpGet": check, "periodSeconds": _PROBE_PERIOD}, story)
        timeout = math.ceil(draft.run.normal_latency + MARGIN)
        if 2 * draft.run.normal_latency > draft.workload.count(*at, "timeoutSeconds", default=1):
            draft.change((*at, "timeoutSeconds"), timeout, f"Gave that probe {timeout} s.")
    elif present:
        draft.leave("not-ready")
    else:
        probe = {"tcpSocket": {"port": port}, "periodSeconds": _PROBE_PERIOD}
        draft.change(at, probe, f"Gave `{plan.cast.main}` a readiness probe of its port.")


def _obstacle(draft: Draft) -> str:
    """Why an old pod and a new one may be unable to run side by side, which no rehearsal shows."""
    workload = draft.workload
    if draft.run.setup.event == "drain" or workload.kind == "StatefulSet":
        if draft.options.replicas or draft.plan.selection.relations.autoscaler(workload):
            return "An autoscaler or --replicas sets the number."
        if workload.get("spec", "volumeClaimTemplates"):
            return "A new replica gets an empty volume: first make sure that the app replicates."
    if workload.kind == "DaemonSet":
        ports = (
            p for c in workload.entries(*POD, "containers") for p in workload.entries(*c, "ports")
        )
        if workload.get(*POD, "hostNetwork") or any(workload.get(*p, "hostPort") for p in ports):
            return "First give up the host's ports, which two pods of a node cannot share."
    elif any(workload.get(*v, "persistentVolumeClaim") for v in workload.entries(*POD, "volumes")):
        return "First make sure that two pods can share its PersistentVolumeClaim."
    return ""


def _keep_capacity(draft: Draft) -> bool:
    workload, made = draft.workload, len(draft.changes)
    if _obstacle(draft):
        return False
    if draft.run.setup.event == "drain" or workload.kind == "StatefulSet":
        if draft.plan.size.declared == 1:  # Beyond two, the number is a matter of cost.
            draft.change(("spec", "replicas"), 2, "Raised replicas from 1 to 2.")
        return len(draft.changes) > made
    at = ("spec", "strategy" if workload.kind == "Deployment" else "updateStrategy")
    if draft.run.workload.recreates:
        story = "Changed Recreate to RollingUpdate: old and new pods now run side by side."
        draft.change((*at, "type"), "RollingUpdate", story)
    elif workload.get(*at, "type") == "OnDelete":
        return False
    surge, unavailable = ((*at, "rollingUpdate", key) for key in ("maxSurge", "maxUnavailable"))
    default_surge = "25%" if workload.kind == "Deployment" else 0
    if not workload.share(*surge, of=100, default=default_surge, round_up=True):
        draft.change(surge, 1, "Set maxSurge to 1.")
    draft.change(unavailable, 0, "Set maxUnavailable to 0.")
    return len(draft.changes) > made


def _budget(draft: Draft) -> None:
    blocked = draft.run.first(DrainBlocked)
    if (
        not blocked
        or blocked.budgets[1:]
        or (draft.plan.size.declared == 1 and not _keep_capacity(draft))
    ):
        draft.leave("drain-blocked")
    else:
        budget = next(b for b in draft.plan.selection.budgets if b.name == blocked.budgets[0])
        story = f"Let budget `{budget.name}` allow one eviction at a time."
        old = "minAvailable" if "minAvailable" in budget.block("spec") else None
        draft.changes.append(Change(budget, ("spec", "maxUnavailable"), 1, story, old))
