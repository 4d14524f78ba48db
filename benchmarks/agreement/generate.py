"""Makes cases from a seed, by combining manifest settings with the server's behaviours.

The server is cases/settings/server.py. Where it can be done, a fault is sized so that a rollout
under this load either meets it or does not, rather than meeting it by chance: a hook waits either
not at all or for longer than the lag, and a server that exits abruptly has slow requests.
"""

import random
from typing import NamedTuple

import yaml

from benchmarks.agreement.method import NODES

PORT = 8080
LABELS = {"app": "web"}
READY = {"httpGet": {"path": "/ready", "port": PORT}}
TCP = {"tcpSocket": {"port": PORT}}


class Case(NamedTuple):
    name: str
    kind: str  # Of the workload, or "drain".
    clients: list[str]
    traits: list[str]  # What was chosen, for a reader.
    manifest: str


def shell(script):
    return {"exec": {"command": ["sh", "-c", script]}}


# In each table, a choice has its weight and its value.
KINDS = {
    "Deployment": (11, "Deployment"),
    "StatefulSet": (3, "StatefulSet"),
    "DaemonSet": (3, "DaemonSet"),
    "drain": (3, "Deployment"),
}
CLIENTS = {"both": (7, ["fresh", "keepalive"]), "fresh": (2, ["fresh"]), "blind": (1, ["blind"])}
HOOKS = {
    "none": (3, None),
    "sleep-2": (4, {"sleep": {"seconds": 2}}),
    "sleep-4": (4, {"sleep": {"seconds": 4}}),
    "exec-sleep": (3, {"exec": {"command": ["sleep", "3"]}}),
    "exec-writes-tmp": (3, shell("touch /tmp/draining && sleep 3")),
    "exec-writes-etc": (2, shell("touch /etc/draining && sleep 3")),
    "exec-missing": (0.5, {"exec": {"command": ["/opt/drain"]}}),
    "exec-fails-late": (1, shell("sleep 3; exit 1")),
    "http": (2, {"httpGet": {"path": "/drain", "port": PORT}}),
    "http-named-port": (1, {"httpGet": {"path": "/drain", "port": "http"}}),
    "https": (1, {"httpGet": {"path": "/drain", "port": PORT, "scheme": "HTTPS"}}),
    "http-404": (0.5, {"httpGet": {"path": "/quit", "port": PORT}}),
    "tcp": (0.5, TCP),
}
READINESS = {
    "http": (10, READY),
    "http-named-port": (2, {"httpGet": {"path": "/ready", "port": "http"}}),
    "http-twice": (1, {**READY, "successThreshold": 2}),
    "tcp": (3, TCP),
    "exec-true": (1, {"exec": {"command": ["true"]}, "initialDelaySeconds": 1}),
    "none": (2, None),
}
LIVENESS = {
    "none": (14, None),
    "http": (3, {**READY, "periodSeconds": 3, "initialDelaySeconds": 4}),
    "tcp": (1, {**TCP, "periodSeconds": 3, "initialDelaySeconds": 4}),
    "wrong-path": (1, {"httpGet": {"path": "/healthz", "port": PORT}, "periodSeconds": 6}),
    "unknown-port-name": (1, {"httpGet": {"path": "/", "port": "admin"}, "periodSeconds": 2}),
}
STARTUP = {"none": (7, None), "http": (1, {**READY, "periodSeconds": 1, "failureThreshold": 30})}
SECURITY = {
    "none": (10, None),
    "read-only-root": (3, {"readOnlyRootFilesystem": True}),
    "user": (3, {"runAsUser": 1000}),
    "restricted": (
        2,
        {
            "runAsUser": 65532,
            "runAsNonRoot": True,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    ),
}
LIMITS = {
    "none": (12, None),
    "memory-64Mi": (2, {"memory": "64Mi"}),
    "memory-256Mi": (2, {"memory": "256Mi"}),
    "cpu-200m": (2, {"cpu": "200m"}),
    "cpu-and-memory": (2, {"cpu": "1", "memory": "256Mi"}),
}
GRACE = {"30": (8, 30), "10": (4, 10), "5": (2, 5), "2": (1, 2)}
STOPPING = {
    "drains": (12, ""),
    "serves-on": (3, "--serve-for 3"),
    "serves-on-unready": (2, "--serve-for 3 --unready-on-term"),
    "allocates": (2, "--alloc-on-term 100"),
    "exits": (1.5, "--on-term exit"),
    "drains-on-sigquit": (1, "--on-term exit --quit-drains"),
    "no-handler": (1.5, "--on-term none"),
}
ABRUPT = {"allocates", "exits", "drains-on-sigquit", "no-handler"}
STARTING = {
    "at-once": (12, ""),
    "listens-late": (3, "--listen-after 2.5"),
    "warms-up": (2, "--warm-up 2.5"),
    "stalls": (1, "--stall 2"),
    "burns-cpu": (1, "--burn 0.3"),
}
ANSWERS = {
    "quick": (8, "--duration 0.02"),
    "rarely-slow": (1, "--duration 0.02 --slow-every 25 --slow 2"),
    "slow": (4, "--duration 0.4"),
    "very-slow": (2, "--duration 0.9"),
    "unframed": (0.5, "--unframed --duration 0.9"),
}
DEPLOYMENT_STRATEGIES = {
    "default": (6, None),
    "surge-all": (3, {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}),
    "no-surge": (3, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}),
    "one-each": (2, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}),
    "all-unavailable": (1, {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": "100%"}}),
    "recreate": (0.7, {"type": "Recreate"}),
}
STATEFUL_SET_STRATEGIES = {
    "ordered": (3, {}),
    "parallel": (1, {"podManagementPolicy": "Parallel"}),
    "max-unavailable": (
        1,
        {
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"rollingUpdate": {"maxUnavailable": 3}},
        },
    ),
}
DAEMON_SET_STRATEGIES = {
    "default": (3, None),
    "surge": (3, {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}),
    "two-unavailable": (2, {"rollingUpdate": {"maxUnavailable": 2}}),
    "all-unavailable": (1, {"rollingUpdate": {"maxUnavailable": "100%"}}),
}
DISRUPTION_BUDGETS = {
    "none": (3, None),
    "max-unavailable-1": (4, {"maxUnavailable": 1}),
    "min-available-1": (2, {"minAvailable": 1}),
    "min-available-half": (1, {"minAvailable": "50%"}),
    "max-unavailable-0": (1, {"maxUnavailable": 0}),
}


