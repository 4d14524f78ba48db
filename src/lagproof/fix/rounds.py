"""Rehearse, mend, and rehearse again. One fault can hide another, so there may be more rounds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lagproof.diagnose import Diagnosis, Finding
from lagproof.fix.copies import Copies
from lagproof.fix.draft import Draft
from lagproof.fix.serving import mend_serving
from lagproof.fix.stopping import mend_stopping
from lagproof.manifest import Document
from lagproof.manifest.editing import EditError
from lagproof.rehearse import Options
from lagproof.rehearse.rehearsal import Rehearsed
from lagproof.report.mending import Mending, Step

_ROUNDS = 3
_SLEEP_ACTION = (1, 30)


class Trial(NamedTuple):
    diagnosis: Diagnosis
    rehearsed: Rehearsed


def mend(
    copies: Copies,
    rehearse: Callable[[Sequence[Document]], Trial],
    options: Options,
    version: tuple[int, int] | None,
) -> Mending:
    """`version` is that of the user's Kubernetes, if it is known."""
    first = trial = rehearse(copies.documents)
    stories: list[str] = []
    caveats: list[Step] = []
    for left in range(_ROUNDS, -1, -1):
        draft = propose(trial, options, version)
        steps = draft.steps
        if not draft.changes:
            break
        try:
            if not left:
                raise EditError(f"{_ROUNDS} rounds of changes were not enough")
            copies.apply(draft.changes)
        except EditError as error:
            found = draft.findings.values()
            steps = [Step(f.cause, "manifest", f"{f.fix} Not done here: {error}.") for f in found]
            break
        stories += (change.story for change in draft.changes)
        caveats = [step for step in steps if step.where == "app"] or caveats
        copies.save()
        trial = rehearse(copies.documents)
    if not stories:
        copies.save()
    if trial.diagnosis.verdict == "pass" and not steps:
        steps = caveats  # A race that one run did not lose is still there.
    return Mending(
        before=first.diagnosis,
        after=trial.diagnosis if stories else None,
        changes=stories,
        steps=steps,
        diff=copies.diff(first.rehearsed.mask),
        files=copies.paths,
        patches=copies.save_patches(),
    )


def propose(trial: Trial, options: Options, version: tuple[int, int] | None) -> Draft:
    diagnosis = trial.diagnosis
    # A warning is mended if it alone fails the run, or if it is a measured gap in the routes.
    strictly = diagnosis.verdict == "fail" and all(
        f.severity != "error" for f in diagnosis.findings
    )
    findings: dict[str, Finding] = {
        each.cause: each
        for each in diagnosis.findings
        if each.severity == "error" or each.cause == "stale-route" or strictly
    }
    native = version is None or version >= _SLEEP_ACTION
    draft = Draft(diagnosis, trial.rehearsed.plan, options, native, findings)
    if diagnosis.verdict != "inconclusive":
        mend_stopping(draft)
        mend_serving(draft)
        if not draft.changes:
            _leave_the_rest(draft)
    return draft


def _leave_the_rest(draft: Draft) -> None:
    """So that "only the app can" is never said while a loss is unaccounted for."""
    told = {step.cause for step in draft.steps}
    if "signal-ignored" in told:
        told.add("killed-at-deadline")
    for cause, finding in draft.findings.items():
        if finding.lost and cause not in told and all(s.where == "app" for s in draft.steps):
            draft.leave(cause)
