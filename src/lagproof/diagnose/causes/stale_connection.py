"""A client writes to a kept-alive connection just as the server closes it."""

from lagproof.diagnose import remedies as r
from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import ClusterEvidence, Lost, RunEvidence
from lagproof.diagnose.finding import Finding
from lagproof.recording import facts as f

_ANNOUNCE = (
    "In the app: on the stop signal, keep serving open connections for a few seconds and answer "
    "with `Connection: close`. A preStop sleep moves only new connections."
)
_GO_AWAY = "In the app: on the stop signal, stop gracefully, which sends GOAWAY."


def _from_run(evidence: RunEvidence, lost: Lost) -> Finding | None:
    run = evidence.run
    if lost and all(x.ended < run.pods[x.pod].deleted for x in lost if x.pod):
        message = "Clients wrote to idle connections just as a running server closed them."
        text = "Raise the server's keep-alive time-out above its clients'."
        return Finding(
            run.workload.locations.command, message, [r.ServerSetting(text, "keep-alive")]
        )
    return _on_shutdown(evidence, lost, sum(p.unannounced_closes for p in run.healthy_deleted_pods))


def _from_cluster(evidence: ClusterEvidence, lost: Lost) -> Finding | None:
    closes = evidence.run.all(f.ClosedUnannounced)
    count = sum(evidence.timing.within("stale-connection", close.at) for close in closes)
    return _on_shutdown(evidence, lost, count)


def _on_shutdown(evidence: RunEvidence, lost: Lost, closes: int) -> Finding | None:
    grpc = evidence.run.setup.clients == ["grpc"]
    if lost:
        message = (
            f"Clients wrote to kept-alive connections ({len({x.connection for x in lost})}) that "
            "a stopping server was closing, or had closed, without announcing it."
        )
    elif closes:  # A race of a millisecond is rarely hit at a modest rate, but it is still there.
        message = (
            f"Stopping pods closed {closes} pooled connections with no "
            f"{'GOAWAY' if grpc else '`Connection: close`'}. A request that is written at that "
            "moment is lost, as is one that is running if the server does not drain. A higher "
            "--rate makes both likelier."
        )
    else:
        return None
    change = r.AppChange(_GO_AWAY if grpc else _ANNOUNCE, "announce-close")
    at = evidence.run.workload.locations.command
    return Finding(at, message, [evidence.advisor.app_change(change)])


_SUMMARY = "A server closes kept-alive connections without announcing it."
CAUSE = Cause("stale-connection", _SUMMARY, 70, _from_run, _from_cluster, None, "#1f74e0", True)
