"""Tells the watch events that a reconcile caused from those that anyone else did.

A failing reconcile that writes a new status each time would otherwise requeue itself at once, and
never back off.
"""

from typing import Any

from lagproof.kube import ObjectMeta
from lagproof.runtime.entry import Change

# An object's UID, with its resource versions before and after. No version after is a deletion.
_Transition = tuple[str, str, str]


class OwnWrites:
    """The writes of one reconcile, and the changes that were seen for its owner meanwhile."""

    def __init__(self) -> None:
        self.running = True
        self._written: set[_Transition] = set()
        self._seen: set[_Transition] = set()

    def wrote(self, before: ObjectMeta, after: ObjectMeta) -> None:
        self._written.add((after.uid, before.resource_version, after.resource_version))

    def deleted(self, target: ObjectMeta) -> None:
        self._written.add((target.uid, "", ""))

    def absorbs(self, change: Change[Any]) -> bool:
        """Whether the change needs no reconcile now. An event may come before the write's reply."""
        transition = _transition(change)
        if self.running:
            self._seen.add(transition)
        return self.running or transition in self._written

    def finish(self, *, failed: bool) -> bool:
        """End the reconcile. Returns whether a change that it absorbed calls for another."""
        self.running = False
        seen, self._seen = self._seen, set()
        return bool(seen - self._written if failed else seen)


def _transition(change: Change[Any]) -> _Transition:
    # Both versions are compared, since after a relist one change may cover several writes.
    old, new = change.metadata[0], change.metadata[-1]
    if change._old is None:
        return new.uid, "", new.resource_version
    if change._new is None or (new.terminating and not old.terminating):
        return new.uid, "", ""
    return new.uid, old.resource_version, new.resource_version
