"""Which of a pod's containers run, which is the server, and which holds the Service's port."""

import re
from dataclasses import dataclass

from lagproof.kube import Container, Pod, ServicePort
from lagproof.kubelet import MAIN_CONTAINER
from lagproof.manifest import FieldPath
from lagproof.manifest.relations import POD
from lagproof.rehearse.options import Options
from lagproof.rehearse.selection import Selection

_PROXY = re.compile(r"nginx|envoy|caddy|traefik|varnish|proxy")


@dataclass(frozen=True)
class Cast:
    main: str  # The server. COMMAND stands in for its command.
    front: str  # Holds the Service's port: the server, or a proxy before it.
    port: int  # The server's own.
    left_out: dict[str, str]  # Why each of the others does not run.


def everyone(pod: Pod) -> list[Container]:
    return [*pod.spec.init_containers, *pod.spec.containers]


def path_of(pod: Pod, name: str) -> FieldPath:
    fields = {"initContainers": pod.spec.init_containers, "containers": pod.spec.containers}
    return next(
        (*POD, field, index)
        for field, containers in fields.items()
        for index, container in enumerate(containers)
        if container.name == name
    )


def choose(
    selection: Selection, pod: Pod, port: ServicePort, options: Options, sandbox: str
) -> Cast:
    _check_names(selection, pod, options)

    def why_not(container: Container) -> str | None:
        if container.name in options.skipped:
            return "--skip-container"
        if sandbox == "process":
            return "the process sandbox runs one container"
        if container.command or sandbox == "container":
            return None
        return "it has no command, and images are not run (--sandbox container)"

    front, number = _front(selection, pod, port)
    main = next((c for c in pod.spec.containers if c.name == options.container), None)
    if main is None:
        # If the proxy cannot run, the server that the user gives must take its port.
        main = front if why_not(front) and front in pod.spec.containers else _main(pod, front)
    if main.name in options.skipped:
        raise selection.workload.error(
            path_of(pod, main.name),
            f"container `{main.name}` is the server, and cannot be skipped.",
            "Name another as the server with --container.",
        )
    if main is not front and (why := why_not(front)):
        raise selection.workload.error(
            path_of(pod, front.name),
            f"container `{front.name}` holds the Service's port, but does not run: {why}.",
            "Give it a command, or give a Service whose port leads straight to the server.",
        )
    if main is not front:
        number = next((each.container_port for each in main.ports), 0)
    left_out = {c.name: why for c in everyone(pod) if c is not main and (why := why_not(c))}
    return Cast(main.name, front.name, number, left_out)


def _check_names(selection: Selection, pod: Pod, options: Options) -> None:
    for wanted, among in (
        ([options.container] if options.container else [], pod.spec.containers),
        (options.skipped, everyone(pod)),
    ):
        names = [container.name for container in among]
        if unknown := [name for name in wanted if name not in names]:
            raise selection.workload.error(
                (*POD, "containers"),
                f"the pod has no container `{unknown[0]}`.",
                f"Choose from {', '.join(names)}.",
            )


def _front(selection: Selection, pod: Pod, port: ServicePort) -> tuple[Container, int]:
    """The container behind a Service's port, and the number that it listens on."""
    target = port.target_port or port.port
    for container in (*pod.spec.containers, *pod.spec.sidecars):
        for declared in container.ports:
            if target in (declared.name, declared.container_port):
                return container, declared.container_port
    if isinstance(target, str):
        raise selection.service.error(
            ("spec", "ports"),
            f"targetPort `{target}` names no port of a container of `{selection.workload.name}`.",
            "Name it in the container's `ports`, or give targetPort a number.",
        )
    return _annotated(pod) or pod.spec.containers[0], target


def _main(pod: Pod, front: Container) -> Container:
    containers = pod.spec.containers
    if front not in containers:
        return _annotated(pod) or containers[0]
    if not _PROXY.search(f"{front.name} {front.image.rpartition('/')[2]}"):
        return front
    # Beside a proxy, a container that comes later and has no port is likelier a log shipper.
    behind = (c for c in containers if c is not front and (c.ports or c is containers[0]))
    return _annotated(pod) or next(behind, front)


def _annotated(pod: Pod) -> Container | None:
    name = pod.metadata.annotations.get(MAIN_CONTAINER)
    return next((each for each in pod.spec.containers if each.name == name), None)
