"""The Service has no ready pod at all."""

from collections.abc import Iterator
from itertools import pairwise

from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import FileEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding, error_if
from lagproof.diagnose.remedies import Investigate, ManifestChange
from lagproof.manifest import Document
from lagproof.manifest.relations import POD
from lagproof.recording import facts as f
from lagproof.workload.model import locate

_ONE_OUTAGE = 1.1  # Losses more seconds apart than this are separate outages, even at --rate 1.
_RECREATE = "Recreate stops every old pod before it starts a new one."


def _explain(evidence: RunEvidence, lost: Lost) -> Finding:
    run, locations = evidence.run, evidence.run.workload.locations
    steps = (later.at - earlier.at for earlier, later in pairwise(lost))
    seconds = sum(step for step in steps if step < _ONE_OUTAGE)
    message = f"The Service had no ready pod for {seconds:.2f} s."
    if not run.setup.live and all(pod.deleted > lost[0].ended for pod in run.deleted_pods):
        message += " The pods lost their readiness before any was deleted."
        remedy = Investigate("Find out why the readiness probe fails under this load.")
        return Finding(locations.readiness, message, [remedy])
    if run.workload.recreates and run.setup.event == "rollout":
        message += f" {_RECREATE}"
    return Finding(locations.strategy, message, [evidence.advisor.keep_capacity()])


def _from_files(files: FileEvidence) -> Iterator[Finding]:
    workload, document = files.workload, files.workload.document
    if not files.roles or not files.relations.replicas(document)[0]:
        return
    if workload.services and all(len(files.running(each)) > 1 for each in workload.services):
        return  # Another workload behind the same Services, such as a canary, fills the gap.
    if document.text("spec", "updateStrategy", "type") != "OnDelete":
        kinds = {"Deployment": _of_deployment, "StatefulSet": _of_statefulset}
        yield from kinds.get(document.kind, _of_daemonset)(files)


def _outage(files: FileEvidence, at: f.SourceLocation, message: str, *, certain: bool) -> Finding:
    """A datastore's outage tends to be intended, and its clients tend to reconnect."""
    workload, document = files.workload, files.workload.document
    datastore = any(each.is_datastore for each in filter(files.serves, workload.containers))
    volumes = document.entries(*POD, "volumes")
    if datastore or any(document.get(*volume, "persistentVolumeClaim") for volume in volumes):
        message += " If two pods cannot share its data, accept the gap and silence this finding."
    remedy = files.advisor(files.roles[0].server).keep_capacity()
    return Finding(at, message, [remedy], error_if(certain and workload.services and not datastore))


def _of_statefulset(files: FileEvidence) -> Iterator[Finding]:
    document, at = files.workload.document, ("spec", "updateStrategy", "rollingUpdate")
    fewest, most = files.relations.replicas(document)
    if document.count(*at, "partition", default=0):
        return
    if fewest == 1:
        message = "A StatefulSet stops its only pod before it starts the next."
        yield _outage(files, locate(document, "spec", "replicas"), message, certain=most == 1)
    elif document.pod_count(*at, "maxUnavailable", of=fewest, default=1, round_up=False) >= fewest:
        message = f"Where its feature gate is on, maxUnavailable lets all {fewest} pods go at once."
        remedy = ManifestChange("Set it to 1.", "maxUnavailable")
        yield Finding(locate(document, *at, "maxUnavailable"), message, [remedy])


def _of_deployment(files: FileEvidence) -> Iterator[Finding]:
    document, at = files.workload.document, ("spec", "strategy")
    fewest, most = files.relations.replicas(document)
    if document.text(*at, "type") == "Recreate":
        yield _outage(files, locate(document, *at, "type"), _RECREATE, certain=True)
    elif unavailable(document, fewest) >= fewest:
        pods = "the only pod" if fewest == 1 else f"all {fewest} pods"
        when = ", when the autoscaler is at its minimum" if most > fewest else ""
        message = (
            f"The strategy lets {pods} go before a new one is ready{when}. Requests fail unless a "
            "stopping pod serves until then."
        )
        serving = filter(files.serves, files.workload.containers)
        delay = ("readinessProbe", "initialDelaySeconds")
        if first := max(document.count(*each.path, *delay, default=0) for each in serving):
            message += f" Readiness is first probed after {first} s."
        limit = locate(document, *at, "rollingUpdate", "maxUnavailable")
        yield _outage(files, limit, message, certain=False)


def unavailable(deployment: Document, replicas: int) -> int:
    at = ("spec", "strategy", "rollingUpdate")
    surge = deployment.pod_count(*at, "maxSurge", of=replicas, default="25%", round_up=True)
    limit = deployment.pod_count(*at, "maxUnavailable", of=replicas, default="25%", round_up=False)
    return limit if limit or surge else 1  # With both at 0 the rollout could not move.


def _of_daemonset(files: FileEvidence) -> Iterator[Finding]:
    document, services = files.workload.document, files.workload.services
    at = ("spec", "updateStrategy", "rollingUpdate")
    local = [each for each in services if each.get("spec", "internalTrafficPolicy") == "Local"]
    if document.pod_count(*at, "maxSurge", of=100, default=0, round_up=True):
        return
    if document.get(*at, "maxUnavailable") == "100%":
        message = "maxUnavailable lets every node's pod go at once."
    elif local:
        message = (
            f"Service `{local[0].name}` uses only the pod on the client's node, and that pod "
            "stops before its successor starts."
        )
    else:
        return
    remedy = files.advisor(files.roles[0].server).keep_capacity()
    yield Finding(locate(document, *at), message, [remedy], error_if(services))


_SUMMARY = "A rollout leaves the Service with no pod."
CAUSE = Cause(
    "no-endpoints", _SUMMARY, _explain, _explain, _from_files, order=100, colour="#dc3fa4"
)
