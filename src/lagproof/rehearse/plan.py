"""Decides what exactly is rehearsed: which port and container, what command, how many pods."""

import copy
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from lagproof.kube import (
    Container,
    Deployment,
    Json,
    Pod,
    PodDisruptionBudget,
    Service,
    ServicePort,
)
from lagproof.kube.containers import action_of, pre_stop_of
from lagproof.kubelet import MAIN_CONTAINER, ConfigError, Sources, environment, volumes
from lagproof.kubelet.container import signal_number, stop_signal
from lagproof.manifest import FieldPath, ManifestError
from lagproof.manifest.relations import POD
from lagproof.recording.facts import OtherContainer, SourceLocation, SourceLocations, Workload
from lagproof.rehearse.containers import Cast, choose, everyone, path_of
from lagproof.rehearse.options import Options
from lagproof.rehearse.scaling import scaled_budget
from lagproof.rehearse.selection import Selection
from lagproof.rehearse.sizing import Rollable, Size, fit
from lagproof.sandbox import Image

# The rehearsal's nodes stand for those on which the pods may run.
_PLACEMENT = ("nodeName", "nodeSelector", "affinity", "schedulingGates")
_PORT_VARIABLE = re.compile(r"\$(PORT\b|\{PORT\})")


@dataclass(frozen=True)
class Plan:
    selection: Selection
    written: Pod  # The template as the user wrote it.
    cast: Cast
    workload: Rollable  # As it is rehearsed.
    size: Size
    service: Service
    port: ServicePort
    budgets: list[PodDisruptionBudget]  # Those that a drain must heed.
    min_ready_seconds: int  # Set with the rollout: the first pods need not wait it out.
    notes: list[str] = field(default_factory=list)
    images: Mapping[str, Image] = field(default_factory=dict)  # By reference, if they are run.
    release: Json = field(default_factory=dict)  # What the rollout changes in the pod's spec.

    @property
    def pod(self) -> Pod:
        return Pod.from_dict(self.workload.spec.template)

    @property
    def containers(self) -> list[Container]:
        """All that run."""
        return everyone(self.pod)

    @property
    def container(self) -> Container:
        return next(each for each in self.containers if each.name == self.cast.main)

    @property
    def program(self) -> str:
        """The first word of the server's command."""
        argv = self.container.command
        if image := self.images.get(self.container.image):
            argv = image.argv(argv, self.container.args)
        return os.path.basename(argv[0].partition(" ")[0])

    def error(self, container: str, path: FieldPath, problem: str, remedy: str) -> ManifestError:
        at = (*path_of(self.written, container), *path)
        return self.selection.workload.error(at, problem, remedy)

    def unstartable(self, why: str, container: str = "") -> ManifestError:
        """An empty `container` is the main one."""
        remedy = "The command runs on this machine, not in the image. Install it, or "
        if self.images:
            why = " ".join(why.split()).rstrip(".")
            remedy = "Check the container's command, user and mounts against its image."
        elif container:
            remedy += f"give `--skip-container {container}`."
        elif " " in self.container.command[0]:
            remedy = "Give the command as separate words, with no quotes around the whole."
        else:
            remedy += "give the one to run here after `--`."
        return self.error(container or self.cast.main, ("command",), f"{why}.", remedy)

    def check_config(self, sources: Sources) -> None:
        """On a cluster, a pod that lacks its ConfigMap or Secret would wait for ever."""
        for container in self.containers:
            try:
                environment(self.pod, container, sources, {})
                volumes(self.pod, container, sources)
            except ConfigError as error:
                base = POD if error.path[0] == "volumes" else path_of(self.written, container.name)
                at, remedy = (*base, *error.path), _supply(error, sources)
                raise self.selection.workload.error(at, f"{error}.", remedy) from None

    def limit_of(self, budget: str) -> SourceLocation:
        document = next(each for each in self.selection.budgets if each.name == budget)
        limit = "minAvailable" if document.get("spec", "minAvailable") else "maxUnavailable"
        return SourceLocation(document.file, document.line("spec", limit))

    def describe(self) -> Workload:
        document, container = self.selection.workload, self.container
        strategy = self.workload.spec.strategy if isinstance(self.workload, Deployment) else None

        def place(*path: str | int) -> SourceLocation:
            return SourceLocation(document.file, document.line(*path))

        at, service = path_of(self.written, container.name), self.selection.service
        pre_stop, sidecars = pre_stop_of(container), self.pod.spec.sidecars
        publishing = SourceLocation(service.file, service.line("spec", "publishNotReadyAddresses"))
        return Workload(
            kind=document.kind,
            name=document.name,
            replicas=self.size.replicas,
            recreates=strategy is not None and strategy.type == "Recreate",
            grace=self.written.spec.termination_grace_period_seconds,
            program=self.program,
            pre_stop=action_of(pre_stop),
            sleep=pre_stop.sleep.seconds if pre_stop and pre_stop.sleep else None,
            readiness=action_of(container.readiness_probe),
            front="" if self.cast.front == container.name else self.cast.front,
            others=tuple(
                OtherContainer(
                    each.name,
                    place(*path_of(self.written, each.name)),
                    action_of(pre_stop_of(each)),
                    native=each in sidecars,
                )
                for each in (*sidecars, *self.pod.spec.containers)
                if each.name != container.name
            ),
            places=SourceLocations(
                command=place(*at, "command"),
                pre_stop=place(*at, "lifecycle", "preStop"),
                grace=place(*POD, "terminationGracePeriodSeconds"),
                readiness=place(*at, "readinessProbe"),
                strategy=place("spec", "strategy" if strategy else "updateStrategy"),
                container=place(*at),
                publishes_unready=publishing
                if self.service.spec.publish_not_ready_addresses
                else None,
            ),
        )


