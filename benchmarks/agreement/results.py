"""The results of one seed, appended to files as they come, so that either half can be resumed."""

import hashlib
import json
from collections import defaultdict

from benchmarks.agreement import method
from benchmarks.agreement.generate import Case, generate
from harness import ROOT

TERMS = [method.NODES, method.RATE, method.REQUEST_TIMEOUT, method.MIN_SYNC_PERIOD, method.LAG]


def source_digest():
    """Rehearsals count only for the lagproof that made them."""
    files = sorted((ROOT / "src" / "lagproof").rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class Results:
    def __init__(self, folder, seed):
        self.folder, self._seed, self._source = folder / f"seed-{seed}", seed, source_digest()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.cases = {}  # As they were rolled, even if the generator has changed since.
        self.runs = defaultdict(list)  # The undisturbed real rollouts of each case.
        self.disturbed = 0
        for line in self._read("real.jsonl"):
            if line["terms"] != TERMS:
                raise SystemExit(f"{self.folder} was rolled under another load or lag: remove it")
            self._note_real(Case(**line["case"]), line["result"])
        self.rehearsals = {
            line["name"]: line["result"]
            for line in self._read("rehearsals.jsonl")
            if line["source"] == self._source
        }

    def to_roll(self, count, runs):
        cases = (generate(self._seed, number) for number in range(1, count + 1))
        return [self.cases.get(c.name, c) for c in cases if self.needs_rollout(c.name, runs)]

    def needs_rollout(self, name, runs):
        done = self.runs.get(name, ())
        return len(done) < runs and not any(map(method.clearly_failed, done))

    def add_real(self, case, result):
        self._append("real.jsonl", {"case": case._asdict(), "terms": TERMS, "result": result})
        self._note_real(case, result)

    def add_rehearsal(self, name, result):
        self._append("rehearsals.jsonl", {"name": name, "source": self._source, "result": result})
        self.rehearsals[name] = result

    def describe_real(self, name):
        def describe(run):
            errors = ", ".join(f"{count} {kind}" for kind, count in run["errors"].items())
            return "drain blocked" if run["drain_blocked"] else errors or f"0 of {run['sent']} lost"

        return "; ".join(map(describe, self.runs[name]))

    def _note_real(self, case, result):
        self.cases[case.name] = case
        if result["disturbed"]:
            self.disturbed += 1
        else:
            self.runs[case.name].append(result)

    def _read(self, name):
        path = self.folder / name
        return map(json.loads, path.read_text().splitlines()) if path.exists() else ()

    def _append(self, name, line):
        with (self.folder / name).open("a") as file:
            file.write(json.dumps(line) + "\n")
