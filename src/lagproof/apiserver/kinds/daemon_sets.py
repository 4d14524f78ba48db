"""DaemonSets."""

import re
from collections.abc import Iterable

from lagproof.apiserver.kinds import meta, templates
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import INT, always, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

_NODE_COUNTS = (
    "currentNumberScheduled",
    "numberMisscheduled",
    "desiredNumberScheduled",
    "numberReady",
)
_OPTIONAL_NODE_COUNTS = ("updatedNumberScheduled", "numberAvailable", "numberUnavailable")
_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


def _default_daemon_set(daemon_set: Json) -> None:
    spec = daemon_set["spec"]
    default_spec(spec["template"]["spec"])
    spec.setdefault("revisionHistoryLimit", 10)
    strategy = spec["updateStrategy"]
    if strategy.setdefault("type", "RollingUpdate") == "RollingUpdate":
        meta.set_defaults(strategy.setdefault("rollingUpdate", {}), maxUnavailable=1, maxSurge=0)


def _set_template_generation(daemon_set: Field, old: Json | None, _: Iterable[Json]) -> None:
    """Count template changes in an annotation, which becomes a label on the DaemonSet's pods."""
    annotations = daemon_set["metadata"].value.setdefault("annotations", {})
    if old:
        count = int(old["metadata"]["annotations"][_TEMPLATE_GENERATION])
        if daemon_set["spec"]["template"].value != old["spec"]["template"]:
            count += 1
    else:
        given = annotations.get(_TEMPLATE_GENERATION, "")
        count = int(given) if re.fullmatch("[1-9][0-9]{0,17}", given) else 1
    annotations[_TEMPLATE_GENERATION] = str(count)


def _validate_daemon_set(daemon_set: Field, old: Json | None) -> None:
    spec = daemon_set["spec"]
    templates.validate_long_running_workload(spec)
    spec["revisionHistoryLimit"].at_least(0)
    strategy = spec["updateStrategy"]
    strategy.with_value(strategy["type"].value).one_of("RollingUpdate", "OnDelete")
    if strategy["type"].value == "RollingUpdate":
        bounds = strategy["rollingUpdate"]
        surge, unavailable = (
            bounds["maxSurge"].int_or_percent_up_to_100(),
            bounds["maxUnavailable"].int_or_percent_up_to_100(),
        )
        if surge and unavailable:
            bounds["maxSurge"].invalid("must be 0 unless maxUnavailable is 0")
        elif not (surge or unavailable):
            bounds["maxUnavailable"].missing("cannot be 0 when maxSurge is 0")
    counts = (*_NODE_COUNTS, *_OPTIONAL_NODE_COUNTS, "observedGeneration")
    for count in daemon_set["status"].given(counts):
        count.at_least(0)
    if old:
        spec["selector"].unchanged(old["spec"]["selector"])
        templates.validate_collision_count(daemon_set, old)


DAEMON_SET = Kind(
    name="DaemonSet",
    plural="daemonsets",
    group="apps",
    short_names=("ds",),
    categories=("all",),
    subresources=("status",),
    shape=meta.top_level(
        spec=always(struct(**templates.REVISIONED_SPEC, updateStrategy=templates.SURGE_STRATEGY)),
        status=always(
            struct(
                **templates.REVISIONED_STATUS,
                **dict.fromkeys(_NODE_COUNTS, always(INT)),
                **dict.fromkeys(_OPTIONAL_NODE_COUNTS, INT),
            )
        ),
    ),
    default=_default_daemon_set,
    allocate=_set_template_generation,
    validate=_validate_daemon_set,
    initial_status=lambda _: dict.fromkeys(_NODE_COUNTS, 0),
    generation_fields=lambda daemon_set: daemon_set["spec"],
)