class Chooser:
    """Draws from the tables, and keeps the name of each choice."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.chosen = {}

    def pick(self, trait, table, *, without=()):
        names = [name for name in table if name not in without]
        [self.chosen[trait]] = self.random.choices(names, [table[name][0] for name in names])
        return table[self.chosen[trait]][1]

    def sometimes(self, trait, odds):
        if self.random.random() < odds:
            self.chosen[trait] = "yes"
        return trait in self.chosen


def generate(seed, number):
    """A case depends only on its seed and number, so a longer run extends a shorter one."""
    choose = Chooser(f"{seed}/{number}")
    kind = choose.pick("kind", KINDS)
    clients = choose.pick("clients", CLIENTS)
    # Its own port, so that cases which roll at the same time do not compete for one.
    host_port = 20000 + number if choose.sometimes("hostPort", 0.1) else None
    template = {"metadata": {"labels": LABELS}, "spec": pod_spec(choose, host_port)}
    spec = {"selector": {"matchLabels": LABELS}, **workload_spec(choose), "template": template}
    service = {"selector": LABELS, "ports": [{"port": 80, "targetPort": "http"}]}
    if kind == "DaemonSet" and choose.sometimes("localTraffic", 0.25):
        service["internalTrafficPolicy"] = "Local"
    objects = [("v1", "Service", service), ("apps/v1", kind, spec)]
    # A PodDisruptionBudget limits only a drain, but a rollout must ignore it too.
    has_pdb = choose.chosen["kind"] == "drain" or choose.random.random() < 0.1
    if has_pdb and (limit := choose.pick("pdb", DISRUPTION_BUDGETS)):
        pdb = {"selector": {"matchLabels": LABELS}, **limit}
        objects.append(("policy/v1", "PodDisruptionBudget", pdb))
    category = choose.chosen.pop("kind")
    traits = [f"{trait}={name}" for trait, name in choose.chosen.items()]
    return Case(f"case-{number:03}", category, clients, traits, to_yaml(objects))


def control_case():
    """A server on each node that answers at once."""
    command = ["/usr/bin/python3", "server.py", "--duration", "0"]
    pod = {"containers": [{"name": "web", "command": command}]}
    template = {"metadata": {"labels": LABELS}, "spec": pod}
    spec = {"selector": {"matchLabels": LABELS}, "template": template}
    service = {"selector": LABELS, "ports": [{"port": PORT}]}
    manifest = to_yaml([("v1", "Service", service), ("apps/v1", "DaemonSet", spec)])
    return Case("control", "DaemonSet", [], [], manifest)


def to_yaml(objects):
    documents = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": "web"}, "spec": spec}
        for version, kind, spec in objects
    ]
    return yaml.dump_all(documents, Dumper=NoAliases, sort_keys=False)


def workload_spec(choose):
    """Two pods with a host port cannot share a node, so choices that would hang are left out."""
    kind, has_host_port = choose.chosen["kind"], "hostPort" in choose.chosen
    spec = {"minReadySeconds": 2} if choose.sometimes("minReadySeconds", 0.15) else {}
    if kind == "DaemonSet":
        without = {"surge"} if has_host_port else ()
        strategy = choose.pick("strategy", DAEMON_SET_STRATEGIES, without=without)
        return without_nulls({**spec, "updateStrategy": strategy})
    counts = {"1": (1, 1), "2": (4, 2), "3": (3, 3), "4": (3 if kind == "drain" else 0, 4)}
    crowded = [name for name in counts if has_host_port and int(name) >= NODES]
    spec["replicas"] = choose.pick("replicas", counts, without=crowded)
    if kind == "StatefulSet":
        return {**spec, "serviceName": "web", **choose.pick("strategy", STATEFUL_SET_STRATEGIES)}
    if kind == "Deployment":
        spec["strategy"] = choose.pick("strategy", DEPLOYMENT_STRATEGIES)
    return without_nulls(spec)


def pod_spec(choose, host_port):
    stopping = choose.pick("stopping", STOPPING)
    abrupt = choose.chosen["stopping"] in ABRUPT
    answers = choose.pick("answers", ANSWERS, without={"quick", "rarely-slow"} if abrupt else ())
    flags = f"{stopping} {answers} {choose.pick('starting', STARTING)}"
    # A server with no handler may use the whole grace period, and a long one only wastes time.
    no_handler = choose.chosen["stopping"] == "no-handler"
    grace = choose.pick("grace", GRACE, without={"30", "10"} if no_handler else ())
    # The API refuses a sleep action that is longer than the grace period.
    lifecycle = {"preStop": choose.pick("hook", HOOKS, without={"sleep-4"} if grace < 4 else ())}
    if choose.sometimes("stopSignal", 0.8 if "--quit-drains" in stopping else 0.05):
        lifecycle["stopSignal"] = "SIGQUIT"
    if choose.sometimes("postStart", 0.08):
        lifecycle["postStart"] = {"sleep": {"seconds": 2}}
    readiness, limits = choose.pick("readiness", READINESS), choose.pick("limits", LIMITS)
    container = {
        "name": "web",
        "image": "example.invalid/web:1",
        "command": ["/usr/bin/python3", "server.py", *flags.split()],
        "ports": [without_nulls({"name": "http", "containerPort": PORT, "hostPort": host_port})],
        "lifecycle": without_nulls(lifecycle) or None,
        "readinessProbe": {**readiness, "periodSeconds": 1} if readiness else None,
        "livenessProbe": choose.pick("liveness", LIVENESS),
        "startupProbe": choose.pick("startup", STARTUP),
        "securityContext": choose.pick("security", SECURITY),
        "resources": {"limits": limits} if limits else None,
    }
    spec = {"terminationGracePeriodSeconds": grace}
    if "stopSignal" in lifecycle:
        spec["os"] = {"name": "linux"}
    if choose.sometimes("shareProcessNamespace", 0.4 if no_handler else 0.08):
        spec["shareProcessNamespace"] = True
    if choose.sometimes("tmpVolume", 0.25):
        spec["volumes"] = [{"name": "tmp", "emptyDir": {}}]
        container["volumeMounts"] = [{"name": "tmp", "mountPath": "/tmp"}]
    return {**spec, "containers": [without_nulls(container)]}


def without_nulls(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


class NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True