def _supply(error: ConfigError, sources: Sources) -> str:
    if error.key and (error.kind, error.name) in sources.data:
        return "Add the key, or mark the reference `optional: true`."
    noun = "secret generic" if error.kind == "Secret" else "configmap"
    return (
        f"Give a file with that {error.kind} as well. A stand-in will do: `kubectl create "
        f"{noun} {error.name} --from-literal={error.key or 'KEY'}=x --dry-run=client -o yaml`."
    )


def make_plan(
    selection: Selection,
    workload: Rollable,
    service: Service,
    budgets: list[PodDisruptionBudget],
    options: Options,
    sandbox: str,
) -> Plan:
    notes: list[str] = []
    written = Pod.from_dict(workload.spec.template)
    port = service_port(selection, service, options.port, notes)
    cast = choose(selection, written, port, options, sandbox)
    if cast.main != cast.front:
        notes.append(f"container {cast.main} is the server (--container), behind {cast.front}")
    workload = copy.deepcopy(workload)
    _stage(workload.spec.template, cast, options)
    size = fit(workload, selection, options, notes)
    if others := [each.name for each in selection.services[1:]]:
        notes.append(
            f"through Service {service.metadata.name}, not {', '.join(others)} (--service)"
        )
    if options.event == "drain":
        _fit_budgets(budgets, size, notes)
    pace, workload.spec.min_ready_seconds = workload.spec.min_ready_seconds, 0
    plan = Plan(selection, written, cast, workload, size, service, port, budgets, pace, notes)
    _check(plan, sandbox)
    return plan


def _stage(template: Json, cast: Cast, options: Options) -> None:
    """Turns the user's template into the one that is rehearsed."""
    pod = template["spec"]
    template["metadata"].setdefault("annotations", {})[MAIN_CONTAINER] = cast.main
    for group in ("initContainers", "containers"):
        pod[group] = [each for each in pod.get(group, ()) if each["name"] not in cast.left_out]
    for unused in ("readinessGates", *_PLACEMENT):
        pod.pop(unused, None)
    if options.command:
        container = next(each for each in pod["containers"] if each["name"] == cast.main)
        # One command line can then serve all sandboxes.
        container["command"] = [_PORT_VARIABLE.sub("$(PORT)", word) for word in options.command]
        container.pop("args", None)
        port = [{"name": "PORT", "value": str(cast.port)}] if cast.port else []
        container["env"] = [*port, *container.get("env", ())]


def _fit_budgets(budgets: list[PodDisruptionBudget], size: Size, notes: list[str]) -> None:
    share = math.ceil(size.replicas / size.nodes)
    under = " and ".join(f"budget {each.metadata.name}" for each in budgets) or "no budget"
    notes.append(f"the drained node had {share} of the pods (--nodes), under {under}")
    if size.declared and size.replicas != size.declared:
        for each in budgets:
            each.spec = scaled_budget(each.spec, size.declared, size.replicas)
            limit = each.spec.max_unavailable or 0
            notes.append(f"budget {each.metadata.name} was scaled to maxUnavailable {limit}")


def _check(plan: Plan, sandbox: str) -> None:
    container = plan.container
    if not container.command and sandbox != "container":
        raise plan.error(
            container.name,
            (),
            f"container `{container.name}` has no command, and its image is not run here.",
            "Give the server's command after `--`, as in "
            "`lagproof rehearse app.yaml -- uvicorn app:app --host 0.0.0.0 --port 8080`. Or run "
            "the image, with --sandbox container.",
        )
    for each in plan.containers:
        if signal_number(stop_signal(each.lifecycle)) is None:
            raise plan.error(
                each.name,
                ("lifecycle", "stopSignal"),
                "this system has no such signal.",
                "Name one such as SIGTERM or SIGQUIT.",
            )


def service_port(
    selection: Selection, service: Service, wanted: str | None, notes: list[str]
) -> ServicePort:
    ports = [port for port in service.spec.ports if port.protocol == "TCP"]
    names = ", ".join(port.name or str(port.port) for port in ports)
    chosen = [port for port in ports if wanted in (None, port.name, str(port.port))]
    if not chosen:
        raise selection.service.error(
            ("spec", "ports"),
            f"Service `{service.metadata.name}` has no TCP port{f' `{wanted}`' if wanted else ''}.",
            f"Choose one with --port: {names}." if ports else "Choose another with --service.",
        )
    port = min(
        chosen,
        key=lambda port: (
            "http" not in (port.name, port.app_protocol),
            port.port not in (80, 8000, 8080),
        ),
    )
    if len(chosen) > 1:
        notes.append(f"through port {port.name}, of {names} (--port)")
    return port
