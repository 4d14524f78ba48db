"""Failures, in the form of the `Status` object that Kubernetes answers with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


class Cause(NamedTuple):
    """What is wrong with one field."""

    field: str
    reason: str
    message: str


class ApiError(Exception):
    """A request that cannot be served."""

    def __init__(self, code: int, reason: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.details = details

    def to_status(self) -> Json:
        status = _status("Failure", self.details)
        fields = {"message": str(self), "reason": self.reason, "code": self.code}
        return status | {name: value for name, value in fields.items() if value}


def _status(outcome: str, details: Json | None) -> Json:
    status: Json = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": outcome}
    return status | {"details": details} if details else status


def success(details: Json | None = None) -> Json:
    return _status("Success", details)


def about(group: str, kind: str, name: str) -> Json:
    """The `details` that name an object."""
    return {key: text for key, text in (("name", name), ("group", group), ("kind", kind)) if text}


def subject(details: Json) -> str:
    kind = ".".join(details[key] for key in ("kind", "group") if key in details)
    return f'{kind} "{details.get("name", "")}"'


def bad_request(message: str) -> ApiError:
    return ApiError(400, "BadRequest", message)


def not_offered(thing: str, code: int = 400) -> ApiError:
    """The error for a feature that this server lacks, though Kubernetes may have it."""
    reason = {
        400: "BadRequest",
        404: "NotFound",
        405: "MethodNotAllowed",
        406: "NotAcceptable",
        415: "UnsupportedMediaType",
    }[code]
    return ApiError(code, reason, f"lagproof's embedded API server does not offer {thing}")


def not_found(details: Json) -> ApiError:
    return ApiError(404, "NotFound", f"{subject(details)} not found", details)


def conflict(details: Json, why: str) -> ApiError:
    return ApiError(409, "Conflict", f"cannot change {subject(details)}: {why}", details)


def forbidden(details: Json, why: str, causes: Sequence[Cause] = ()) -> ApiError:
    message = f"{subject(details)} is forbidden: {why}"
    return ApiError(403, "Forbidden", message, _with_causes(details, causes))


def invalid(details: Json, causes: Sequence[Cause]) -> ApiError:
    listed = "; ".join(f"{cause.field}: {cause.message}" for cause in causes)
    message = f"{subject(details)} is invalid: {listed}"
    return ApiError(422, "Invalid", message, _with_causes(details, causes))


def expired(version: int, oldest: int) -> ApiError:
    return ApiError(410, "Expired", f"too old resource version: {version} ({oldest})")


def too_new(version: int, current: int) -> ApiError:
    message = f"Too large resource version: {version}, current: {current}"
    causes = [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}]
    return ApiError(504, "Timeout", message, {"causes": causes, "retryAfterSeconds": 1})


def _with_causes(details: Json, causes: Sequence[Cause]) -> Json:
    return details | {"causes": [cause._asdict() for cause in causes]} if causes else details
