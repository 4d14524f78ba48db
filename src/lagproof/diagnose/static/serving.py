"""Hints at the causes that lie in whether the other pods can serve."""

from collections.abc import Iterator
from itertools import pairwise, product

from lagproof.diagnose.static import servers
from lagproof.diagnose.static.subject import Container, Hint, Workload, certain_if, place
from lagproof.manifest import Document
from lagproof.manifest.relations import POD
from lagproof.recording.facts import SourceLocation

_KEEP = "so that an old pod goes only once a new one is ready."
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"


def stale_route(workload: Workload) -> Iterator[Hint]:
    for service in workload.services:
        if service.get("spec", "publishNotReadyAddresses") is True:
            message = (
                f"With publishNotReadyAddresses, Service `{service.name}` routes to every pod from "
                "its start until it has ended. No probe and no hook can help."
            )
            fix = "Remove publishNotReadyAddresses from this Service. Let peers use a second one."
            at = place(service, "spec", "publishNotReadyAddresses")
            yield Hint("warning", at, message, fix, about=service)
        if service.get("spec", "type") != "LoadBalancer":
            continue
        local = service.get("spec", "externalTrafficPolicy") == "Local"
        if local or service.get("metadata", "annotations", f"{_AWS}nlb-target-type") == "ip":
            how = "externalTrafficPolicy: Local" if local else "IP targets"
            message = (
                f"With {how}, the load balancer of `{service.name}` keeps its own view of the "
                "pods. That adds a lag of its own, often far longer than kube-proxy's."
            )
            fix = "Give --lag the time that it takes to drop a target, and size the wait by that."
            at = place(service, "spec", "externalTrafficPolicy" if local else "type")
            yield Hint("note", at, message, fix, about=service)


def not_ready(container: Container) -> Iterator[Hint]:
    if not container.workload.on_the_way.get(container.at):
        return
    # Readiness waits for the startup probe, so either can hold traffic back.
    # So can any container: the pod is ready only once all are.
    gates = product((container, *container.behind), ("readinessProbe", "startupProbe"))
    probes = [probe for each, key in gates if (probe := each.get(key))]
    if any(not probe.get("tcpSocket") for probe in probes) or (probes and container.is_datastore):
        return
    probed = next((each for each in container.behind if each.get("readinessProbe")), container)
    at = probed.place("readinessProbe")
    kind = "that" if container.is_datastore else "with an httpGet or grpc check that"
    if not probes:
        message = (
            f"Container `{container.name}` has no readiness probe, so a new pod gets traffic as "
            "soon as its process runs."
        )
        fix = f"Add a readinessProbe {kind} passes only once the app can serve."
        yield Hint("warning", at, message, fix)
        return
    message = "A TCP probe passes once the port is open, which can be before the app can serve."
    launch = container.launch
    if servers.server_of(launch) == "gunicorn" and "--preload" not in servers.arguments_of(launch):
        message += " gunicorn opens it before it imports the app."
    yield Hint("warning", at, message, f"Use a probe {kind} passes only once the app can serve.")


def no_endpoints(workload: Workload) -> Iterator[Hint]:
    document, relations = workload.document, workload.relations
    if not workload.on_the_way or not relations.replicas(document)[0]:
        return
    if workload.services and all(_running(workload, each)[1:] for each in workload.services):
        return  # Another workload behind the same Services, such as a canary, fills the gap.
    if document.text("spec", "updateStrategy", "type") != "OnDelete":
        kinds = {"Deployment": _of_deployment, "StatefulSet": _of_set, "DaemonSet": _of_daemons}
        yield from kinds[document.kind](workload)


def _running(workload: Workload, service_or_budget: Document) -> list[Document]:
    selected = workload.relations.selected_by(service_or_budget)
    return [each for each in selected if workload.relations.replicas(each)[0]]


def _gap(
    workload: Workload, at: SourceLocation, message: str, fix: str, *, sure: bool = True
) -> Hint:
    """A datastore's gap tends to be chosen, and its clients to reconnect."""
    datastore = any(each.is_datastore for each in workload.containers if each.serves)
    volumes = workload.document.entries(*POD, "volumes")
    if datastore or any(workload.document.get(*v, "persistentVolumeClaim") for v in volumes):
        fix += " If two pods cannot share its data, accept the gap and silence this finding."
    return Hint(certain_if(sure and workload.services and not datastore), at, message, fix)


def _of_set(workload: Workload) -> Iterator[Hint]:
    document, at = workload.document, ("spec", "updateStrategy", "rollingUpdate")
    fewest, most = workload.relations.replicas(document)
    if document.count(*at, "partition", default=0):
        return
    if fewest == 1:
        message = "A StatefulSet stops its only pod before it starts the next."
        replicas = place(document, "spec", "replicas")
        yield _gap(workload, replicas, message, "Add replicas.", sure=most == 1)
    elif document.share(*at, "maxUnavailable", of=fewest, default=1, round_up=False) >= fewest:
        message = f"Where its feature gate is on, maxUnavailable lets all {fewest} pods go at once."
        yield Hint("warning", place(document, *at, "maxUnavailable"), message, "Set it to 1.")


