"""What `measure` and `verify` share: naming a cluster, and asking before it is touched."""

import sys
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lagproof.commands.signals import run_until_interrupted
from lagproof.kube import Client
from lagproof.live.access import Destination
from lagproof.live.errors import Refused
from lagproof.live.templates import PodStyle, read_override
from lagproof.report.text import printable

R = TypeVar("R")


@dataclass(frozen=True)
class RealCluster:
    context: str
    kubeconfig: str | None
    yes: bool
    image: str
    pod_template: str | None

    @property
    def input_files(self) -> list[str]:
        return [name for name in (self.kubeconfig, self.pod_template) if name]

    @property
    def _destination(self) -> Destination:
        return Destination(self.context, self.kubeconfig)

    def pod_style(self) -> PodStyle:
        return PodStyle(self.image, read_override(self.pod_template) if self.pod_template else {})

    def run(self, work: Callable[[Client], Coroutine[Any, Any, R]]) -> R:
        """Connects to the cluster and runs `work`, which can still clean up after Ctrl-C."""

        async def connected() -> R:
            async with self._destination.connect() as client:
                return await work(client)

        return run_until_interrupted(connected())

    def confirm(self, steps: Sequence[str]) -> None:
        """Shows what will be done, even with --yes, so that a pipeline's log has it."""
        warn(f"In context {self.context} ({self._destination.server}), lagproof will:")
        for step in steps:
            warn(f"  - {step}")
        if self.yes:
            return
        if not (sys.stdin and sys.stdin.isatty()):
            raise Refused("Nothing was changed: there is no terminal to ask. Give --yes.")
        print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused("Nothing was changed.")


def warn(words: str) -> None:
    print(printable(words), file=sys.stderr)
