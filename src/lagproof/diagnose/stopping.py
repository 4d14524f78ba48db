"""The causes that lie in how an old pod stops."""

import math
from collections import Counter
from typing import Literal

from lagproof.diagnose import helpers, streams
from lagproof.diagnose.evidence import Advice, Evidence, Lost, unready_published
from lagproof.diagnose.run import NEVER, Pod, Run
from lagproof.diagnose.serving import keep_capacity
from lagproof.diagnose.waits import MARGIN, delay_remedy, grace_for, sleep_for
from lagproof.recording.facts import INGRESS

_SHELLS = ("sh", "dash", "bash", "ash", "zsh")
_LAUNCHERS = ("npm", "npx", "pnpm", "yarn")


def _sleep(run: Run, routed: float = 0) -> int:
    # A route outlasts the worst lag by a sync's few milliseconds, which the margin covers.
    return sleep_for(max(run.worst_lag, routed - 0.1))


def _grace(run: Run, sleep: float) -> int:
    return grace_for(sleep, run.longest_request)


def _routed(run: Run, stale: Lost) -> float:
    """For how long routes led to the pods that lost these, after their deletion."""
    spans = (min(run.routed_until(p), run.requests[-1].at) - p.deleted for p in run.pods_of(stale))
    return max(spans, default=0)


def _raised(run: Run, sleep: int) -> int:
    return max(sleep, (run.workload.sleep or 0) + MARGIN)


# The remedies name these numbers, and `--fix` writes them.


def sleep_past_routes(run: Run, stale: Lost = ()) -> int:
    return _raised(run, _sleep(run, _routed(run, stale)))


def sleep_past_requests(run: Run) -> int:
    return _raised(run, math.ceil(run.worst_lag + run.longest_request + MARGIN))


def grace_past_requests(run: Run, hook: float) -> int:
    return max(_grace(run, max(hook, _sleep(run))), run.workload.grace + MARGIN)


def _delay_remedy(run: Run, sleep: int) -> str:
    return delay_remedy(run.workload.pre_stop, sleep, run.workload.grace, run.longest_request)


def stale_route(evidence: Evidence, lost: Lost) -> Advice | None:
    run, tolerated, places = evidence.run, evidence.tolerated, evidence.run.workload.places
    view: Literal["proxy", "ingress"]
    if not lost:
        # Under these, the gap was not empty, or the server was not what had closed.
        explained = evidence.losses.keys() & {"no-endpoints", "overload", "sidecar-stopped-first"}
        if tolerated is None or tolerated >= run.worst_lag or explained:
            return None
        view = "ingress" if run.setup.ingress_lag == run.worst_lag else "proxy"
        message = (
            f"A pod stopped serving new connections {tolerated:.2f} s after its deletion, and the "
            f"{view} can lead to it for {run.worst_lag:g} s. This time no request fell in the gap."
        )
        return Advice(
            places.pre_stop, message, _delay_remedy(run, sleep_past_routes(run)), view=view
        )
    message = "New connections went to old pods that no longer served them."
    if places.publishes_unready:
        return unready_published(places.publishes_unready, message)
    message += (
        f" A pod stopped as soon as {tolerated or 0:.2f} s after its deletion, and routes led to "
        f"one for {_routed(run, lost):.2f} s. {_whose_view(run, lost)}"
    )
    fix = _delay_remedy(run, sleep_past_routes(run, lost))
    if not all(run.ready.during(run.rollout, lost[-1].at)):
        fix += f" Old pods stay in the routes while no new one is ready. {keep_capacity(run)}"
    view = "ingress" if lost[0].view == INGRESS else "proxy"
    return Advice(places.pre_stop, message, fix, view=view)


def _whose_view(run: Run, lost: Lost) -> str:
    if lost[0].view == INGRESS:
        return "The stale view was the ingress's own, which no setting of kube-proxy changes."
    if run.setup.nodes == 1:
        return "The stale view was the proxy's."
    nodes = sorted(Counter(request.view for request in lost).items())
    return f"The stale view was the proxy's, on {', '.join(f'{n} ({c})' for n, c in nodes)}."


ANNOUNCE = (
    "In the app: on the stop signal, keep serving open connections for a few seconds and answer "
    "with `Connection: close`. A preStop sleep moves only new connections."
)


_GO_AWAY = "In the app: on the stop signal, stop gracefully, which sends GOAWAY."


def stale_connection(evidence: Evidence, lost: Lost) -> Advice | None:
    run, place = evidence.run, evidence.run.workload.places.command
    notice, fix = "`Connection: close`", ANNOUNCE + helpers.hint(run)
    if run.setup.clients == ["grpc"]:
        notice, fix = "GOAWAY", _GO_AWAY + helpers.hint(run)
    if not lost:
        # A race of a millisecond is rarely hit at a modest rate, so its opening is reported.
        left_open = sum(pod.unannounced_closes for pod in run.drained_pods)
        if not left_open:
            return None
        message = (
            f"Stopping pods closed {left_open} pooled connections with no {notice}. A "
            "request that is written at that moment is lost, as is one that is running if the "
            "server does not drain. A higher --rate makes both likelier."
        )
        return Advice(place, message, fix)
    message = (
        f"Clients wrote to kept-alive connections ({len({r.connection for r in lost})}) that the "
        "server was closing, or had closed, without announcing it."
    )
    if all(r.ended < run.pods[r.pod].deleted for r in lost if r.pod):
        return Advice(place, message, "Raise the server's keep-alive time-out above its clients'.")
    return Advice(place, message, fix)


