"""`rehearse --fix`, and the single rehearsal that it repeats."""

import re
from collections.abc import Sequence

import click
from rich.console import Console

from lagproof import manifest
from lagproof.cli.conclusion import Destinations
from lagproof.cli.signals import run_until_interrupted
from lagproof.diagnose import diagnose
from lagproof.fix import Copies, mend
from lagproof.fix.rounds import Trial
from lagproof.recording.facts import Fact
from lagproof.recording.recorder import Recorder
from lagproof.rehearse import Options, rehearse
from lagproof.report.progress import progress

Version = tuple[int, int]


def _version(_ctx: object, _param: object, value: str | None) -> Version | None:
    if value is None:
        return None
    if not (found := re.fullmatch(r"v?(1)\.([0-9]{1,3})([.+-]\S*)?", value)):
        raise click.BadParameter("write it as `kubectl version` does, such as 1.29 or v1.29.4.")
    return int(found[1]), int(found[2])


fix_option = click.option(
    "--fix", metavar="DIR", help="Write mended copies of the manifests there, and rehearse them."
)
version_option = click.option(
    "--kubernetes-version",
    "version",
    metavar="1.N",
    callback=_version,
    help="Your cluster's, so that --fix writes only what it has.  [default: 1.30 or later]",
)


def rehearse_and_conclude(
    paths: Sequence[str],
    options: Options,
    to: Destinations,
    *,
    fix: str | None,
    version: Version | None,
    strict: bool,
) -> int:
    if fix in ("", "-"):
        raise click.UsageError("--fix needs a folder, as in `--fix mended`.")
    if version and not fix:
        raise click.UsageError("--kubernetes-version needs --fix DIR.")
    copies = Copies(paths, fix) if fix else None
    documents = copies.documents if copies else manifest.read(paths)
    to.check({*paths, *(each.file for each in documents)}, copies.paths if copies else ())
    recordings: list[list[Fact]] = []

    def run(documents: Sequence[manifest.Document]) -> Trial:
        recorder, console = Recorder(), Console(stderr=True)
        if recordings:
            console.print("rehearsing the mended copies", highlight=False)
        with progress(console) as listener:
            recorder.listen(listener)
            rehearsed = run_until_interrupted(rehearse(documents, paths, options, recorder))
        recordings.append(recorder.facts)
        if not copies:
            to.keep(recorder.facts)
        return Trial(diagnose(recorder.facts, strict=strict), rehearsed)

    if copies is None:
        return to.report(run(documents).diagnosis)
    mending = mend(copies, run, options, version)
    to.keep(recordings[-1])
    return to.report(mending.last, mending)
