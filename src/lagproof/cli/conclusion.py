"""From a run's facts to its reports and its exit status."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import click
from rich.console import Console

from lagproof.cli import outputs
from lagproof.cli.commands import STATUS
from lagproof.diagnose import Diagnosis
from lagproof.recording import jsonl
from lagproof.recording.facts import Fact
from lagproof.report import machine, mending, terminal
from lagproof.report.html import to_html

html_option = click.option(
    "--html",
    metavar="FILE",
    help="Write the result as a web page; - is standard output.",
)
record_option = click.option(
    "--record", metavar="FILE", help="Save the recording, for `lagproof report`."
)


class Destinations(NamedTuple):
    json: str | None = None
    html: str | None = None
    record: str | None = None

    def check(self, inputs: Iterable[str], copies: Sequence[str] = ()) -> None:
        named = {f"--{flag}": name for flag, name in self._asdict().items()}
        outputs.check(named, inputs, copies)

    def keep(self, facts: list[Fact]) -> None:
        """To be called first: with the recording, everything else can be had again."""
        if self.record:
            outputs.write(self.record, jsonl.dump(facts))

    def report(self, diagnosis: Diagnosis, mended: mending.Mending | None = None) -> int:
        if self.json:
            more = {"fix": mending.fields(mended)} if mended else {}
            outputs.write(self.json, machine.to_json(diagnosis, **more))
        if self.html:
            outputs.write(self.html, to_html(diagnosis, mended))
        console = Console(stderr="-" in self, highlight=False)
        if mended:
            mending.show(mended, console)
        else:
            terminal.show(diagnosis, console)
        return STATUS[diagnosis.verdict]
