from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import CollectorRegistry

from lagproof.kube import EndpointSlice, ObjectMeta, Pod
from lagproof.proxy.deletions import DeletionTimer
from lagproof.proxy.metrics import Metrics
from lagproof.proxy.table import routes_of
from tests.proxy.changes import change
from tests.proxy.rig import endpoint, service, slice_of


def pod(deleted=None):
    meta = ObjectMeta(name="a", uid="a")
    if deleted is not None:
        meta.deletion_timestamp = datetime.fromtimestamp(deleted + 30, UTC)
        meta.deletion_grace_period_seconds = 30
    return Pod(metadata=meta)


STEPS = {
    "deleted": lambda d: d.pod_changed(change(pod(), pod(deleted=100))),
    "updated": lambda d: d.pod_changed(change(pod(deleted=100), pod(deleted=100))),
    "vanished": lambda d: d.pod_changed(change(pod(), None)),
    "in web": lambda d: d.rules_written(routes_of(service(), [slice_of("a")])),
    "in db": lambda d: d.rules_written(routes_of(service("db"), [slice_of("a")])),
    "out of web": lambda d: d.rules_written(routes_of(service(), [])),
    "out of db": lambda d: d.rules_written(dict.fromkeys(routes_of(service("db"), []))),
}


@pytest.mark.parametrize(
    ("history", "observed"),
    [
        ({100.25: "deleted", 100.5: "updated", 101: "out of web"}, [0.75]),
        ({105: "deleted", 106: "out of web"}, [5]),
        ({103: "out of web", 104: "deleted"}, [2]),
        ({50: "out of web", 100: "deleted"}, []),
        ({1: "in db", 100: "deleted", 101: "out of web", 102: "out of db"}, [2]),
        ({100: "vanished", 101: "out of web"}, [1]),
        ({100: "deleted", 101: "out of web", 102: "in web", 103: "out of web"}, [1]),
    ],
    ids=[
        "within the second",
        "late news hides no lag",
        "the slice's news came first",
        "not ready long before",
        "the last of two rules",
        "forced",
        "once, though it came back",
    ],
)
def test_the_time_from_a_deletion_to_the_rules(history, observed):
    seen, clock = [], [0]
    deletions = DeletionTimer(seen.append, lambda: clock[0])
    for clock[0], step in ({0: "in web"} | history).items():
        STEPS[step](deletions)
    assert seen == observed


def test_programming_is_timed_once_for_each_new_trigger_when_it_is_written():
    registry = CollectorRegistry()
    metrics = Metrics(registry)

    def triggered(at):
        listed = slice_of("a")
        listed.metadata.annotations = {"endpoints.kubernetes.io/last-change-trigger-time": str(at)}
        return listed

    def timed_and_pending():
        timed = "kubeproxy_network_programming_duration_seconds_count", {"ip_family": "IPv4"}
        pending = "kubeproxy_sync_proxy_rules_endpoint_changes_pending"
        return registry.get_sample_value(*timed), registry.get_sample_value(pending)

    now = datetime.now(UTC) + timedelta(milliseconds=1)
    before_start, new = triggered(now - timedelta(hours=1)), triggered(now)
    for pair in [(None, before_start), (before_start, new), (new, new), (new, triggered("?"))]:
        metrics.change_received(EndpointSlice, change(*pair))
    metrics.sync_began()
    metrics.failed()
    assert timed_and_pending() == (0, 4)
    metrics.sync_began()
    metrics.change_received(EndpointSlice, change(None, new))  # Too late for this sync.
    metrics.sync_wrote({}, full=False)
    assert timed_and_pending() == (1, 1)


def test_ports_that_drop_for_lack_of_a_local_endpoint_are_counted():
    registry, local = CollectorRegistry(), service(internalTrafficPolicy="Local")
    metrics = Metrics(registry)
    name = "kubeproxy_sync_proxy_rules_no_local_endpoints_total"
    for node, counts in [("there", [1, 0]), ("here", [0, 0])]:
        metrics.sync_wrote(routes_of(local, [slice_of(endpoint("a", node))], "here"), full=False)
        assert counts == [
            registry.get_sample_value(name, {"ip_family": "IPv4", "traffic_policy": policy})
            for policy in ("internal", "external")
        ]
