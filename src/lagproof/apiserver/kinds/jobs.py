"""Jobs."""

from collections.abc import Iterable

from lagproof.apiserver.kinds import meta, pod_shape, templates
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import (
    BOOL,
    INT,
    LONG,
    OBJECT,
    STR,
    TIME,
    ListOf,
    always,
    atomic,
    optional,
    struct,
)
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import DNS_LABEL, Field

_PREFIX = "batch.kubernetes.io/"
_NUMBERS = (
    "parallelism",
    "completions",
    "backoffLimit",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "ttlSecondsAfterFinished",
)
_IMMUTABLE = (
    "selector",
    "completionMode",
    "podFailurePolicy",
    "successPolicy",
    "backoffLimitPerIndex",
    "managedBy",
)
_SCHEDULING = ("nodeSelector", "tolerations", "schedulingGates", "affinity")
_OUTCOMES = ("succeeded", "failed")
_MAX_INDEXES = 100_000


def _default(job: Json) -> None:
    spec = job["spec"]
    default_spec(spec["template"]["spec"])
    if "parallelism" not in spec:
        meta.set_defaults(spec, parallelism=1, completions=1)
    meta.set_defaults(
        spec,
        backoffLimit=2**31 - 1 if "backoffLimitPerIndex" in spec else 6,
        completionMode="NonIndexed",
        suspend=False,
        manualSelector=False,
        podReplacementPolicy="Failed" if "podFailurePolicy" in spec else "TerminatingOrFailed",
    )
    for rule in spec.get("podFailurePolicy", {}).get("rules", ()):
        for pattern in rule.get("onPodConditions", ()):
            pattern.setdefault("status", "True")


def _generated_labels(metadata: Json) -> dict[str, str]:
    values = {"job-name": metadata.get("name", ""), "controller-uid": metadata["uid"]}
    return {prefix + key: value for key, value in values.items() for prefix in ("", _PREFIX)}


def _generate_selector(job: Field, old: Json | None, _: Iterable[Json]) -> None:
    """Generate the labels and the selector from the Job's UID, so that no two Jobs share a pod."""
    metadata, spec = job["metadata"].value, job["spec"].value
    template = spec["template"]["metadata"]
    if old is None and not spec["manualSelector"]:
        meta.set_defaults(template.setdefault("labels", {}), **_generated_labels(metadata))
        selected = spec.setdefault("selector", {}).setdefault("matchLabels", {})
        selected.setdefault(f"{_PREFIX}controller-uid", metadata["uid"])
    if "labels" in template:
        metadata.setdefault("labels", dict(template["labels"]))


def _validate(job: Field, old: Json | None) -> None:
    spec = job["spec"]
    template = spec["template"]
    for number in spec.given((*_NUMBERS, "activeDeadlineSeconds")):
        number.at_least(0)
    templates.validate_selector(spec["selector"], template["metadata"]["labels"])
    templates.validate_template(template)
    restart = template["spec"]["restartPolicy"]
    if restart.value == "Always":
        restart.missing("must be OnFailure or Never")
    elif spec["podFailurePolicy"] and restart.value != "Never":
        restart.invalid("must be Never when there is a podFailurePolicy")
    replacements = ("Failed",) if spec["podFailurePolicy"] else ("Failed", "TerminatingOrFailed")
    spec["podReplacementPolicy"].one_of(*replacements)
    _validate_mode(job)
    if old:
        _validate_update(spec, old)
        if job["status"].value != old["status"]:
            _validate_status(job["status"], spec.value)
            _validate_progress(job["status"], spec.value, old["status"])
    elif not spec["manualSelector"].value:
        _validate_generated(job)


def _validate_generated(job: Field) -> None:
    generated = _generated_labels(job["metadata"].value)
    selector, labels = job["spec"]["selector"], job["spec"]["template"]["metadata"]["labels"]
    for key, value in generated.items():
        if labels.value[key] != value:
            labels.entry(key).invalid(f"must be {value!r}, unless manualSelector is true")
    if not selector["matchLabels"].value.items() <= generated.items():
        selector.invalid("is generated, unless manualSelector is true")


def _validate_mode(job: Field) -> None:
    spec = job["spec"]
    spec["completionMode"].one_of("NonIndexed", "Indexed")
    if spec["maxFailedIndexes"] and not spec["backoffLimitPerIndex"]:
        spec["backoffLimitPerIndex"].missing("maxFailedIndexes needs it")
    if spec["completionMode"].value != "Indexed":
        for field in spec.given(("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy")):
            field.invalid("needs completionMode: Indexed")
        return
    if not spec["completions"]:
        spec["completions"].missing("an Indexed Job needs it")
    if spec["parallelism"].value > _MAX_INDEXES:
        spec["parallelism"].invalid(f"must be at most {_MAX_INDEXES} in an Indexed Job")
    name, count = job["metadata"]["name"], spec["completions"].value
    if name and count and not DNS_LABEL.allows(f"{name.value}-{count - 1}"):
        name.invalid("with the last index after it, it must be a pod's hostname")


