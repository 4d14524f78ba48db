"""The pods that are left during a rollout cannot carry the load."""

from lagproof.diagnose.causes import Cause
from lagproof.diagnose.evidence import Lost, RunEvidence
from lagproof.diagnose.finding import Finding


def _explain(evidence: RunEvidence, lost: Lost) -> Finding:
    run = evidence.run
    fewest, usual = run.fewest_routes(lost[-1])
    message = (
        f"The routes were down to {fewest} of {usual} pods, which could not carry "
        f"{run.setup.rate:g} requests a second."
    )
    return Finding(run.workload.locations.strategy, message, [evidence.advisor.keep_capacity()])


_SUMMARY = "Too few pods are left to carry the load."
CAUSE = Cause("overload", _SUMMARY, _explain, _explain, order=110, colour="#5b50e6")
