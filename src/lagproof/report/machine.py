"""The `--json` document. Its fields are a promise: add to them, but never change one."""

import msgspec

from lagproof.diagnose import Diagnosis
from lagproof.recording.facts import InconclusiveReason
from lagproof.report.text import output_of

SCHEMA = 1


def to_json(diagnosis: Diagnosis, **more: object) -> bytes:
    return encode(fields(diagnosis) | more)


def encode(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def fields(diagnosis: Diagnosis) -> dict[str, object]:
    setup = diagnosis.run.setup
    return {
        "schema": SCHEMA,
        "verdict": diagnosis.verdict,
        "sent": diagnosis.sent,
        "lost": diagnosis.lost,
        "tolerated_lag_s": diagnosis.tolerated_lag,
        "findings": diagnosis.findings,
        "inconclusive": [_doubt(doubt, diagnosis) for doubt in diagnosis.doubts],
        "streams": diagnosis.streams,
        "not_modelled": setup.not_modelled,
        "notes": setup.notes,
        "sandbox": setup.sandbox,
    }


def _doubt(doubt: InconclusiveReason, diagnosis: Diagnosis) -> dict[str, str | None]:
    pod = diagnosis.run.pods.get(doubt.pod or "")
    return {
        "code": doubt.code,
        "reason": doubt.reason,
        "fix": doubt.remedy,
        "pod": pod.name if pod else None,
        "output": output_of(pod) if pod else None,
    }
