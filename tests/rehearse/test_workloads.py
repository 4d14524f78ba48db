"""StatefulSets, DaemonSets and drains, over several nodes."""

import pytest

from tests.rehearse.support import (
    QUICK,
    SERVER,
    deployment,
    errors,
    rehearse_each,
    service,
    sleeping,
)

pytestmark = pytest.mark.real_time

# One request at a time, 50 ms each: 20 a second.
SERIAL = """
import http.server, signal, sys, threading, time
turn = threading.Lock()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        busy = self.path != "/ready" and not turn.acquire(timeout=0.3)
        if self.path != "/ready" and not busy:
            time.sleep(0.05)
            turn.release()
        self.send_response(503 if busy else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 100
Server(("", 8080), Handler).serve_forever()
"""
LATE = [*QUICK, "--lag", "0.4"]
DRAIN = [*QUICK, "--event", "drain"]


def workload(kind, hook=1, command=SERVER, **spec):
    made = deployment(spec=spec, command=command, lifecycle=sleeping(hook) if hook else {})
    return [service(), {**made, "kind": kind}]


def budget(name="web", **limit):
    spec = {"selector": {"matchLabels": {"app": "web"}}, **limit}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    return {**kind, "metadata": {"name": name}, "spec": spec}


def rolling(**limits):
    return {"updateStrategy": {"rollingUpdate": limits}}


@pytest.fixture(scope="module")
def results(namespaces, tmp_path_factory):
    serial = ["python3", "-c", SERIAL]
    local = service(internalTrafficPolicy="Local")
    four = workload("Deployment", command=serial, replicas=4)
    heavy = [*DRAIN, "--nodes", "2", "--rate", "51"]
    runs = {
        "stateful": (workload("StatefulSet", replicas=2), *LATE),
        "stateful bare": (workload("StatefulSet", hook=0, replicas=2), *LATE),
        "local": ([local, workload("DaemonSet")[1]], *QUICK, "--nodes", "2"),
        "local surging": (
            [local, workload("DaemonSet", **rolling(maxSurge=1, maxUnavailable=0))[1]],
            *(*QUICK, "--nodes", "2"),
        ),
        "thin": (
            workload("DaemonSet", command=serial, **rolling(maxUnavailable=2)),
            *(*QUICK, "--rate", "39"),
        ),
        "budgeted": ([*four, budget(maxUnavailable=1)], *heavy),
        "unbudgeted": (four, *heavy),
        "strict": ([*workload("Deployment", replicas=2), budget(minAvailable="60%")], *DRAIN),
        "twice": (
            [*workload("StatefulSet", replicas=2), *(budget(n, maxUnavailable=1) for n in "ab")],
            *DRAIN,
        ),
    }
    return rehearse_each(tmp_path_factory.mktemp("workloads"), runs)


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("stateful bare", "stale-route", "on node-1"),
        ("local", "no-endpoints", "maxSurge: 1"),
        ("thin", "overload", "down to 1 of 3"),
        ("unbudgeted", "overload", "PodDisruptionBudget"),
        ("strict", "drain-blocked", "allows no eviction"),
        ("twice", "drain-blocked", "`a` and `b` select the same pods"),
    ],
)
def test_a_fault_is_named(results, name, cause, words):
    result = results[name]
    assert (result["status"], errors(result)) == (1, [cause]), result["text"]
    assert words in result["text"]


@pytest.mark.parametrize("name", ["stateful", "local surging", "budgeted"])
def test_the_same_workload_with_the_remedy_passes(results, name):
    assert results[name]["verdict"] == "pass", results[name]["text"]
