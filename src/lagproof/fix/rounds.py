"""Rehearse, edit, and rehearse again. One fault can hide another, so there may be more rounds."""

from collections.abc import Callable, Sequence

from lagproof.diagnose import Diagnosis
from lagproof.diagnose import remedies as r
from lagproof.fix.availability import edit_availability
from lagproof.fix.copies import Copies
from lagproof.fix.draft import Draft
from lagproof.fix.shutdown import edit_shutdown
from lagproof.manifest import Document
from lagproof.manifest.editing import EditError
from lagproof.recording.facts import Fact
from lagproof.rehearse import Options, Rehearsal
from lagproof.rehearse.plan import Plan
from lagproof.report.fix import FixResult, Step

_ROUNDS = 3


def fix(
    copies: Copies,
    rehearse: Callable[[Sequence[Document]], Rehearsal],
    diagnose: Callable[[Sequence[Fact]], Diagnosis],
    options: Options,
) -> FixResult:
    first = last = rehearse(copies.documents)
    before = diagnosis = diagnose(first.facts)
    changes: list[str] = []
    app_steps: list[Step] = []
    for rounds_left in range(_ROUNDS, -1, -1):
        draft = propose(diagnosis, last.plan, options)
        steps = draft.steps
        if not draft.changes:
            break
        try:
            if not rounds_left:
                raise EditError(f"{_ROUNDS} rounds of changes were not enough")
            copies.apply(draft.changes)
        except EditError as error:
            steps = [
                Step(f.cause, "manifest", f"{f.fix} Not done here: {error}.")
                for f in draft.findings
            ]
            break
        changes += (change.summary for change in draft.changes)
        app_steps = [step for step in steps if step.where == "app"] or app_steps
        copies.save()
        last = rehearse(copies.documents)
        diagnosis = diagnose(last.facts)
    if not changes:
        copies.save()
    if diagnosis.verdict == "pass" and not steps:
        steps = app_steps  # A race in the app is still there, even if the last run did not hit it.
    diff, patches = copies.diff(first.mask), copies.save_patches()
    return FixResult(
        before, diagnosis if changes else None, changes, steps, diff, copies.paths, patches
    )


def propose(diagnosis: Diagnosis, plan: Plan, options: Options) -> Draft:
    found = [] if diagnosis.verdict == "inconclusive" else diagnosis.findings
    # A warning is fixed if warnings alone fail the run, or if it is a measured gap in the routes.
    strict = diagnosis.verdict == "fail" and all(f.severity != "error" for f in found)
    to_fix = [f for f in found if strict or f.severity == "error" or f.cause == "stale-route"]
    draft = Draft(diagnosis, plan, options, to_fix)
    edit_shutdown(draft)
    edit_availability(draft)
    for cause, remedy in draft.remedies(r.Remedy):
        if isinstance(remedy, r.AppChange | r.ServerSetting):
            draft.leave_to_app(cause, remedy)
        elif isinstance(remedy, r.StopSignal | r.ManifestChange | r.Investigate):
            draft.leave(cause, remedy.text)
    return draft