def _validate_update(spec: Field, old: Json) -> None:
    before = old["spec"]
    for name in _IMMUTABLE:
        spec[name].unchanged(before.get(name))
    completions = spec["completions"]
    if spec["completionMode"].value != "Indexed":
        completions.unchanged(before.get("completions"))
    elif completions.value not in (before.get("completions"), spec["parallelism"].value):
        completions.invalid("can change only together with parallelism, to the same number")
    template = spec["template"]
    if before["suspend"] and "startTime" not in old["status"]:
        # The scheduling fields of a suspended Job that has never started may still change.
        immutable = template.with_value(_without_scheduling(template.value))
        immutable.unchanged(_without_scheduling(before["template"]))
    else:
        template.unchanged(before["template"])


def _without_scheduling(template: Json) -> Json:
    return {name: value for name, value in template["spec"].items() if name not in _SCHEDULING}


def _true_conditions(status: Json) -> set[str]:
    return {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}


def _validate_status(status: Field, spec: Json) -> None:
    for count in status.given(("active", "ready", "terminating", *_OUTCOMES)):
        count.at_least(0)
    if (status["ready"].value or 0) > (status["active"].value or 0):
        status["ready"].invalid("cannot be greater than status.active")
    uncounted, seen = status["uncountedTerminatedPods"], set[str]()
    for uids in uncounted.given(_OUTCOMES):
        for uid in uids:
            uid.required()
            uid.unique(seen)
    if status["completedIndexes"] and spec["completionMode"] != "Indexed":
        status["completedIndexes"].invalid("needs completionMode: Indexed")

    conditions = _true_conditions(status.value)
    for outcome, precursor in (("Complete", "SuccessCriteriaMet"), ("Failed", "FailureTarget")):
        if outcome in conditions and precursor not in conditions:
            status["conditions"].invalid(f"{outcome} needs {precursor}")
    if conditions & {"Complete", "SuccessCriteriaMet"} and conditions & {"Failed", "FailureTarget"}:
        status["conditions"].invalid("a Job cannot both succeed and fail")
    if ("Complete" in conditions) != bool(status["completionTime"]):
        status["completionTime"].invalid("must be set if, and only if, the Job is Complete")
    if conditions & {"Complete", "Failed"}:
        if not status["startTime"] and not (spec["suspend"] and spec.get("completions") == 0):
            status["startTime"].missing("a finished Job needs it")
        for left in (status["active"], status["terminating"], uncounted):
            if left.value:
                left.invalid("must be empty in a finished Job")


def _validate_progress(status: Field, spec: Json, before: Json) -> None:
    removed = _true_conditions(before) - _true_conditions(status.value)
    for name in sorted(removed & {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}):
        status["conditions"].invalid(f"{name} cannot be removed once it is true")
    # status.succeeded may fall when an elastic Indexed Job is scaled down.
    elastic = spec["completionMode"] == "Indexed" and spec["completions"] == spec["parallelism"]
    for name in ("failed",) if elastic else _OUTCOMES:
        status[name].with_value(status[name].value or 0).at_least(before.get(name, 0))
    if "completionTime" in before:
        status["completionTime"].unchanged(before["completionTime"])
    if "startTime" in before and not (spec["suspend"] or "Suspended" in removed):
        status["startTime"].unchanged(before["startTime"])


JOB = Kind(
    name="Job",
    plural="jobs",
    group="batch",
    categories=("all",),
    subresources=("status",),
    shape=meta.top_level(
        spec=always(
            struct(
                **dict.fromkeys(_NUMBERS, optional(INT)),
                activeDeadlineSeconds=optional(LONG),
                selector=meta.LABEL_SELECTOR,
                manualSelector=optional(BOOL),
                template=pod_shape.TEMPLATE,
                completionMode=optional(STR),
                suspend=optional(BOOL),
                podReplacementPolicy=optional(STR),
                managedBy=optional(STR),
                podFailurePolicy=struct(
                    rules=ListOf(struct(onPodConditions=ListOf(struct(type=STR, status=STR))))
                ),
                successPolicy=OBJECT,
            )
        ),
        status=always(
            struct(
                conditions=atomic(meta.conditions(lastProbeTime=always(TIME))),
                startTime=TIME,
                completionTime=TIME,
                active=INT,
                succeeded=INT,
                failed=INT,
                ready=optional(INT),
                terminating=optional(INT),
                completedIndexes=STR,
                failedIndexes=optional(STR),
                uncountedTerminatedPods=struct(
                    **dict.fromkeys(_OUTCOMES, ListOf(STR, apply_as_set=True))
                ),
            )
        ),
    ),
    default=_default,
    allocate=_generate_selector,
    validate=_validate,
    initial_status=lambda _: {},
    generation_fields=lambda job: job["spec"],
    orphans_by_default=True,
)
