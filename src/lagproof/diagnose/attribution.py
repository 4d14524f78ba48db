"""Gives a lost request its one cause, from what its connection and its pod were doing."""

from typing import Literal

from lagproof.diagnose.run import EXIT_NOTICE, Container, Pod, Run
from lagproof.recording.facts import INGRESS, Request

Cause = Literal[
    "stale-route",
    "stale-connection",
    "cut-in-flight",
    "killed-at-deadline",
    "stream-cut",
    "sidecar-stopped-first",
    "not-ready",
    "no-endpoints",
    "overload",
    "drain-blocked",
    "signal-ignored",
    "prestop-failed",
    "baseline",
    "unexplained",
]

# A close this soon after a write crossed it on the way; the request never ran.
CROSSING = 0.01
_FORWARDED = 0.05  # Most forwarders have passed a refusal on by then.
QUEUED = 0.25  # Seconds beyond twice the normal latency that show a queue.
_BUSY = (429, 503)
_OUTLIVED = 0.05  # Containers that are signalled together exit closer than this by chance.


def cause_of(request: Request, run: Run) -> Cause:
    if request.ended < run.rollout:
        return "baseline"
    if request.pod is None:
        return "no-endpoints"
    pod = run.pods[request.pod]
    if pod.breakdown and pod.breakdown.at <= request.ended + EXIT_NOTICE:
        return "unexplained"  # No cause of a rollout; the finding tells of the crash.
    if stopped_first(request, pod, run):
        return "sidecar-stopped-first"
    if request.outcome == "cut":
        return "stream-cut" if request.ended >= pod.disturbed else "unexplained"
    if request.ended >= pod.disturbed:
        return _on_stopping_pod(request, pod, run)
    if request.reused and request.unread:
        return "stale-connection"
    if pod.added >= run.rollout and request.at <= pod.first_served.get(request.target, request.at):
        return "not-ready"
    if _shows_strain(request) and _was_short_of_pods(request, run):
        return "overload"
    return "unexplained"


def stopped_first(request: Request, pod: Pod, run: Run) -> str | None:
    """The other container whose stop lost this request, if one did."""
    front = pod.others.get(run.workload.front)
    if front and front.disturbed <= request.ended:
        # It reached the server in time, and the server was still at work when the proxy left.
        abandoned = (
            request.at < pod.disturbed
            and request.status is None
            and abs(front.exited - request.ended) < EXIT_NOTICE
            and pod.exited > front.exited + _OUTLIVED
        )
        if abandoned or _went_before(front, pod, request):
            return run.workload.front
    # Behind the server, such as a database proxy: the server lives to answer with an error.
    if (request.status or 0) >= 500:
        stopped = [(c.disturbed, n) for n, c in pod.others.items() if _went_before(c, pod, request)]
        # A hook of the server's own may have made it answer 503.
        if stopped and (request.status != 503 or request.ended < pod.disturbed):
            return min(stopped)[1]
    return None


def _went_before(other: Container, pod: Pod, request: Request) -> bool:
    """A hook mostly sleeps, so it counts as a stop only once the process has gone."""
    at = request.ended
    quit_in_hook = other.disturbed <= at and other.exited < at + EXIT_NOTICE
    return (other.signalled <= at or quit_in_hook) and at < pod.signalled


def _on_stopping_pod(request: Request, pod: Pod, run: Run) -> Cause:
    disturbed = pod.disturbed
    relayed = _proxy_answered(request, run)
    # A proxy hides the reset that would show a request unread, so only its time can tell.
    came_late = request.at >= disturbed - (CROSSING if relayed else 0)
    waited = request.unread or request.outcome == "timeout"
    if waited and not came_late and _had_queue(pod, run) and _was_short_of_pods(request, run):
        return "overload"  # With enough pods, it would have been served before the stop.
    if not request.reused and _was_turned_away(request, pod, run, came_late=came_late):
        return _misrouted(request, run)
    if request.at <= pod.killed <= request.ended and (request.status is None or relayed):
        return "killed-at-deadline"
    if request.reused:
        brief = request.ended - request.at < CROSSING
        if request.unread or (came_late and (brief or _declined(request, run))):
            # An ingress lets go of a pod's connections along with its route.
            return _misrouted(request, run) if request.view == INGRESS else "stale-connection"
    elif request.unread:  # It was still in the listener's queue.
        return _misrouted(request, run)
    if request.status is not None and request.status < 500:
        return "unexplained"
    if request.outcome == "timeout" and disturbed - request.at > request.ended - disturbed:
        # It spent most of its wait on a pod that nothing had yet told to stop.
        return "unexplained"
    return "cut-in-flight"


def _misrouted(request: Request, run: Run) -> Cause:
    """With nowhere better to go, a faster route would have lost it too."""
    return "stale-route" if run.had_alternative(request) else "no-endpoints"


def _was_turned_away(request: Request, pod: Pod, run: Run, *, came_late: bool) -> bool:
    if request.connection is None:
        return True
    if request.status is not None:
        return came_late and _declined(request, run)
    if run.workload.front and request.at > pod.exited - CROSSING:
        return came_late  # The proxy took it up, with no server left behind it.
    # A forwarder may read the request, and then close because the pod refuses.
    forwarded = run.setup.published and not _ran_until_exit(request, pod)
    never_taken_up = request.unread or request.outcome == "timeout" or forwarded
    return never_taken_up and came_late and request.at > pod.accepted_until


def _ran_until_exit(request: Request, pod: Pod) -> bool:
    lasted = request.ended - request.at > _FORWARDED
    return lasted and request.at < pod.exited < request.ended + EXIT_NOTICE


def _declined(request: Request, run: Run) -> bool:
    return request.status == 503 or _proxy_answered(request, run)


def _proxy_answered(request: Request, run: Run) -> bool:
    """A proxy in the pod answers 502 for a server that refuses or hangs up."""
    return request.status == 502 and bool(run.workload.front)


def _had_queue(pod: Pod, run: Run) -> bool:
    patience = 2 * run.normal_latency + QUEUED
    return any(min(r.ended, pod.disturbed) - r.at > patience for r in pod.requests)


def _shows_strain(request: Request) -> bool:
    return request.outcome == "timeout" or request.status in _BUSY


def _was_short_of_pods(request: Request, run: Run) -> bool:
    """A queue outlasts the shortage that built it, so any earlier shortage counts."""
    fewest, usual = run.fewest_routes(request)
    return fewest < usual
