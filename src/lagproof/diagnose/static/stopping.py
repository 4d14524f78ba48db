"""Hints at the causes that lie in how an old pod stops."""

import json
import math
from collections.abc import Iterator

from lagproof.diagnose import waits
from lagproof.diagnose.static import images, servers
from lagproof.diagnose.static.launch import Obstacle
from lagproof.diagnose.static.programs import spoken
from lagproof.diagnose.static.subject import Container, Hint, certain_if, place
from lagproof.manifest.relations import POD
from lagproof.recording.facts import SourceLocation

_LONGEST_REQUEST = 5  # Assumed, where the server has no known limit of its own.
_LEAST_DRAIN = 2  # What the kubelet leaves between the signal and SIGKILL, however late it is.
_LAUNCHERS = ("npm", "npx", "pnpm", "yarn")
_HOOK = ("lifecycle", "preStop")


def _longest(container: Container) -> float:
    launch = container.launch
    while launch.obstacle:  # A remedy must hold once the shell is out of the way.
        launch = launch.obstacle.behind
    timeout = servers.timeout_of(launch)
    return timeout.seconds if timeout else _LONGEST_REQUEST


def _delay_remedy(container: Container) -> str:
    sleep, grace = waits.sleep_for(container.workload.worst_lag), container.workload.grace
    return waits.delay_remedy(container.hook.action, sleep, grace, _longest(container))


def _native_sleep(container: Container) -> str:
    sleep = max(waits.sleep_for(container.workload.worst_lag), min(container.hook.waits, 3600))
    remedy = (
        f"To wait, `sleep: {{seconds: {math.ceil(sleep)}}}` needs no program (from Kubernetes "
        "1.30)."
    )
    if (grace := waits.grace_for(sleep, _longest(container))) > container.workload.grace:
        remedy += f" Raise terminationGracePeriodSeconds to {grace}."
    return remedy


def _lacks_delay(container: Container) -> bool:
    hook = container.hook
    return container.serves and not hook.opaque and hook.delays < container.workload.worst_lag


def stale_route(container: Container) -> Iterator[Hint]:
    hook, lag, at = container.hook, container.workload.worst_lag, container.place(*_HOOK)
    # A native sidecar is signalled only once the other containers have ended.
    if not container.serves or container.is_sidecar or hook.delays >= lag or _failure(container):
        return
    if _outlived_by(container):
        return
    routes = f"routes can lead to the pod for {lag:g} s after its deletion"
    if hook.opaque:
        message = f"The files do not tell how long the preStop hook takes, and {routes}."
        fix = "Make sure that the pod serves for that long; `lagproof rehearse` measures it."
        yield Hint("note", at, message, fix)
        return
    if hook.action is None:
        problem = f"Container `{container.name}` has no preStop hook, so the signal comes at once"
    elif hook.delays:
        problem = f"The preStop hook waits {hook.delays:g} s"
    elif hook.stops_server:
        problem = "The preStop hook stops the server before it waits"
    else:
        problem = "The preStop hook returns without waiting"
    message = f"{problem}, but {routes}. Unless the app waits by itself, new connections fail."
    yield Hint("warning", at, message, _delay_remedy(container))


def _outlived_by(proxy: Container) -> Container | None:
    """The server that waits, while the proxy in front of it stops at once."""
    if proxy.is_sidecar or proxy.hook.delays or proxy.hook.opaque or _failure(proxy):
        return None
    return next((each for each in proxy.behind if each.hook.delays), None)


def sidecar_stopped_first(container: Container) -> Iterator[Hint]:
    if not (server := _outlived_by(container)):
        return
    message = (
        f"Requests reach `{server.name}` through `{container.name}`, which is told to stop at "
        f"once while the server waits {server.hook.delays:g} s. Unless the proxy waits by itself, "
        "new connections fail."
    )
    wait = waits.grace_for(min(server.hook.waits, 3600), _longest(server))
    fix = (
        f"Move `{container.name}` to `initContainers`, with `restartPolicy: Always`, so that it "
        f"stops last. Before Kubernetes 1.29, give it a {wait} s preStop wait, within the grace "
        "period."
    )
    yield Hint("warning", container.place(*_HOOK), message, fix)


