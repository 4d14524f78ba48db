"""The ControllerRevisions of a StatefulSet or DaemonSet: one for each template that it has had.

They have the form that `kubectl rollout history` and `undo` read, and are matched by content, so
pods stay as they are when Kubernetes' own controller hands over or takes back.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lagproof.controllers.deployment.revisions import template_hash
from lagproof.controllers.ownership import claim
from lagproof.kube import (
    AlreadyExists,
    Conflict,
    ControllerRevision,
    DaemonSet,
    Json,
    ObjectMeta,
    Pod,
    StatefulSet,
    Status,
)
from lagproof.runtime import Context

REVISION_LABEL = "controller-revision-hash"

_MAX_PREFIX_LENGTH = 223


@dataclass(frozen=True)
class Revision:
    label: str  # The value of `REVISION_LABEL` on its pods.
    template: Json


@dataclass(frozen=True)
class History:
    owner: StatefulSet | DaemonSet
    newest: ControllerRevision  # The revision of the owner's current template.
    older: list[ControllerRevision]  # Oldest first.

    @property
    def update(self) -> Revision:
        return Revision(_label(self.owner, self.newest), self.owner.spec.template)

    def find(self, label: str) -> Revision | None:
        for each in (self.newest, *self.older):
            if _label(self.owner, each) == label:
                return Revision(label, _template_in(each))
        return None

    def beyond_limit(self, in_use: Collection[str]) -> list[ControllerRevision]:
        """The revisions to delete under revisionHistoryLimit.

        A revision that pods use is never deleted. It counts toward the limit only for a DaemonSet.
        """
        unused = [each for each in self.older if _label(self.owner, each) not in in_use]
        counted = self.older if isinstance(self.owner, DaemonSet) else unused
        excess = max(0, len(counted) - self.owner.spec.revision_history_limit)
        return [each for each in unused[:excess] if not each.metadata.terminating]


def revision_of(pod: Pod) -> str:
    return pod.metadata.labels.get(REVISION_LABEL, "")


async def record(
    owner: StatefulSet | DaemonSet, pods: Sequence[Pod], ctx: Context
) -> History | None:
    """Make the owner's template its newest ControllerRevision.

    Returns None if the owner is being deleted and has no revision for that template.
    """
    terminating = owner.metadata.terminating
    in_use = {revision_of(pod) for pod in pods} - {""}
    if not terminating and _cache_may_lack_revisions(owner, ctx.owned(ControllerRevision), in_use):
        await ctx.catch_up(ControllerRevision)
    known = sorted(await claim(owner, ControllerRevision, ctx), key=lambda each: each.revision)
    newest = max(
        (each for each in known if _matches(each, owner)),
        key=lambda each: (_label(owner, each) in in_use, each.revision),
        default=None,
    )
    older = [each for each in known if each is not newest]
    number = older[-1].revision + 1 if older else 1
    if terminating:
        return History(owner, newest, older) if newest else None
    if newest is None:
        newest = await _create(owner, number, ctx)
    elif newest.revision < number:  # A rollback.
        newest.revision = number
        newest = await ctx.update(newest)
    return History(owner, newest, older)


def new_revision(owner: StatefulSet | DaemonSet, number: int) -> ControllerRevision:
    """The name is a hash of the template, so a repeated create cannot make a duplicate."""
    template = _canonical(owner.spec.template)
    digest = template_hash(template, owner.status.collision_count or 0)
    key = REVISION_LABEL if isinstance(owner, DaemonSet) else "controller.kubernetes.io/hash"
    labels = template.get("metadata", {}).get("labels", {})  # A selector may ask for none.
    metadata = ObjectMeta(
        name=f"{owner.metadata.name[:_MAX_PREFIX_LENGTH]}-{digest}",
        labels={**labels, key: digest},
        annotations=dict(owner.metadata.annotations),
    )
    data = {"spec": {"template": {"$patch": "replace", **template}}}
    return ControllerRevision(metadata=metadata, data=data, revision=number)


async def _create(owner: StatefulSet | DaemonSet, number: int, ctx: Context) -> ControllerRevision:
    wanted = new_revision(owner, number)
    try:
        return await ctx.create(wanted)
    except AlreadyExists:
        existing = await ctx.fetch(ControllerRevision, wanted.metadata.name)
    meta = existing.metadata
    ours = meta.controller.uid == owner.metadata.uid if meta.controller else not meta.terminating
    if not (ours and owner.spec.selector.matches(meta.labels) and _matches(existing, owner)):
        # This changes the hash, and so the name.
        owner.status.collision_count = (owner.status.collision_count or 0) + 1
        await ctx.update_status(owner)
    raise Conflict(Status(409, "Conflict", f"the name of {existing!r} is taken"))


def _cache_may_lack_revisions(
    owner: StatefulSet | DaemonSet, cached: Sequence[ControllerRevision], in_use: set[str]
) -> bool:
    """Whether the cache may lack a ControllerRevision that another controller created.

    Reconciling without it would replace pods that are up to date, or that a partition protects.
    """
    labels = {_label(owner, each) for each in cached}
    if isinstance(owner, StatefulSet) and owner.status.current_revision not in {"", *labels}:
        return True
    return not in_use <= labels and not any(_matches(each, owner) for each in cached)


def _label(owner: StatefulSet | DaemonSet, revision: ControllerRevision) -> str:
    meta = revision.metadata
    return meta.labels.get(REVISION_LABEL, meta.name) if isinstance(owner, DaemonSet) else meta.name


def _matches(revision: ControllerRevision, owner: StatefulSet | DaemonSet) -> bool:
    return bool(_template_in(revision) == _canonical(owner.spec.template))


def _template_in(revision: ControllerRevision) -> Json:
    spec = revision.data.get("spec")
    template = spec.get("template") if isinstance(spec, dict) else None
    found: Json = _canonical(template) if isinstance(template, dict) else {}
    found.pop("$patch", None)
    return found


def _canonical(value: Any) -> Any:
    """Sort keys, since Kubernetes compares bytes, and drop the nulls that it wrote until 1.34."""
    if isinstance(value, dict):
        return {name: _canonical(item) for name, item in sorted(value.items()) if item is not None}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    return value
