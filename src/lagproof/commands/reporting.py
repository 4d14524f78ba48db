"""From a run's recording to its verdict and reports."""

from collections.abc import Callable, Iterable, Sequence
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
    ignored: Sequence[str] = ()

    @property
    def _files(self) -> dict[str, str | None]:
        return {"--json": self.json_file, "--html": self.html, "--record": self.record}

    def check(self, inputs: Iterable[str], copies: Sequence[str] = ()) -> None:
        outputs.check(self._files, inputs, copies)

    def diagnose(self, facts: Sequence[Fact]) -> Diagnosis:
        return diagnose(facts, strict=self.strict, ignored=self.ignored)

    def report(self, facts: Sequence[Fact], fixed: fix.FixResult | None = None) -> Verdict:
        """Shows the verdict before it writes the files, so that a failed write cannot hide it."""
        console = Console(stderr="-" in self._files.values(), highlight=False)
        files: list[tuple[str | None, Callable[[], bytes]]] = [
            (self.record, lambda: jsonl.dump(facts))
        ]
        try:
            diagnosis = fixed.last if fixed else self.diagnose(facts)
            more = {"fix": fix.fields(fixed)} if fixed else {}
            files.append((self.json_file, lambda: json_result.to_json(diagnosis, **more)))
            files.append((self.html, lambda: to_html(diagnosis, fixed)))
            if fixed:
                fix.show(fixed, console)
            else:
                terminal.show(diagnosis, console)
        finally:  # Save the recording even after a bug: every report can be made from it.
            outputs.write_each(files)
        return fixed.verdict if fixed else diagnosis.verdict
