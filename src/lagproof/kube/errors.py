"""What a request can raise.

KubeError
├── TransportError      no answer: a write may or may not have happened
├── CredentialsError    no credential could be had, so nothing was sent
└── ApiError            the server's answer, as a Status
    └── BadRequest, Unauthorized, Forbidden, NotFound, AlreadyExists, Conflict,
        Expired, Invalid, TooManyRequests
"""

# ruff: noqa: RUF012 (msgspec copies empty defaults)

from msgspec import field

from lagproof.kube.meta import Model


class StatusCause(Model):
    reason: str = ""
    message: str = ""
    field: str = ""


class StatusDetails(Model):
    name: str = ""
    kind: str = ""
    uid: str = ""
    causes: list[StatusCause] = []
    retry_after_seconds: int = 0


class Status(Model):
    """The server's description of a failure, or of a deletion that returned no object."""

    code: int = 0
    reason: str = ""
    message: str = ""
    details: StatusDetails = field(default_factory=StatusDetails)


class KubeError(Exception):
    """A request failed."""


class TransportError(KubeError):
    """No usable answer arrived. A write may have happened all the same."""


class CredentialsError(KubeError):
    """A credential plugin failed, or a token or certificate could not be read."""


class ConfigError(ValueError):
    """A kubeconfig, or a pod's service account, cannot be used."""


class ApiError(KubeError):
    """The server refused or failed a request."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status
        self.code = status.code
        self.reason = status.reason
        self.message = status.message
        self.details = status.details

    def __str__(self) -> str:
        return f"{self.message} ({self.code} {self.reason}".rstrip() + ")"


class BadRequest(ApiError):
    """The request could not be understood."""


class Unauthorized(ApiError):
    """The credentials were not accepted."""


class Forbidden(ApiError):
    """Permissions, a quota or an admission rule forbid the request."""


class NotFound(ApiError):
    """There is no such object, or no such kind."""


class AlreadyExists(ApiError):
    """The name is taken."""


class Conflict(ApiError):
    """The object changed, or was replaced, since it was read."""


class Expired(ApiError):
    """The server no longer has that version. List again."""


class Invalid(ApiError):
    """Validation failed; `details.causes` names the fields."""


class TooManyRequests(ApiError):
    """The server is overloaded, or a PodDisruptionBudget forbids an eviction."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: TooManyRequests,
}


def error_for(status: Status) -> ApiError:
    if status.reason == "AlreadyExists":
        return AlreadyExists(status)
    return _BY_CODE.get(status.code, ApiError)(status)
