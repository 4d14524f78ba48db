"""The causes that lie in whether the other pods can serve."""

import itertools

from lagproof.diagnose.evidence import Advice, Evidence, Lost, unready_published
from lagproof.diagnose.run import Run
from lagproof.recording import facts as f

_ONE_GAP = 1.1  # Losses that are further apart belong to separate outages, even at --rate 1.


def keep_capacity(run: Run) -> str:
    """How to have enough pods at every moment."""
    if run.setup.event == "drain":
        if run.workload.replicas == 1:
            return "Run two or more replicas: an evicted pod is replaced only afterwards."
        return (
            "Add replicas, and have a PodDisruptionBudget with `maxUnavailable: 1`, so that a "
            "drain takes one pod at a time."
        )
    return {
        "StatefulSet": "Add replicas, and keep `maxUnavailable` at 1: a StatefulSet stops each pod "
        "before it starts the next.",
        "DaemonSet": "Use `updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}`, so "
        "that a node's old pod goes only once its new one is ready.",
    }.get(
        run.workload.kind,
        "Use `strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}`, so that an "
        "old pod goes only once a new one is ready.",
    )


def not_ready(evidence: Evidence, lost: Lost) -> Advice | None:
    run, places, probe = evidence.run, evidence.run.workload.places, evidence.run.workload.readiness
    tried = run.all(f.ServedFrom)
    if lost:
        early = max(
            max(r.at for r in lost if r.pod == pod.uid) - pod.requests[0].at
            for pod in run.pods_of(lost)
        )
        message = f"A new pod got traffic for {early:.2f} s before it could serve."
    elif early := max((fact.at - fact.first_tried for fact in tried), default=0):
        message = (
            f"A new pod was Ready {early:.2f} s before it could serve. A route that follows "
            "sooner than this run's would lose requests."
        )
    elif tried and not probe:
        message = "This time each new pod could serve as soon as it was Ready."
    else:
        return None
    if places.publishes_unready:
        return unready_published(places.publishes_unready, message)
    if probe:
        message += f" Its {probe} readiness probe passed too soon."
        fix = "Make the readinessProbe ask the app over HTTP, and pass only once it can serve."
    else:
        message += " With no readiness probe, a pod is Ready once its process runs."
        fix = "Add a readinessProbe with an httpGet that passes only once the app can serve."
    return Advice(places.readiness, message, fix)


def no_endpoints(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    steps = (later.at - earlier.at for earlier, later in itertools.pairwise(lost))
    seconds = sum(step for step in steps if step < _ONE_GAP)
    message = f"The Service had no ready pod to offer for {seconds:.2f} s."
    if any(pod.deleted <= lost[0].ended for pod in run.deleted_pods):
        if run.workload.recreates and run.setup.event == "rollout":
            message += " Recreate stops every old pod before it starts a new one."
        return Advice(run.workload.places.strategy, message, keep_capacity(run))
    message += " The pods lost their readiness before any was deleted."
    fix = "Find out why the readiness probe fails under this load."
    return Advice(run.workload.places.readiness, message, fix)


def overload(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    fewest, usual = run.fewest_routes(lost[-1])
    message = (
        f"The routes were down to {fewest} of {usual} pods, which could not carry "
        f"{run.setup.rate:g} requests a second."
    )
    return Advice(run.workload.places.strategy, message, keep_capacity(run))


def drain_blocked(evidence: Evidence, _lost: Lost) -> Advice | None:
    run = evidence.run
    if not (blocked := run.first(f.DrainBlocked)):
        return None
    names = " and ".join(f"`{name}`" for name in blocked.budgets)
    if blocked.budgets[1:]:
        message = f"Budgets {names} select the same pods, and Kubernetes evicts no such pod."
        fix = "Keep one PodDisruptionBudget for these pods."
    else:
        message = f"Budget {names} allows no eviction even while every pod is healthy."
        fix = "Give it `maxUnavailable: 1` in place of its limit."
        if run.workload.replicas == 1:
            fix = f"Run two or more replicas. {fix}"
    return Advice(blocked.place, f"{message} A drain would wait for ever.", fix, certain=True)


def baseline(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    asked = ", ".join(run.setup.requests[target] for target in sorted({r.target for r in lost}))
    fix = "See the pod's output, and lower --rate if the pods cannot carry it."
    if any(r.detail == "gRPC UNIMPLEMENTED" for r in lost):
        fix = "Name a method that the server has, as in --client grpc=/shop.Orders/Get."
    elif any(r.client in ("websocket", "sse") and r.status in (200, 403, 404) for r in lost):
        fix = "Give the stream's own path, as in --client websocket=/chat or --client sse=/events."
    elif any(r.status and r.status < 500 for r in lost):
        fix = (
            "Choose a request that succeeds, with --request, --header and --body, or allow this "
            "answer with --expect-status."
        )
    elif run.setup.sandbox != "process":
        fix += " If the app needs a database or the like on this machine, give --forward PORT."
    return Advice(run.workload.places.container, f"{asked} fails with no rollout as well.", fix)


def unexplained(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    if broken := [pod.breakdown.story for pod in run.pods_of(lost) if pod.breakdown]:
        message = f"No step of the rollout lost these: {'; '.join(broken)}."
        return Advice(run.workload.places.container, message, "See the pod's output.")
    fix = "Look at the pod's output, and at these requests in a recording (--record)."
    return Advice(run.workload.places.container, "The evidence fits no known cause.", fix)