def cut_in_flight(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run, program = evidence.run, evidence.run.workload.program
    message = "The server gave up running requests once it was told to stop."
    stopped = [pod for pod in run.pods_of(lost) if pod.signalled <= pod.exited < NEVER]
    if stopped:
        quickest = min(pod.exited - pod.signalled for pod in stopped)
        message += f" `{program}` exited {quickest:.2f} s after the signal."
    fix = (
        "In the app: on the stop signal, stop accepting and let running requests finish; the "
        f"longest took {run.longest_request:.2f} s."
    )
    if program in _LAUNCHERS:
        fix = (
            f"Start the server itself, as in `node server.js`: {program} can exit without the "
            f"signal reaching it. {fix}"
        )
    elif program == "nginx" and any(p.signal and p.signal.signal == "SIGTERM" for p in stopped):
        fix = "nginx drains only on SIGQUIT: put `STOPSIGNAL SIGQUIT` in the image's Dockerfile."
    elif not any(request.reused for request in lost):
        fix += (
            " If the app cannot change, outwait them, which helps only clients that keep no "
            f"connection open: {_delay_remedy(run, sleep_past_requests(run))}"
        )
    return Advice(run.workload.places.command, message, fix)


def killed_at_deadline(evidence: Evidence, lost: Lost) -> Advice | None:
    if not lost:
        return None
    run = evidence.run
    pod = run.pods_of(lost)[0]
    hook = pod.pre_stop.at - pod.pre_stop.began if pod.pre_stop else 0
    message = (
        f"SIGKILL came {pod.killed - pod.signalled:.1f} s after the stop signal, while requests "
        f"were running; the longest needs {run.longest_request:.2f} s."
    )
    if hook >= 1:
        message += f" preStop had used {hook:.0f} s of the {run.workload.grace} s grace period."
    fix = f"Raise terminationGracePeriodSeconds to at least {grace_past_requests(run, hook)}."
    if pod.pre_stop and pod.pre_stop.result == "overran":
        fix = (
            "Raise terminationGracePeriodSeconds to the hook's whole duration plus "
            f"{_grace(run, 0)} s."
        )
    elif _ignored_signal(pod):
        fix = "Make the server act on the stop signal. A longer grace period only delays the cut."
    return Advice(run.workload.places.grace, message, fix)


def _ignored_signal(pod: Pod) -> bool:
    if pod.signal is None or pod.killed == NEVER:
        return False
    still_accepting = pod.accepted_until > (pod.signalled + pod.killed) / 2
    return pod.signal.handled is False or still_accepting


def signal_ignored(evidence: Evidence, _lost: Lost) -> Advice | None:
    run = evidence.run
    pod = next(filter(_ignored_signal, run.deleted_pods), None)
    if pod is None or pod.signal is None:
        return None
    signal, program = pod.signal.signal, run.workload.program
    waited = pod.killed - pod.signalled
    message = f"`{program}` went on after {signal}, until SIGKILL {waited:.0f} s later."
    if pod.signal.handled is False:
        message += " It has no handler, and the kernel discards such a signal for PID 1."
    fix = f"Handle {signal} in the app: stop accepting, finish running requests, and exit."
    if program in _SHELLS or program.endswith(".sh"):
        fix = "Start the server with `exec`, or without a shell, so that it gets the signal."
        if run.setup.sandbox == "container":
            fix += ' In a Dockerfile, write `CMD ["server", "arg"]`: a plain CMD runs in a shell.'
    if pod.signalled - pod.deleted < run.worst_lag:
        fix += (
            " Do not do that alone: the ignored signal is all that keeps the pod serving while "
            f"routes still lead to it. {_delay_remedy(run, sleep_past_routes(run))}"
        )
    cost = "killed-at-deadline" in evidence.losses or bool(streams.held_until_kill(pod))
    return Advice(run.workload.places.command, message, fix, certain=cost)


def prestop_failed(evidence: Evidence, _lost: Lost) -> Advice | None:
    run = evidence.run
    hooks = (each.pre_stop for pod in run.deleted_pods for each in (pod, *pod.others.values()))
    hook = next((h for h in hooks if h and h.result in ("failed", "overran")), None)
    if hook is None:
        return None
    if hook.result == "overran":
        message = (
            f"The preStop hook was still running when the {run.workload.grace} s grace period "
            "ended, which leaves the server 2 s to drain."
        )
        fix = "Raise terminationGracePeriodSeconds above the hook's duration."
    else:
        message = (
            f"The preStop hook failed after {hook.at - hook.began:.2f} s, and the stop signal "
            f"followed at once: {hook.detail}"
        )
        fix = f"Mend the hook. To wait, `sleep: {{seconds: {_sleep(run)}}}` needs no program."
    places = {other.name: other.place for other in run.workload.others}
    place = places.get(hook.container, run.workload.places.pre_stop)
    return Advice(place, message, fix, certain=bool(evidence.losses))