def _failure(container: Container) -> Hint | None:
    hook, at, context = container.hook, container.place(*_HOOK), container.context
    follows = "The hook fails, and the stop signal follows at once."
    if hook.broken:
        how = "Give each word as an item, or a whole script after `sh -c`. " * (
            hook.action == "exec"
        )
        return Hint("error", at, f"{hook.broken}. {follows}", how + _native_sleep(container))
    for program in hook.needs:
        paths = context.paths(program)
        lacks = images.lacks(container.base, container.image, paths)
        if lacks and not any(map(context.is_mounted, paths)):
            # A shell that was copied in may have the later ones built in.
            sure = lacks == "surely" and program == hook.needs[0]
            message = (
                f"The preStop hook needs {spoken(program)}, and this "
                f"`{images.repository(container.base)}` image {'probably ' * (not sure)}has none. "
            )
            return Hint(certain_if(sure), at, message + follows, _native_sleep(container))
    return None


def prestop_failed(container: Container) -> Iterator[Hint]:
    hook, grace = container.hook, container.workload.grace
    if failure := _failure(container):
        yield failure
    elif hook.waits and hook.waits >= grace:
        message = (
            f"The preStop hook waits {hook.waits:g} s of a {grace} s grace period, which leaves "
            f"the server {_LEAST_DRAIN} s to drain."
        )
        if hook.action == "sleep" and hook.waits > grace:
            message = (
                f"The preStop hook sleeps {hook.waits:g} s, longer than the {grace} s grace "
                "period. Kubernetes refuses such a pod."
            )
        fix = "Give the hook's wait an end."
        if math.isfinite(hook.waits):
            needed = waits.grace_for(hook.waits, _longest(container))
            fix = f"Raise terminationGracePeriodSeconds to {needed}."
        yield Hint("error", container.place(*_HOOK), message, fix)


def killed_at_deadline(container: Container) -> Iterator[Hint]:
    hook, grace = container.hook, container.workload.grace
    if not container.serves or (hook.waits and hook.waits >= grace):
        return
    left, timeout = grace - hook.waits, servers.timeout_of(container.launch)
    budget = f"The grace period is {grace} s"
    if hook.waits:
        budget = f"The preStop hook leaves {left:g} s of the {grace} s grace period"
    sleep = max(hook.waits, waits.sleep_for(container.workload.worst_lag) * _lacks_delay(container))
    fix = f"Raise terminationGracePeriodSeconds to {waits.grace_for(sleep, _longest(container))}"
    at = place(container.workload.document, *POD, "terminationGracePeriodSeconds")
    if timeout and timeout.seconds > max(left, _LEAST_DRAIN):
        message = (
            f"{budget}, but {spoken(container.launch.line.program)} drains for up to "
            f"{timeout.seconds:g} s ({timeout.flag}{', by default' * timeout.is_default}). SIGKILL "
            "would end a slow request, and the server's own clean-up."
        )
        yield Hint("warning", at, message, f"{fix}, or lower {timeout.flag}.")
    elif left < _LEAST_DRAIN:
        message = (
            f"{budget}, so SIGKILL ends any request that runs {_LEAST_DRAIN} s past the signal."
        )
        yield Hint("warning", at, message, f"{fix}.")


def _may_stop_itself(container: Container) -> bool:
    return container.hook.opaque or container.hook.stops_server


def _shell_hint(container: Container, obstacle: Obstacle, consequence: str) -> Hint:
    line, shell = container.launch.line, obstacle.shell
    subject = f"`{shell.name}`" + (", which runs this script," if shell.source else "")
    if line.shell_form and shell.inline:
        subject = f"Shell form starts `{shell.name}`, which"
    stays = "stays" if obstacle.sure else "may stay"
    message = f"{subject} {stays} in front of the server. {consequence}"
    if shell.name == "sh" and shell.inline and not obstacle.sure:
        message += " Whether it stays depends on the image's `sh`: dash always does."
    if container.image_signal not in ("SIGTERM", None):
        message += f" The image's stop signal is {container.image_signal}."
    fix = "Start the server with `exec`, or without a shell, so that it gets the signal."
    if obstacle.effect == "defers":
        fix = "Start the server with `exec`, or with `&` and then `wait`."
    if obstacle.effect != "dies" and _lacks_delay(container):
        fix += (
            " Do not do that alone: the ignored signal is all that keeps the pod serving while "
            f"routes still lead to it. {_delay_remedy(container)}"
        )
    sure = obstacle.sure and container.serves and not _may_stop_itself(container)
    return Hint(certain_if(sure), line.place, message, fix)


