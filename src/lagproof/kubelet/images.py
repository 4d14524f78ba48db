"""How a container's manifest and its image combine, as the kubelet and containerd do it."""

import dataclasses
from collections.abc import Callable, Mapping

import msgspec

from lagproof.kube import Container, Json, Pod
from lagproof.kube.meta import Model
from lagproof.kubelet.config import expand, mounts
from lagproof.kubelet.downward import number
from lagproof.sandbox import ContainerSpec, File, Image, StartError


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
    merged = {**(spec.get("securityContext") or {}), **(own.get("securityContext") or {})}
    return msgspec.convert(merged, _Security)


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
    groups = (security.fs_group, *security.supplemental_groups)
    return ContainerSpec(
        argv=image.argv(command, args),
        env=variables,
        cwd=container.working_dir,
        mounts=mounts(pod, container, variables),
        image=image.id,
        secrets=[name for name, value in variables.items() if mask(value) != value],
        user=_user(security, image),
        groups=[group for group in groups if group is not None],
        cpus=float(number(container.resources.limits.get("cpu", 0))),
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
