"""What is going on, while it goes on: a live line on a terminal, plain lines elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from lagproof.recording import facts as f
from lagproof.report.text import pods, printable


class _Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots")
        self._names: dict[str, str] = {}
        self._states: dict[str, str] = {}
        self._phase = "starting"
        self._draining = False
        self._sent = self._lost = 0

    def note(self, fact: f.Fact) -> None:
        match fact:
            case f.Request():
                self._sent += 1
                self._lost += fact.lost
            case f.StreamEnded(orderly=False):
                self._lost += 1
            case f.GettingImage():
                self._phase = f"{'building' if fact.building else 'pulling'} {fact.source}"
                self._phase = printable(self._phase)
                self._say(fact, self._phase)
            case f.RunStarted(live=f.Live()):
                self._say(fact, "starting the load")
            case f.RunStarted(workload=workload):
                self._phase = "starting"
                self._draining = fact.event == "drain"
                self._say(fact, f"starting {pods(workload.replicas)} of {workload.name}")
            case f.BaselineStarted():
                self._phase = "baseline"
                self._say(fact, "baseline: load with no rollout")
            case f.RolloutStarted():
                self._phase = "draining" if self._draining else "rolling"
                self._say(fact, "draining a node" if self._draining else "rolling update")
            case f.PodAdded():
                self._names[fact.pod] = fact.name
                self._states[fact.pod] = "starting"
            case f.ReadinessChanged() if self._states.get(fact.pod) in ("starting", "ready"):
                self._states[fact.pod] = "ready" if fact.ready else "starting"
            case f.PodDeleted():
                self._states[fact.pod] = "terminating"
                self._say(fact, f"{self._names[fact.pod]} deleted")
            case f.AddressRemoved():
                self._states[fact.pod] = "gone"

    def _say(self, fact: f.Fact, words: str) -> None:
        if not self._console.is_terminal:
            self._console.print(Text(f"{fact.at:5.1f} s  {printable(words)}"), soft_wrap=True)

    def __rich__(self) -> Spinner:
        states = list(self._states.values())  # Copied: the display has a thread of its own.
        counts = [(states.count(state), state) for state in ("ready", "starting", "terminating")]
        tally = ", ".join(f"{count} {state}" for count, state in counts if count) or "none yet"
        self._spinner.text = Text.assemble(
            (self._phase, "bold"),
            f"  pods: {tally}  requests: {self._sent:,} sent, ",
            (f"{self._lost:,} lost", "red" if self._lost else ""),
        )
        return self._spinner


@contextmanager
def progress(console: Console) -> Iterator[Callable[[f.Fact], None]]:
    """Gives a listener for the recorder."""
    display = _Progress(console)
    if not console.is_terminal:
        yield display.note
        return
    with Live(display, console=console, transient=True, refresh_per_second=8):
        yield display.note
