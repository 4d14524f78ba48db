"""Changes to how an old pod stops: its delay, its grace period, and who gets the signal."""

import math

from lagproof.diagnose import stopping
from lagproof.diagnose.attribution import stopped_first
from lagproof.diagnose.run import NEVER, Container
from lagproof.diagnose.waits import grace_for, sleep_for
from lagproof.fix import scripts
from lagproof.fix.draft import Draft
from lagproof.manifest.relations import POD

_GRACE = (*POD, "terminationGracePeriodSeconds")
_HEED_THE_SIGNAL = (
    "The server must act on the stop signal, and a script that starts it must `exec` it. With no "
    "delay before the server stops, that alone loses more."
)
_ONLY_THE_APP = {
    "stale-connection": "A preStop sleep moves only new connections. The server must announce the "
    "close of those that clients keep.",
    "cut-in-flight": "Clients that keep a connection use it until the signal, however late that "
    "comes. The server must let their requests finish.",
    "stream-cut": "A stream outlasts any delay. The server must end each one in order.",
}


def mend_stopping(draft: Draft) -> None:
    run, found, main = draft.run, draft.findings, draft.plan.cast.main
    wanted = _wanted_delays(draft)
    waits = {name: _delay(draft, name, *want) for name, want in wanted.items()}
    if "signal-ignored" in found:
        _hand_over_signal(draft, waits)
    grace = max((grace_for(w, run.longest_request) for w in waits.values() if w), default=0)
    if "signal-ignored" not in found:
        grace = max(grace, _grace_for_deadline(draft))
    if grace > run.workload.grace:
        story = f"Raised terminationGracePeriodSeconds from {run.workload.grace} to {grace}."
        draft.change(_GRACE, grace, story)
    for cause in (cause for cause in _ONLY_THE_APP if cause in found):
        if not found[cause].fix.startswith("In the app"):
            draft.leave(cause)  # It is the way in which the server is started.
        elif cause != "cut-in-flight" or not _can_outwait(draft):
            draft.leave_to_app(cause, _ONLY_THE_APP[cause])
        elif waits[main]:
            text = "The longer sleep outwaits running requests only while no client keeps a "
            draft.leave_to_app(cause, f"{text}connection. The server should let them finish.")


def _can_outwait(draft: Draft) -> bool:
    return not any(request.reused for request in draft.diagnosis.losses["cut-in-flight"])


def _wanted_delays(draft: Draft) -> dict[str, tuple[int, str]]:
    """For each container that is stopped too soon, the seconds to wait and the cause."""
    run, found, losses = draft.run, draft.findings, draft.diagnosis.losses
    wants = []
    if "stale-route" in found and not run.workload.places.publishes_unready:
        wants.append(
            (stopping.sleep_past_routes(run, losses.get("stale-route", ())), "stale-route")
        )
    if "cut-in-flight" in found and _can_outwait(draft):
        wants.append((stopping.sleep_past_requests(run), "cut-in-flight"))
    main = draft.plan.cast.main
    if "prestop-failed" in found and _hook_result(draft, main) == "failed":
        wants.append((stopping.sleep_past_routes(run), "prestop-failed"))
    elif "prestop-failed" in found and _hook_result(draft, main) != "overran":
        draft.leave("prestop-failed")  # Another container's.
    delays = {main: max(wants)} if wants else {}
    early = {run.workload.front: max(wants)[1]} if wants else {}
    for request in losses.get("sidecar-stopped-first", ()):
        name = stopped_first(request, run.pods[request.pod or ""], run) or ""
        early[name] = "sidecar-stopped-first"
    for other in (each for each in run.workload.others if each.name in early):
        if not other.native:
            # It has to outlive the server, which now stops later.
            ran = [pod.exited - pod.deleted for pod in run.drained_pods if pod.exited < NEVER]
            until = max((*ran, *(seconds for seconds, _ in wants)), default=0)
            delays[other.name] = grace_for(until, run.longest_request), early[other.name]
        elif early[other.name] == "sidecar-stopped-first":
            draft.leave("sidecar-stopped-first")
    return delays


def _lives(draft: Draft, name: str) -> list[Container]:
    pods = draft.run.drained_pods
    if name == draft.plan.cast.main:
        return [*pods]
    return [pod.others[name] for pod in pods if name in pod.others]


def _hook_result(draft: Draft, name: str) -> str:
    results = {life.pre_stop.result for life in _lives(draft, name) if life.pre_stop}
    return next((each for each in ("failed", "overran") if each in results), "ok")


