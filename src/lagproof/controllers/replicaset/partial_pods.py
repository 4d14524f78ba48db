"""Pods that are only partly decoded, to keep a reconcile of thousands of pods cheap."""

from collections.abc import Iterable, Iterator
from typing import Self

import msgspec

from lagproof.kube import Condition, Object, Pod, PodSpec, PodStatus
from lagproof.runtime import Entry


class OpaquePod(Object):
    """A pod to create. Its spec stays JSON, which costs nothing to copy or to read back."""

    resource = Pod.resource

    @classmethod
    def of(cls, pod: Pod) -> Self:
        # With its metadata outside the JSON, a write has nothing to merge.
        opaque = cls.from_dict({"spec": pod.to_dict()["spec"]})
        opaque.metadata = pod.metadata
        return opaque


class _Status(msgspec.Struct, gc=False):
    phase: str = ""
    conditions: list[Condition] = []


class _PartialPod(msgspec.Struct, gc=False):
    status: _Status


_decode = msgspec.json.Decoder(_PartialPod).decode


def partial_pods(entries: Iterable[Entry[Pod]]) -> Iterator[Pod]:
    """Pods with only their metadata, phase and conditions, one at a time. Never write one back."""
    no_spec = PodSpec()
    for entry in entries:
        try:
            found = _decode(entry.raw).status
        except msgspec.ValidationError:  # A null field, which only the full model accepts.
            yield entry.decode()
        else:
            status = PodStatus(phase=found.phase, conditions=found.conditions)
            yield Pod(metadata=entry.metadata, spec=no_spec, status=status)