def signal_ignored(container: Container) -> Iterator[Hint]:
    launch, obstacle = container.launch, container.launch.obstacle
    until = f"the server runs on until SIGKILL, {container.workload.grace} s after the deletion."
    if obstacle and obstacle.effect == "ignores":
        yield _shell_hint(container, obstacle, f"As PID 1 it ignores the signal, and {until}")
    elif obstacle and obstacle.effect == "defers":
        yield _shell_hint(
            container, obstacle, f"Its trap waits for the running command, so {until}"
        )
    elif launch.pid_1 and launch.line.program == "http.server":
        if _stop_signal(container)[0] in ("SIGTERM", None):
            sure = launch.line.sure and container.serves and not _may_stop_itself(container)
            message = f"`http.server` has no handler, so as PID 1 it ignores SIGTERM: {until}"
            fix = "Use a server that drains, such as nginx or uvicorn, behind a preStop sleep."
            yield Hint(certain_if(sure), launch.line.place, message, fix)
    elif launch.unread and container.serves:
        message = (
            f"{spoken(launch.line.program)} runs a script that could not be "
            f"{'followed' if container.image else 'read'}. Unless that ends in `exec`, the server "
            "does not get the signal."
        )
        fix = "Look at how the script starts the server."
        if not container.image:
            fix = "Give --dockerfile, so that the script is checked."
        yield Hint("note", launch.line.place, message, fix)


def cut_in_flight(container: Container) -> Iterator[Hint]:
    launch, obstacle = container.launch, container.launch.obstacle
    if obstacle and obstacle.effect == "dies":
        consequence = "It exits on the signal, and the container ends with requests still running."
        yield _shell_hint(container, obstacle, consequence)
    elif launch.line.program in _LAUNCHERS and not _script_execs(container):
        program = launch.line.program
        message = (
            f"`{program}` gets the stop signal, and starts the server through a shell. It can exit "
            "without the signal reaching the server, which cuts running requests."
        )
        fix = "Start the server itself, as in `node server.js`."
        if _lacks_delay(container):
            fix += f" {_delay_remedy(container)}"
        yield Hint("warning", launch.line.place, message, fix)
    elif container.serves and not launch.relayed and not obstacle:
        yield from _wrong_signal(container)


def _script_execs(container: Container) -> bool:
    """Whether `npm start` or `npm run NAME` has a script that replaces its shell."""
    words, package = container.launch.line.words, container.context.source("./package.json")
    name = next((word for word in words[1:] if word not in ("run", "run-script")), "")
    try:
        script = json.loads(package.text if package else "")["scripts"][name]
        return words[0].endswith("npm") and bool(script.split("&&")[-1].split()[0] == "exec")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _stop_signal(container: Container) -> tuple[str | None, SourceLocation, str]:
    """The signal, and where it is set."""
    image, document = container.image, container.workload.document
    if written := document.text(*container.at, "lifecycle", "stopSignal"):
        return written, container.place("lifecycle", "stopSignal"), "lifecycle.stopSignal"
    signal = container.image_signal
    if image and image.stop_signal:
        return signal, SourceLocation(image.file, image.stop_signal.line), "STOPSIGNAL"
    origin = "the default" if signal == "SIGTERM" else f"from `{images.repository(container.base)}`"
    return signal, container.launch.line.place, origin


def _wrong_signal(container: Container) -> Iterator[Hint]:
    signal, at, origin = _stop_signal(container)
    server, hook = servers.server_of(container.launch), container.hook
    graceful = servers.GRACEFUL.get(server)
    if signal is None or (signal in graceful if graceful else signal != "SIGKILL"):
        return
    if hook.opaque or (hook.stops_server and hook.waits > hook.delays):
        return  # The hook may drain the server, and outwait it.
    right = graceful[0] if graceful else "SIGTERM"
    message = f"The stop signal is {signal} ({origin}), which ends running requests at once."
    if graceful and signal != "SIGKILL":
        message = (
            f"The stop signal is {signal} ({origin}), but `{server}` lets running requests finish "
            f"only on {' or '.join(graceful)}."
        )
    fix = f"Put `STOPSIGNAL {right}` in the Dockerfile."
    if gated := origin == "lifecycle.stopSignal":
        fix = f"Set it to {right}. It counts only where the ContainerStopSignals gate is on."
    sure = not gated and (container.launch.line.sure or signal == "SIGKILL")
    yield Hint(certain_if(sure), at, message, fix)
