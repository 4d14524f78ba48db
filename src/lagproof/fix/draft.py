"""What is known when changes are proposed, and the proposal as it grows."""

from dataclasses import dataclass, field
from typing import Any

from lagproof.diagnose import Diagnosis, Finding
from lagproof.diagnose.run import Run
from lagproof.diagnose.waits import sleep_for
from lagproof.fix.changes import Change
from lagproof.fix.servers import lines_for
from lagproof.manifest import Document, FieldPath
from lagproof.rehearse import Options
from lagproof.rehearse.containers import path_of
from lagproof.rehearse.plan import Plan
from lagproof.report.mending import Step


@dataclass
class Draft:
    diagnosis: Diagnosis
    plan: Plan
    options: Options
    native_sleep: bool  # Whether the user's cluster has the sleep action.
    findings: dict[str, Finding]  # Those to mend, by cause.
    changes: list[Change] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    @property
    def run(self) -> Run:
        return self.diagnosis.run

    @property
    def workload(self) -> Document:
        return self.plan.selection.workload

    def path_of(self, container: str) -> FieldPath:
        return path_of(self.plan.written, container)

    def change(self, path: FieldPath, value: Any, story: str, replacing: str | None = None) -> None:
        if self.workload.get(*path) != value:
            self.changes.append(Change(self.workload, path, value, story, replacing))

    def leave(self, cause: str, text: str | None = None, code: str = "") -> None:
        """To the user. Without a text, the finding's own remedy is given."""
        self.steps.append(Step(cause, "manifest", text or self.findings[cause].fix, code))

    def leave_to_app(self, cause: str, text: str) -> None:
        argv = [*self.plan.container.command, *self.plan.container.args]
        code = lines_for(argv, sleep_for(self.run.worst_lag), grpc="grpc" in self.options.clients)
        said = any(step.code == code for step in self.steps)
        self.steps.append(Step(cause, "app", text, "" if said else code))
