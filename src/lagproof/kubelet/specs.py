"""Turns a pod's manifest into what the sandbox runs, as the kubelet and containerd do."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import msgspec

from lagproof.kube import Container, Json, Pod
from lagproof.kube.meta import Model
from lagproof.kubelet.config import expand, mounts
from lagproof.kubelet.downward import number
from lagproof.sandbox import ContainerSpec, EmptyDir, File, Image, PodSettings, StartError


class _Security(Model):
    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool = False
    read_only_root_filesystem: bool = False
    fs_group: int | None = None
    supplemental_groups: tuple[int, ...] = ()


def _security(pod: Pod, container: str | None = None) -> _Security:
    """A container's securityContext overrides its pod's."""
    spec = pod.to_dict()["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    own: Json = next((each for each in containers if each["name"] == container), {})
    merged = {
        name: value
        for level in (spec, own)
        for name, value in (level.get("securityContext") or {}).items()
        if value is not None
    }
    return msgspec.convert(merged, _Security)


def hostname_of(pod: Pod) -> str:
    return pod.spec.hostname or pod.metadata.name[:63].rstrip("-.")


def pod_settings(pod: Pod, node_name: str) -> PodSettings:
    spec = pod.spec
    return PodSettings(
        share_processes=spec.share_process_namespace or spec.host_pid,
        host_pid_node=node_name if spec.host_pid else "",
        host_aliases=[(alias.ip, alias.hostnames) for alias in spec.host_aliases],
        empty_dirs={
            volume.name: EmptyDir(source.medium == "Memory", int(number(source.size_limit or 0)))
            for volume in spec.volumes
            if (source := volume.empty_dir) is not None
        },
    )


def from_command(
    pod: Pod,
    container: Container,
    variables: Mapping[str, str],
    environ: Mapping[str, str],
    cwd: str,
) -> ContainerSpec:
    """For this machine's programs: `environ` and `cwd` stand in for the image's.

    Raises `StartError`.
    """
    security = _security(pod, container.name)
    if security.run_as_non_root and security.run_as_user == 0:
        raise StartError("runAsNonRoot needs a numeric user other than 0, and it is `0`")
    user = "" if security.run_as_user is None else str(security.run_as_user)
    return dataclasses.replace(
        _common(pod, container, variables, security),
        argv=[expand(word, variables) for word in (*container.command, *container.args)],
        env={**environ, "HOSTNAME": hostname_of(pod), **variables},
        cwd=cwd,
        user=user if security.run_as_group is None else f"{user}:{security.run_as_group}",
    )


def from_image(
    pod: Pod,
    container: Container,
    image: Image,
    variables: Mapping[str, str],
    mask: Callable[[str], str],
) -> ContainerSpec:
    """Raises `StartError`. `$(NAME)` is expanded in the manifest's words, never in the image's."""
    security = _security(pod, container.name)
    command, args = (
        [expand(word, variables) for word in words] for words in (container.command, container.args)
    )
    return dataclasses.replace(
        _common(pod, container, variables, security),
        argv=image.argv(command, args),
        image=image.id,
        secrets=[name for name, value in variables.items() if mask(value) != value],
        user=_user(security, image),
    )


def _common(
    pod: Pod, container: Container, variables: Mapping[str, str], security: _Security
) -> ContainerSpec:
    groups, limits = (security.fs_group, *security.supplemental_groups), container.resources.limits
    return ContainerSpec(
        argv=(),
        env=variables,
        cwd=container.working_dir,
        mounts=mounts(pod, container, variables),
        non_root=security.run_as_non_root,
        groups=[group for group in groups if group is not None],
        cpus=float(number(limits.get("cpu", 0))),
        memory=math.ceil(number(limits.get("memory", 0))),
        read_only=security.read_only_root_filesystem,
    )


def _user(security: _Security, image: Image) -> str:
    given = security.run_as_user is not None
    user = str(security.run_as_user) if given else image.user.partition(":")[0] or "0"
    if security.run_as_non_root and not (user.isdigit() and int(user)):
        raise StartError(f"runAsNonRoot needs a numeric user other than 0, and it is `{user}`")
    if security.run_as_group is not None:
        return f"{user}:{security.run_as_group}"
    return user if given else ""


def owned(pod: Pod, files: Mapping[str, File]) -> Mapping[str, File]:
    """With fsGroup, a volume's files are that group's, which may read them."""
    if (group := _security(pod).fs_group) is None:
        return files
    return {
        path: dataclasses.replace(file, mode=file.mode | 0o440, group=group)
        for path, file in files.items()
    }