def _hook_duration(draft: Draft, name: str) -> float:
    hooks = (life.pre_stop for life in _lives(draft, name))
    # To the tenth: the start of a process is no part of what was asked for.
    return max((math.floor((h.at - h.began) * 10) / 10 for h in hooks if h), default=0)


def _delay(draft: Draft, name: str, seconds: int, cause: str) -> float | None:
    """Holds the container's stop signal back. Returns for how long, or None if it cannot."""
    hook = (*draft.path_of(name), "lifecycle", "preStop")
    action = next((key for key, v in draft.workload.block(*hook).items() if v is not None), None)
    argv = draft.workload.words(*hook, "exec", "command")
    slept = draft.workload.get(*hook, "sleep", "seconds") or scripts.plain_sleep(argv) or 0
    seconds = max(seconds, math.ceil(slept))  # A hook is never shortened.
    failed = _hook_result(draft, name) == "failed"
    if action == "sleep":
        story = f"Raised the preStop sleep of `{name}` from {slept} to {seconds} s."
        draft.change((*hook, "sleep", "seconds"), seconds, story)
    elif action in (None, "tcpSocket") or (failed and slept):
        if not draft.native_sleep:
            draft.leave(cause, *_without_sleep_action(draft, name, seconds, failed=failed))
            return None
        story = f"Gave `{name}` a preStop sleep of {seconds} s"
        story += f", in place of the {action} hook that failed." if action else "."
        draft.change((*hook, "sleep"), {"seconds": seconds}, story, replacing=action)
    elif not failed and (word := scripts.with_sleep(argv, seconds)):
        story = f"Made the preStop hook of `{name}` first sleep for {seconds} s."
        draft.change((*hook, "exec", "command", word.at), word.text, story)
        return seconds + (0 if slept else _hook_duration(draft, name))
    else:
        text = f"The {action} hook of `{name}` does work of its own, so it was left alone. "
        text += "Mend it, and make" if failed else "Make"
        draft.leave(cause, f"{text} it wait {seconds} s before anything else.")
        return None
    return seconds


def _without_sleep_action(draft: Draft, name: str, wait: int, *, failed: bool) -> tuple[str, str]:
    text = (
        f"Before Kubernetes 1.30 there is no sleep action. Give `{name}` this hook, and make sure "
        "that its image has a `sleep` program, which distroless and scratch images lack"
        f"{'; the present hook failed' * failed}. Otherwise the app must itself go on serving for "
        f"{wait} s after the signal."
    )
    if (grace := grace_for(wait, draft.run.longest_request)) > draft.run.workload.grace:
        text += f" Raise terminationGracePeriodSeconds to {grace}."
    return text, f'lifecycle:\n  preStop:\n    exec:\n      command: [sleep, "{wait}"]'


def _hand_over_signal(draft: Draft, waits: dict[str, float | None]) -> None:
    run, main = draft.run, draft.plan.cast.main
    at = draft.path_of(main)
    places = [*draft.workload.entries(*at, "command"), *draft.workload.entries(*at, "args")]
    rehearsed = [*draft.plan.container.command, *draft.plan.container.args]
    script = scripts.script_in(rehearsed)
    if script is None or scripts.hands_over(script.text):
        draft.leave_to_app("signal-ignored", _HEED_THE_SIGNAL)
        return
    # An edit to the manifest would not reach an image's command, or one after `--`.
    written = [draft.workload.get(*place) for place in places]
    word = scripts.with_exec(rehearsed)
    if word is None or draft.options.command or written != rehearsed:
        draft.leave("signal-ignored")
        return
    # The ignored signal is all that keeps the pod serving, so `exec` never comes without a delay.
    delayed = min(pod.signalled - pod.deleted for pod in run.deleted_pods)
    if main not in waits and delayed < sleep_for(run.worst_lag):
        waits[main] = _delay(draft, main, stopping.sleep_past_routes(run), "signal-ignored")
    if waits.get(main, delayed):
        story = f"Put `exec` before the server in `{main}`, so that it gets the stop signal."
        draft.change(places[word.at], word.text, story)
    else:
        draft.leave("signal-ignored", "Once there is a delay, start the server with `exec`.")


def _grace_for_deadline(draft: Draft) -> int:
    run, found, main = draft.run, draft.findings, draft.plan.cast.main
    overran = _hook_result(draft, main) == "overran"
    if not ("killed-at-deadline" in found or (overran and "prestop-failed" in found)):
        return 0
    hook = _hook_duration(draft, main)
    if overran:
        at = (*draft.path_of(main), "lifecycle", "preStop", "exec", "command")
        # If its text does not tell how long it takes, the next rehearsal will.
        hook = scripts.plain_sleep(draft.workload.words(*at)) or 2 * hook
    return stopping.grace_past_requests(run, hook)
