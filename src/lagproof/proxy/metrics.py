"""The proxy's metrics, under kube-proxy's names and buckets where it has them."""

import time
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from lagproof.kube import EndpointSlice, Service
from lagproof.proxy.deletions import DeletionTimer
from lagproof.proxy.sync import Observer
from lagproof.proxy.table import Frontend
from lagproof.proxy.tracker import Changes
from lagproof.runtime import Change

_TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"
_RULES = "kubeproxy_sync_proxy_rules"
_SYNC_BUCKETS = [0.001 * 2**power for power in range(15)]
_LATENCY_BUCKETS = [0.25, 0.5, *range(1, 60), *range(60, 120, 5), *range(120, 301, 30)]

M = TypeVar("M", Counter, Gauge, Histogram)


class Metrics(Observer):
    def __init__(self, registry: CollectorRegistry) -> None:
        def plain(kind: type[M], name: str, text: str, **more: Any) -> M:
            return kind(name, text, registry=registry, **more)

        def by_family(kind: type[M], name: str, text: str, **more: Any) -> M:
            return plain(kind, name, text, labelnames=["ip_family"], **more).labels("IPv4")

        def syncs(name: str, text: str) -> Histogram:
            name = f"kubeproxy_sync_{name}_duration_seconds"
            return by_family(Histogram, name, text, buckets=_SYNC_BUCKETS)

        self._any = syncs("proxy_rules", "Time taken by a sync.")
        self._full = syncs("full_proxy_rules", "Time taken by a sync that wrote every rule.")
        self._partial = syncs("partial_proxy_rules", "Time taken by a sync of the changes alone.")
        self._synced_at = by_family(
            Gauge, f"{_RULES}_last_timestamp_seconds", "When a sync last succeeded."
        )
        self._queued_at = by_family(
            Gauge, f"{_RULES}_last_queued_timestamp_seconds", "When a change last asked for a sync."
        )
        self._failures = by_family(
            Counter, f"{_RULES}_nftables_sync_failures_total", "Syncs and repairs that failed."
        )
        self._cleared = by_family(
            Counter,
            "kubeproxy_conntrack_reconciler_deleted_entries_total",
            "Tracked flows that were cleared.",
        )
        self._programming = by_family(
            Histogram,
            "kubeproxy_network_programming_duration_seconds",
            "Time from the trigger of an EndpointSlice's change to its rules.",
            buckets=_LATENCY_BUCKETS,
        )
        self._no_local = Gauge(
            f"{_RULES}_no_local_endpoints_total",
            "Service ports with the traffic policy Local and endpoints on other nodes only.",
            ["ip_family", "traffic_policy"],
            registry=registry,
        )
        self._dropping: dict[str, set[Frontend]] = {"internal": set(), "external": set()}
        names = {Service: "service", EndpointSlice: "endpoint"}
        self._changes = {
            kind: plain(Counter, f"{_RULES}_{name}_changes_total", "Changes that were received.")
            for kind, name in names.items()
        }
        self._pending = {
            kind: plain(Gauge, f"{_RULES}_{name}_changes_pending", "Changes not yet in the rules.")
            for kind, name in names.items()
        }
        self._checks = plain(Counter, "lagproof_proxy_checks_total", "Checks of the rules.")
        self._repairs = plain(
            Counter,
            "lagproof_proxy_repairs_total",
            "Checks that undid a change by another program.",
        )
        removal = plain(
            Histogram,
            "lagproof_proxy_pod_deletion_to_rule_removal_seconds",
            "Time from a pod's deletion to the removal of its last rule.",
            buckets=[0.025, 0.05, 0.1, *_LATENCY_BUCKETS],
        )
        self.deletions = DeletionTimer(removal.observe)
        self._started = time.time()
        self._began = 0.0
        self._kind_of_sync = self._full
        # The kind and trigger time of each pending change, and how many the running sync includes.
        self._waiting: list[tuple[type[Service | EndpointSlice], float | None]] = []
        self._taken = 0

    def change_received(self, kind: type[Service | EndpointSlice], change: Change[Any]) -> None:
        self._changes[kind].inc()
        self._pending[kind].inc()
        self._queued_at.set_to_current_time()
        self._waiting.append((kind, self._trigger(change) if kind is EndpointSlice else None))

    def sync_began(self) -> None:
        self._began, self._taken = time.monotonic(), len(self._waiting)

    def sync_wrote(self, changes: Changes, *, full: bool) -> None:
        now = time.time()
        for kind, trigger in self._waiting[: self._taken]:
            self._pending[kind].dec()
            if trigger is not None:
                self._programming.observe(max(now - trigger, 0))
        del self._waiting[: self._taken]
        self._kind_of_sync = self._full if full else self._partial
        self.deletions.rules_written(changes)
        routed = {frontend: r for frontend, r in changes.items() if r and r.anywhere}
        for dropping in self._dropping.values():
            dropping.difference_update(changes)
        self._dropping["internal"] |= {f for f, r in routed.items() if not r.internal}
        self._dropping["external"] |= {f for f, r in routed.items() if not r.external}
        for policy, dropping in self._dropping.items():
            self._no_local.labels("IPv4", policy).set(len(dropping))

    def sync_ended(self, *, cleared: int) -> None:
        for histogram in (self._any, self._kind_of_sync):
            histogram.observe(time.monotonic() - self._began)
        self._synced_at.set_to_current_time()
        self._cleared.inc(cleared)

    def checked(self, *, repaired: bool) -> None:
        self._checks.inc()
        self._repairs.inc(repaired)

    def failed(self) -> None:
        self._failures.inc()

    def _trigger(self, change: Change[EndpointSlice]) -> float | None:
        """The trigger time, unless it was counted already or is from before this proxy started."""
        *earlier, text = (meta.annotations.get(_TRIGGER_TIME, "") for meta in change.metadata)
        if change.new is not None and text not in earlier:
            with suppress(ValueError):
                at = datetime.fromisoformat(text).timestamp()
                return at if at >= self._started else None
        return None
