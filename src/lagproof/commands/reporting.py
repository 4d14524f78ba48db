"""From a run's recording to its verdict and reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console

from lagproof.commands import outputs
from lagproof.diagnose import Diagnosis, diagnose
from lagproof.diagnose.verdict import Verdict
from lagproof.recording import jsonl
from lagproof.recording.facts import Fact
from lagproof.report import fix, json_result, terminal
from lagproof.report.html import to_html


@dataclass(frozen=True)
class Reporting:
    json_file: str | None = None
    html: str | None = None
    record: str | None = None
    strict: bool = False

    @property
    def _files(self) -> dict[str, str | None]:
        return {"--json": self.json_file, "--html": self.html, "--record": self.record}

    def check(self, inputs: Iterable[str], copies: Sequence[str] = ()) -> None:
        outputs.check(self._files, inputs, copies)

    def diagnose(self, facts: Sequence[Fact]) -> Diagnosis:
        return diagnose(facts, strict=self.strict)

    def report(self, facts: Sequence[Fact], fixed: fix.FixResult | None = None) -> Verdict:
        if self.record:  # First, since every other output can be made from it again.
            outputs.write(self.record, jsonl.dump(facts))
        diagnosis = fixed.last if fixed else self.diagnose(facts)
        if self.json_file:
            more = {"fix": fix.fields(fixed)} if fixed else {}
            outputs.write(self.json_file, json_result.to_json(diagnosis, **more))
        if self.html:
            outputs.write(self.html, to_html(diagnosis, fixed))
        console = Console(stderr="-" in self._files.values(), highlight=False)
        if fixed:
            fix.show(fixed, console)
        else:
            terminal.show(diagnosis, console)
        return diagnosis.verdict
