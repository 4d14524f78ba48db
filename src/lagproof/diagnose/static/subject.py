"""What a static hint is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from lagproof.diagnose.static import images
from lagproof.diagnose.static.hooks import Hook, read_hook
from lagproof.diagnose.static.launch import Launch, launch
from lagproof.diagnose.static.programs import Context, Line, environment, expand, signal_name
from lagproof.manifest import Document, FieldPath
from lagproof.manifest.image import Image
from lagproof.manifest.relations import POD, Relations
from lagproof.recording.facts import SourceLocation

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Hint:
    severity: Severity
    place: SourceLocation
    message: str
    fix: str
    about: Document | None = None  # A Service or budget, whose annotation can silence it too.


def certain_if(sure: object) -> Severity:
    return "error" if sure else "warning"


def place(document: Document, *path: str | int) -> SourceLocation:
    return SourceLocation(document.file, document.line(*path))


@dataclass(frozen=True)
class Workload:
    document: Document
    relations: Relations
    worst_lag: float
    services: list[Document]  # Those that send it requests.
    # The containers that requests pass through; true for each that a port leads to.
    on_the_way: Mapping[FieldPath, bool]
    images: Mapping[FieldPath, Image]

    @cached_property
    def grace(self) -> int:
        return self.document.count(*POD, "terminationGracePeriodSeconds", default=30)

    @cached_property
    def containers(self) -> list["Container"]:
        return [Container(self, at) for at in long_running(self.document)]


def long_running(workload: Document) -> list[FieldPath]:
    sidecars = workload.entries(*POD, "initContainers")
    return [
        *workload.entries(*POD, "containers"),
        *(at for at in sidecars if workload.get(*at, "restartPolicy") == "Always"),
    ]


@dataclass(frozen=True)
class Container:
    workload: Workload
    at: FieldPath

    def get(self, *path: str | int) -> Any:
        return self.workload.document.get(*self.at, *path)

    def place(self, *path: str | int) -> SourceLocation:
        return place(self.workload.document, *self.at, *path)

    @property
    def name(self) -> str:
        return self.workload.document.text(*self.at, "name") or f"#{self.at[-1]}"

    @property
    def serves(self) -> bool:
        return self.at in self.workload.on_the_way

    @property
    def is_sidecar(self) -> bool:
        return "initContainers" in self.at

    @property
    def is_datastore(self) -> bool:
        return images.is_datastore(self.base)

    @property
    def behind(self) -> list["Container"]:
        """The servers that it passes requests on to, if it is a well-known proxy."""
        ways = self.workload.on_the_way
        if not (ways.get(self.at) and images.is_proxy(self.get("image") or "")):
            return []
        return [each for each in self.workload.containers if ways.get(each.at) is False]

    @property
    def inherits_command(self) -> bool:
        return self.image is not None and not self._command_line().words

    @property
    def image(self) -> Image | None:
        return self.workload.images.get(self.at)

    @property
    def base(self) -> str:
        return self.image.base if self.image else self.workload.document.text(*self.at, "image")

    @property
    def image_signal(self) -> str | None:
        """The image's stop signal, if it is known."""
        if self.image and self.image.stop_signal:
            written = self.image.stop_signal.words[0]
            return None if "$" in written else signal_name(written)
        return images.stop_signal_of(self.base)

    @cached_property
    def context(self) -> Context:
        document = self.workload.document
        signals = [self.image_signal] if self.image_signal else ["SIGTERM", "SIGQUIT"]
        signals += filter(None, [document.text(*self.at, "lifecycle", "stopSignal")])
        mounts = document.entries(*self.at, "volumeMounts")
        return Context(
            image=self.image,
            sh=images.shell_of(self.base, self.image),
            workdir=document.text(*self.at, "workingDir")
            or (self.image.workdir if self.image else "/"),
            env=environment(document, self.at, self.image),
            mounts=[document.text(*at, "mountPath") for at in mounts],
            stop_signals=signals,
        )

    @cached_property
    def hook(self) -> Hook:
        return read_hook(self.workload.document, (*self.at, "lifecycle", "preStop"), self.context)

    @cached_property
    def launch(self) -> Launch:
        shared = any(
            self.workload.document.get(*POD, k) for k in ("shareProcessNamespace", "hostPID")
        )
        return launch(self._command_line(), self.context, pid_1=not shared)

    def _command_line(self) -> Line:
        """`command` replaces both ENTRYPOINT and CMD, and `args` only CMD."""
        document, image = self.workload.document, self.image
        command, args = (
            tuple(expand(word, self.context.env) for word in document.words(*self.at, key))
            for key in ("command", "args")
        )
        if command:
            return Line(command + args, self.place("command"))
        if image and (first := image.entrypoint) and first.words:
            rest = args or (image.command.words if image.command else ())
            return Line(
                first.words + rest, SourceLocation(image.file, first.line), first.shell_form
            )
        if image and image.command and not args:
            only = image.command
            return Line(only.words, SourceLocation(image.file, only.line), only.shell_form)
        if not args and not (image and image.entrypoint):
            at = SourceLocation(image.file, image.base_line) if image else self.place("image")
            return Line(images.command_of(self.base), at)
        # Most entrypoints end by running their arguments, but this one cannot be seen.
        return Line(args, self.place("args"), sure=image is not None)
