"""Recordings that are written in the test, to test what is concluded from them."""

import msgspec

from lagproof.recording import facts as f

PLACES = f.SourceLocations(*(f.SourceLocation("web.yaml", line) for line in range(1, 7)))
ROLLOUT, DELETED, SIGNAL = 2.0, 10.0, 10.04


def setup(*, clients=("fresh", "keepalive"), **changes):
    workload = f.Workload("Deployment", "web", 2, False, 30, "serve", None, "httpGet", PLACES)
    workload = msgspec.structs.replace(workload, container="web", **changes)
    return f.RunStarted(0, workload, 2, 1, 100, list(clients), ["GET /"], "namespaces", "", [], [])


def remedies(finding):
    """Each remedy's kind and values, without its text."""
    described = map(msgspec.to_builtins, finding.remedies)
    return [tuple(value for key, value in each.items() if key != "text") for each in described]


def request(at, ended, outcome, pod="old", *, connected=True, late=0, **more):
    connection = 1 if connected else None
    return f.Request(at, ended, late, "fresh", 0, outcome, pod, connection, **more)


def rollout(*extra, signal=SIGNAL, accepted=None, turned_away=None, unrouted=12.0, **changes):
    """`new` replaces `old` beside `other`. `old` is deleted at 10 s, and unrouted at 12 s."""
    return [
        setup(**changes),
        f.PodAdded(0, "old", "web-old"),
        f.PodAdded(0, "other", "web-other"),
        f.EndpointsChanged(0.5, ["old", "other"]),
        f.RulesSynced(0.5, ["old", "other"]),
        f.BaselineStarted(0.9),
        request(1, 1.02, "ok", status=200),
        f.RolloutStarted(ROLLOUT),
        f.PodAdded(3, "new", "web-new"),
        f.RulesSynced(5, ["old", "other", "new"]),
        request(7, 7.02, "ok", "new", status=200),
        *(request(at, at + 0.02, "ok", status=200) for at in (8.1, 8.2, 9.99)),
        f.PodDeleted(DELETED, "old", 30),
        f.EndpointsChanged(DELETED + 0.01, ["other", "new"]),
        f.SignalSent(signal, "old", "SIGTERM", handled=True),
        f.AcceptedUntil(accepted or signal, "old", turned_away),
        f.RulesSynced(unrouted, ["other", "new"]),
        *extra,
        f.RunFinished(60),
    ]
