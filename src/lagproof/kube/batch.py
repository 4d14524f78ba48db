"""Jobs and CronJobs. As in `apps`, the pod template is plain JSON."""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from datetime import datetime

from msgspec import field

from lagproof.kube.meta import Condition, Json, Model, Object, ObjectReference, Resource
from lagproof.kube.selectors import LabelSelector


class JobSpec(Model):
    template: Json
    selector: LabelSelector | None = None  # The server makes one, unless `manual_selector`.
    manual_selector: bool = False
    # The server sets both to 1 if both are missing, so a parallelism of 1 must be written out.
    parallelism: int | None = None
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    backoff_limit: int = 6
    active_deadline_seconds: int | None = None
    suspend: bool = False
    pod_replacement_policy: str = ""
    ttl_seconds_after_finished: int | None = None
    managed_by: str = ""
    pod_failure_policy: Json | None = None
    success_policy: Json | None = None
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None


class UncountedTerminatedPods(Model):
    """The UIDs of pods that have ended and are not yet in the Job's counters."""

    succeeded: list[str] = []
    failed: list[str] = []


class JobStatus(Model):
    start_time: datetime | None = None
    completion_time: datetime | None = None
    active: int = 0
    ready: int | None = None
    terminating: int | None = None
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""  # Such as "0,2-5".
    uncounted_terminated_pods: UncountedTerminatedPods | None = None
    conditions: list[Condition] = []


class Job(Object, kw_only=True):
    resource = Resource("batch/v1", "Job", "jobs")

    spec: JobSpec
    status: JobStatus = field(default_factory=JobStatus)

    @property
    def finished(self) -> bool:
        """Whether it is Complete or Failed, which is final."""
        return any(
            each.type in ("Complete", "Failed") and each.status == "True"
            for each in self.status.conditions
        )


class CronJobSpec(Model):
    schedule: str
    job_template: Json
    time_zone: str | None = None
    suspend: bool = False
    concurrency_policy: str = "Allow"
    starting_deadline_seconds: int | None = None
    successful_jobs_history_limit: int = 3
    failed_jobs_history_limit: int = 1


class CronJobStatus(Model):
    active: list[ObjectReference] = []
    last_schedule_time: datetime | None = None
    last_successful_time: datetime | None = None


class CronJob(Object, kw_only=True):
    resource = Resource("batch/v1", "CronJob", "cronjobs")

    spec: CronJobSpec
    status: CronJobStatus = field(default_factory=CronJobStatus)
