"""Writes a status, and sets conditions so that their timestamps change only when they do."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from lagproof.kube import Condition, Model, find_condition
from lagproof.runtime import Context


async def write_status(obj: Any, status: Model, ctx: Context) -> None:
    if status != obj.status:
        obj.status = status
        await ctx.update_status(obj)


def with_condition(
    conditions: list[Condition], new: Condition, now: datetime, *, renew: bool = False
) -> list[Condition]:
    """Set a condition. One of equal status and reason is left as it is, unless `renew`."""
    old = find_condition(conditions, new.type)
    since: datetime | None = now.replace(microsecond=0)
    new = replace(new, last_update_time=since)
    if old is not None and old.status == new.status:
        if old.reason == new.reason and not renew:
            return conditions
        since = old.last_transition_time
    return [*without_condition(conditions, new.type), replace(new, last_transition_time=since)]


def with_transition(conditions: list[Condition], new: Condition, now: datetime) -> list[Condition]:
    """Set a condition without moving it, for kinds whose conditions have no lastUpdateTime."""
    old = find_condition(conditions, new.type)
    if old is None:
        return [*conditions, replace(new, last_transition_time=now.replace(microsecond=0))]
    since = old.last_transition_time if old.status == new.status else now.replace(microsecond=0)
    return [replace(new, last_transition_time=since) if c is old else c for c in conditions]


def without_condition(conditions: list[Condition], type: str) -> list[Condition]:
    return [condition for condition in conditions if condition.type != type]
