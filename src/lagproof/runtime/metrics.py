"""The runtime's counts as Prometheus metrics, under Kubernetes' names where it has one.

Nothing is registered globally, and values are read at each scrape.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from lagproof.kube import Resource
from lagproof.runtime.controller import Controller
from lagproof.runtime.election import LeaderElector
from lagproof.runtime.informer import Informer
from lagproof.runtime.workqueue import BUCKETS, WorkQueue

Rows = Iterable[tuple[Sequence[str], Any]]

_INFORMER_LABELS = ("name", "group", "version", "resource")
_EXACT_DIGITS = 15  # What a float holds.


class RuntimeCollector(Collector):
    def __init__(
        self,
        informers: Sequence[Informer[Any]],
        controllers: Sequence[Controller],
        elector: LeaderElector | None,
    ) -> None:
        self._informers = informers
        self._controllers = controllers
        self._elector = elector

    def collect(self) -> Iterator[Metric]:
        yield from self._caches()
        yield from self._queues()
        yield from self._reconciles()
        if elector := self._elector:
            yield _gauge(
                "leader_election_master_status",
                "1 while this process holds the Lease, else 0.",
                ["name"],
                [([elector.election.name], elector.leading)],
            )

    def _caches(self) -> Iterator[Metric]:
        caches = [
            (["lagproof", *_group_version(each.kind.resource), each.kind.resource.plural], each)
            for each in self._informers
        ]
        versions = [(labels, each.store.resource_version) for labels, each in caches]
        yield _gauge(
            "informer_store_resource_version",
            "The last 15 digits of the resource version that the cache has applied.",
            _INFORMER_LABELS,
            ((labels, int(v[-_EXACT_DIGITS:])) for labels, v in versions if v.isdecimal()),
        )
        yield _gauge(
            "lagproof_informer_staleness_seconds",
            "Time since the last proof that the cache was current.",
            _INFORMER_LABELS,
            ((labels, each.staleness()) for labels, each in caches),
        )
        yield _gauge(
            "lagproof_informer_stale",
            "1 while the cache is past its staleness limit, which pauses its controllers.",
            _INFORMER_LABELS,
            ((labels, each.stale) for labels, each in caches),
        )

    def _queues(self) -> Iterator[Metric]:
        for name, family, meaning, read in _QUEUE_METRICS:
            rows = (([each.name], read(each.queue)) for each in self._controllers)
            yield family(f"workqueue_{name}", meaning, ["name"], rows)

    def _reconciles(self) -> Iterator[Metric]:
        counts = [(each.name, each.stats()) for each in self._controllers]
        for name, stats in counts:
            yield _counter(
                f"{_prefix(name)}_controller_stale_sync_skips_total",
                "Reconciles postponed because this cache was behind.",
                ["group", "resource"],
                (([_group_version(r)[0], r.plural], n) for r, n in stats.stale_skips.items()),
            )
        yield _counter(
            "controller_runtime_reconcile_total",
            "Reconciles that ended, by result.",
            ["controller", "result"],
            [([name, "success"], stats.succeeded) for name, stats in counts]
            + [([name, "error"], stats.failed) for name, stats in counts],
        )
        yield _gauge(
            "lagproof_controller_waiting_owners",
            "Owners that wait until a cache catches up or a write is resolved.",
            ["controller"],
            (([name], stats.waiting_owners) for name, stats in counts),
        )
        yield _gauge(
            "lagproof_controller_invalid_objects",
            "Objects that the controller read, and that do not fit their model.",
            ["controller"],
            (([name], stats.invalid_objects) for name, stats in counts),
        )
        yield _counter(
            "lagproof_controller_lost_replies_total",
            "Writes whose outcome had to be established afterwards.",
            ["controller"],
            (([name], stats.lost_replies) for name, stats in counts),
        )
        yield _counter(
            "lagproof_controller_dropped_events_total",
            "Events that were rate-limited, or could not be sent.",
            ["controller"],
            (([name], stats.dropped_events) for name, stats in counts),
        )


def _prefix(controller: str) -> str:
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", controller)


def _group_version(resource: Resource) -> tuple[str, str]:
    group, _, version = resource.api_version.rpartition("/")
    return group, version


def _gauge(name: str, meaning: str, labels: Sequence[str], rows: Rows) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, number in rows:
        family.add_metric(values, float(number))
    return family


def _counter(name: str, meaning: str, labels: Sequence[str], rows: Rows) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=labels)
    for values, number in rows:
        family.add_metric(values, number)
    return family


def _histogram(name: str, meaning: str, labels: Sequence[str], rows: Rows) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=labels)
    bounds = [*map(str, BUCKETS), "+Inf"]
    for values, durations in rows:
        buckets = zip(bounds, itertools.accumulate(durations.counts), strict=True)
        family.add_metric(values, list(buckets), durations.total)
    return family


_QUEUE_METRICS: list[tuple[str, Callable[..., Metric], str, Callable[[WorkQueue[Any]], object]]] = [
    ("depth", _gauge, "Keys that are due and wait for a worker.", lambda q: q.depth),
    ("adds_total", _counter, "Keys that became due.", lambda q: q.stats.adds),
    ("retries_total", _counter, "Keys put back after a failure.", lambda q: q.stats.retries),
    ("queue_duration_seconds", _histogram, "How long a key waited.", lambda q: q.stats.waited),
    ("work_duration_seconds", _histogram, "How long a key was held.", lambda q: q.stats.worked),
    (
        "unfinished_work_seconds",
        _gauge,
        "The summed age of the reconciles in progress.",
        lambda q: sum(q.in_work()),
    ),
    (
        "longest_running_processor_seconds",
        _gauge,
        "The age of the oldest reconcile in progress.",
        lambda q: max(q.in_work(), default=0),
    ),
]
