"""Measures the time from a pod's deletion to the removal of its last rule."""

import time
from collections import Counter, OrderedDict
from collections.abc import Callable

from lagproof.kube import Pod
from lagproof.proxy.table import Frontend
from lagproof.proxy.tracker import Changes
from lagproof.runtime import Change

_MAX_REMEMBERED = 10_000  # Rule removals kept in case the pod watch is behind.


class DeletionTimer:
    """Pods and EndpointSlices have separate watches, so either event may arrive first."""

    def __init__(
        self, observe: Callable[[float], None], clock: Callable[[], float] = time.time
    ) -> None:
        self._observe = observe
        self._clock = clock
        self._pods: dict[Frontend, set[str]] = {}
        self._rules: Counter[str] = Counter()  # How many frontends lead to each pod.
        self._deleted: dict[str, float] = {}
        self._removed: OrderedDict[str, float] = OrderedDict()

    def pod_changed(self, change: Change[Pod]) -> None:
        *earlier, meta = change.metadata
        if any(each.terminating for each in earlier):
            return
        now = self._clock()
        if meta.deletion_timestamp:
            # The API keeps whole seconds. The watch event's arrival gives the fraction.
            second = meta.deletion_timestamp.timestamp() - (meta.deletion_grace_period_seconds or 0)
        elif change.new is None:
            second = now
        else:
            return
        deleted = min(max(now, second), second + 1)
        removed = self._removed.pop(meta.uid, None)
        if meta.uid in self._rules:
            self._deleted[meta.uid] = deleted
        # An earlier removal was for lost readiness.
        elif removed is not None and removed >= second:
            self._observe(max(removed - deleted, 0))

    def rules_written(self, changes: Changes) -> None:
        now, left = self._clock(), set()
        for frontend, route in changes.items():
            before = self._pods.pop(frontend, set())
            after = {to.pod for to in route.used if to.pod} if route else set()
            if after:
                self._pods[frontend] = after
            self._rules.update(after - before)
            self._rules.subtract(before - after)
            left |= before - after
        for pod in left:
            if self._rules[pod]:
                continue
            del self._rules[pod]
            if pod in self._deleted:
                self._observe(max(now - self._deleted.pop(pod), 0))
            else:
                self._removed[pod] = now
        while len(self._removed) > _MAX_REMEMBERED:
            self._removed.popitem(last=False)
