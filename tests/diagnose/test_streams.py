import pytest

from lagproof.diagnose import diagnose
from lagproof.diagnose.streams import Streams
from lagproof.recording import facts as f
from lagproof.recording import jsonl
from tests.support.facts import rollout

LATE = 14.0  # The signal, after the routes have left.


def stream(number, ended, *, orderly=False, pod="old"):
    ending = "close code 1012" if orderly else "no close frame"
    return (
        f.Request(1, 1.01, 0, "websocket", 0, "ok", pod, 100 + number, status=101, held=True),
        f.StreamEnded(ended, pod, "websocket", 100 + number, 1.01, ending, orderly),
    )


def diagnosed(*facts):
    return diagnose(jsonl.load(jsonl.dump(rollout(*facts, signal=LATE)), "run"))


def test_streams_that_end_in_order_are_no_loss_and_their_bunching_is_measured():
    ends = [14.1, 14.11, 14.12, 14.9, 17]
    result = diagnosed(*(x for n, at in enumerate(ends) for x in stream(n, at, orderly=True)))
    assert (result.verdict, result.findings) == ("pass", [])
    assert result.streams == Streams(5, 0, 0, 3, 4)


def test_a_cut_stream_is_one_request_lost_and_is_no_slow_request():
    result = diagnosed(*stream(0, 14.5), *stream(1, 14.5, orderly=True))
    [finding] = result.findings
    assert (result.verdict, result.sent, finding.cause, finding.lost) == (
        ("fail", 7, "stream-cut", 1)
    )
    assert "0.50 s after the stop signal. Seen as: no close frame (1)" in finding.message
    assert result.run.longest_request < 0.1


def test_streams_that_hold_a_pod_until_sigkill_are_named():
    result = diagnosed(*stream(0, 44.01), f.Killed(44, "old"))
    [finding] = result.findings
    assert (finding.cause, result.streams.held_until_sigkill) == ("stream-cut", 1)
    assert "until SIGKILL, 30 s after" in finding.message


@pytest.mark.parametrize(("at", "cause"), [(1.5, "baseline"), (6, "unexplained")])
def test_a_cut_that_no_stop_explains_is_not_blamed_on_one(at, cause):
    assert list(diagnosed(*stream(0, at)).losses) == [cause]


def test_no_stream_on_a_stopping_pod_proves_nothing():
    result = diagnosed(*stream(0, 14.5, orderly=True, pod="other"))
    assert result.verdict == "inconclusive"
    assert result.inconclusive[0].code == "streams-untested"


@pytest.mark.parametrize(("at", "causes"), [(14.2, ["stale-connection"]), (5, [])])
def test_a_stopping_pods_unannounced_close_is_a_warning(at, causes):
    result = diagnosed(f.ClosedUnannounced(at, "old", "grpc"))
    assert (result.verdict, [each.cause for each in result.findings]) == ("pass", causes)


def test_a_stream_to_a_crashed_pod_is_not_a_fault_of_its_shutdown():
    opened, ended = stream(0, 6)
    result = diagnosed(opened, ended, f.ContainerExited(6, "old", 1))
    assert "exited by itself" in result.findings[0].message


def test_an_earlier_request_on_a_cut_streams_connection_was_served():
    earlier = f.Request(0.95, 0.96, 0, "fresh", 0, "ok", "old", 100, status=200)
    assert diagnosed(earlier, *stream(0, 14.5)).lost == 1
