"""CronJobs. No controller runs them here."""

from lagproof.apiserver.kinds import meta, templates
from lagproof.apiserver.kinds.jobs import JOB
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.pod_defaults import default_spec
from lagproof.apiserver.shape import BOOL, INT, LONG, STR, TIME, ListOf, always, optional, struct
from lagproof.apiserver.status import Json
from lagproof.apiserver.validation import Field

_LIMITS = ("successfulJobsHistoryLimit", "failedJobsHistoryLimit")
_LONGEST_NAME = 52  # The controller adds 11 characters to name each Job.


def _default(cron_job: Json) -> None:
    spec = cron_job["spec"]
    meta.set_defaults(spec, concurrencyPolicy="Allow", suspend=False)
    meta.set_defaults(spec, successfulJobsHistoryLimit=3, failedJobsHistoryLimit=1)
    default_spec(spec["jobTemplate"]["spec"]["template"]["spec"])


def _validate(cron_job: Field, _: Json | None) -> None:
    spec, name = cron_job["spec"], cron_job["metadata"]["name"]
    if len(name.value or "") > _LONGEST_NAME:
        name.invalid(f"must have at most {_LONGEST_NAME} characters")
    schedule = spec["schedule"]
    if (
        schedule.required()
        and not schedule.value.startswith("@")
        and len(schedule.value.split()) != 5
    ):
        schedule.invalid("must have five fields, or be a macro such as @hourly")
    spec["concurrencyPolicy"].one_of("Allow", "Forbid", "Replace")
    for number in spec.given((*_LIMITS, "startingDeadlineSeconds")):
        number.at_least(0)
    template = spec["jobTemplate"]["spec"]["template"]
    templates.validate_template(template)
    if template["spec"]["restartPolicy"].value == "Always":
        template["spec"]["restartPolicy"].missing("must be OnFailure or Never")


CRON_JOB = Kind(
    name="CronJob",
    plural="cronjobs",
    group="batch",
    short_names=("cj",),
    categories=("all",),
    subresources=("status",),
    shape=meta.top_level(
        spec=always(
            struct(
                **dict.fromkeys(_LIMITS, optional(INT)),
                schedule=always(STR),
                timeZone=optional(STR),
                concurrencyPolicy=STR,
                suspend=optional(BOOL),
                startingDeadlineSeconds=optional(LONG),
                jobTemplate=always(struct(metadata=meta.METADATA, spec=JOB.shape.fields["spec"])),
            )
        ),
        status=always(
            struct(active=ListOf(meta.REFERENCE), lastScheduleTime=TIME, lastSuccessfulTime=TIME)
        ),
    ),
    default=_default,
    validate=_validate,
    initial_status=lambda _: {},
    generation_fields=lambda cron_job: cron_job["spec"],
)
