"""Reports cached objects that do not fit their model, once for each version."""

import logging
from collections.abc import Mapping
from typing import Any

from lagproof.kube import Key, Object, unstructured
from lagproof.runtime.entry import UnfitObject
from lagproof.runtime.informer import Informer
from lagproof.runtime.recorder import EventRecorder

logger = logging.getLogger("lagproof.runtime.controller")


class InvalidObjects:
    def __init__(
        self, informers: Mapping[type[Object], Informer[Any]], recorder: EventRecorder
    ) -> None:
        self._informers = informers
        self._recorder = recorder
        self._versions: dict[tuple[type[Object], Key], str] = {}

    def __len__(self) -> int:
        """How many of the reported objects are still cached unchanged."""
        return len(self._still_invalid())

    def report(self, error: UnfitObject) -> None:
        informer = self._informers.get(error.kind)
        entry = informer.store.entry(error.key) if informer else None
        if (
            entry is None
            or self._versions.get((error.kind, error.key)) == entry._meta.resource_version
        ):
            return
        try:
            entry.decode()  # The error may be about an earlier state.
        except UnfitObject as current:
            self._versions = self._still_invalid()
            self._versions[error.kind, error.key] = entry._meta.resource_version
            logger.error("%s", current)
            subject = unstructured(error.kind.resource)(metadata=entry.metadata)
            self._recorder.record(subject, "Warning", "InvalidObject", str(current))

    def _still_invalid(self) -> dict[tuple[type[Object], Key], str]:
        return {
            (kind, key): version
            for (kind, key), version in list(self._versions.items())
            if (entry := self._informers[kind].store.entry(key))
            and entry._meta.resource_version == version
        }
