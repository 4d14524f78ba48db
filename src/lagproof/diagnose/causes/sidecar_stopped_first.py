"""Another container that requests depend on stops before the server does."""

from collections.abc import Iterator

from lagproof.diagnose.advisor import Advisor, grace_for
from lagproof.diagnose.attribution.by_pod import stopped_first
from lagproof.diagnose.causes import Cause, prestop_failed
from lagproof.diagnose.evidence import ClusterEvidence, FileEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.diagnose.remedies import ManifestChange, NativeSidecar, PreStopSleep, Remedy
from lagproof.diagnose.run import NEVER
from lagproof.workload.model import Container


def _stop_last(advisor: Advisor, name: str, server_stops_after: float) -> list[Remedy]:
    seconds = grace_for(server_stops_after, advisor.longest_request)
    native = (
        f"Make `{name}` a native sidecar, which stops last: move it to `initContainers`, with "
        "`restartPolicy: Always`."
    )
    sleep = f"Before Kubernetes 1.29, give it a {seconds} s preStop wait, within the grace period."
    return [NativeSidecar(native, name), PreStopSleep(sleep, name, seconds)]


def _from_run(evidence: RunEvidence, lost: Lost) -> Finding:
    run = evidence.run
    names = [stopped_first(request, run.pods[request.pod], run) for request in lost if request.pod]
    others = [each for each in run.workload.others if each.name in names]
    first, pod = next(each for each in others if each.name == names[0]), run.pods_of(lost)[0]
    stopped = pod.others[first.name]
    # A run that was cut short has not seen the server exit.
    exits = [old.exited - old.deleted for old in run.deleted_pods if old.exited < NEVER]
    message = (
        f"Container `{first.name}` was told to stop "
        f"{stopped.shutdown_started_at - pod.deleted:.2f} s after the deletion, and the server ran "
        f"{f'until {max(exits):.2f} s' if exits else 'on'}."
    )
    if stopped.pre_stop and stopped.pre_stop.result == "failed":
        message += f" The preStop hook of `{first.name}` failed ({stopped.pre_stop.detail})."
    remedies: list[Remedy] = []
    for other in others:
        if other.native:
            text = (
                f"A sidecar's preStop hook runs at once, so `{other.name}` must not stop itself in "
                "one. Give the pod a grace period in which the server exits."
            )
            remedies.append(ManifestChange(text, "preStop"))
        else:
            server_stops_after = max(exits, default=run.workload.grace)
            remedies += _stop_last(evidence.advisor, other.name, server_stops_after)
    return Finding(first.location, message, remedies)


def _from_cluster(evidence: ClusterEvidence, _lost: Lost) -> Finding:
    workload, names = evidence.run.workload, evidence.timing.containers_without_hook
    message = (
        "Requests failed while old pods' servers were still in their preStop sleep. Other "
        f"containers have no hook, and are signalled at once: {', '.join(names)}."
    )
    suspect = workload.proxy_container if workload.proxy_container in names else names[0]
    remedies = _stop_last(evidence.advisor, suspect, workload.hook_waits)
    return Finding(workload.locations.container, message, remedies)


def server_that_outlives(files: FileEvidence, proxy: Container) -> Container | None:
    """The server that waits in its hook, while the proxy in front of it stops at once."""
    hook = proxy.hook
    if proxy.is_init or hook.delays or hook.opaque or prestop_failed.failure(files, proxy):
        return None
    return next((each for each in files.servers_behind(proxy) if each.hook.delays), None)


def _from_files(files: FileEvidence) -> Iterator[Finding]:
    for proxy in files.workload.containers:
        if server := server_that_outlives(files, proxy):
            message = (
                f"Requests reach `{server.name}` through `{proxy.name}`, which is told to stop at "
                f"once while the server waits {server.hook.delays:g} s. Unless the proxy waits by "
                "itself, new connections fail."
            )
            advisor = files.advisor(server)
            remedies = _stop_last(advisor, proxy.name, advisor.workload.hook_waits)
            yield Finding(proxy.locate("lifecycle", "preStop"), message, remedies)


CAUSE = Cause(
    "sidecar-stopped-first",
    "A proxy in the pod stops before the server behind it.",
    _from_run,
    _from_cluster,
    _from_files,
    order=80,
    colour="#7c9a0a",
)