def _of_deployment(workload: Workload) -> Iterator[Hint]:
    document, at = workload.document, ("spec", "strategy")
    fewest, most = workload.relations.replicas(document)
    fix = f"Use `strategy: {{type: RollingUpdate, rollingUpdate: {{maxUnavailable: 0}}}}`, {_KEEP}"
    if document.text(*at, "type") == "Recreate":
        message = "Recreate stops every old pod before it starts a new one."
        yield _gap(workload, place(document, *at, "type"), message, fix)
    elif unavailable(document, fewest) >= fewest:
        pods = "the only pod" if fewest == 1 else f"all {fewest} pods"
        message = (
            f"The strategy lets {pods} go before a new one is ready"
            f"{', when the autoscaler is at its minimum' * (most > fewest)}. Requests fail "
            "unless a stopping pod serves until then."
        )
        delay = ("readinessProbe", "initialDelaySeconds")
        if first := max(document.count(*each, *delay, default=0) for each in workload.on_the_way):
            message += f" Readiness is first probed after {first} s."
        if document.get(*at, "rollingUpdate", "maxSurge") in (0, "0%"):
            fix = f"Set `maxSurge: 1` and `maxUnavailable: 0`, {_KEEP}"
        limit = place(document, *at, "rollingUpdate", "maxUnavailable")
        yield _gap(workload, limit, message, fix, sure=False)


def unavailable(deployment: Document, replicas: int) -> int:
    at = ("spec", "strategy", "rollingUpdate")
    surge = deployment.share(*at, "maxSurge", of=replicas, default="25%", round_up=True)
    limit = deployment.share(*at, "maxUnavailable", of=replicas, default="25%", round_up=False)
    return limit or int(not surge)  # Rounding must not leave the rollout without a move.


def _of_daemons(workload: Workload) -> Iterator[Hint]:
    document, at = workload.document, ("spec", "updateStrategy", "rollingUpdate")
    if document.share(*at, "maxSurge", of=100, default=0, round_up=True):
        return
    fix = f"Use `updateStrategy: {{rollingUpdate: {{maxSurge: 1, maxUnavailable: 0}}}}`, {_KEEP}"
    local = [s for s in workload.services if s.get("spec", "internalTrafficPolicy") == "Local"]
    if document.get(*at, "maxUnavailable") == "100%":
        message = "maxUnavailable lets every node's pod go at once."
        yield Hint(certain_if(workload.services), place(document, *at), message, fix)
    elif local:
        message = (
            f"Service `{local[0].name}` uses only the pod on the client's node, and that pod "
            "stops before its successor starts."
        )
        yield Hint("error", place(document, *at), message, fix)


def drain_blocked(workload: Workload) -> Iterator[Hint]:
    document, relations = workload.document, workload.relations
    # A drain leaves a DaemonSet's pods alone.
    if document.kind == "DaemonSet" or not relations.replicas(document)[0]:
        return
    budgets = relations.budgets(document)
    for one, other in pairwise(budgets):
        if one.namespace == other.namespace or document.namespace:
            message = (
                f"Budgets `{one.name}` and `{other.name}` select the same pods, and Kubernetes "
                "evicts no such pod. A drain would wait for ever."
            )
            fix = "Keep one PodDisruptionBudget for these pods."
            yield Hint("error", place(other, "spec", "selector"), message, fix, about=other)
            return
    for budget in budgets:
        yield from _spent(budget, workload)


def _spent(budget: Document, workload: Workload) -> Iterator[Hint]:
    members = _running(workload, budget)
    field = "minAvailable" if budget.get("spec", "maxUnavailable") is None else "maxUnavailable"
    if members[0] is not workload.document or budget.get("spec", field) is None:
        return  # Once for each budget.
    if any(member.kind == "DaemonSet" for member in members):
        return  # The number of pods is the cluster's.

    def allows(pods: int) -> bool:
        limit = budget.share("spec", field, of=pods, default=0, round_up=True)
        return limit > 0 if field == "maxUnavailable" else pods > limit

    fewest, most = map(sum, zip(*map(workload.relations.replicas, members), strict=True))
    if allows(fewest):
        return
    pods = "the only pod is" if fewest == 1 else f"all {fewest} pods are"
    message = f"Budget `{budget.name}` allows no eviction even while {pods} healthy. A drain would "
    message += "wait until the autoscaler adds pods." if allows(most) else "wait for ever."
    fix = "Give it `maxUnavailable: 1` in place of its limit."
    if fewest == 1:
        fix = f"Run two or more replicas. {fix}"
    yield Hint(certain_if(not allows(most)), place(budget, "spec", field), message, fix, budget)
