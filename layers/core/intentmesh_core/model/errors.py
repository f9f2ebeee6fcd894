"""The statuses of an answer, and the one exception that carries a refusal to any endpoint."""

from typing import Literal

Status = Literal[
    "ok",
    "accepted",
    "confirm",
    "invalid",
    "rejected",
    "no_route",
    "in_progress",
    "conflict",
    "error",
    "schema_mismatch",
    "timeout",
    "unknown",
    "cancelled",
]

HTTP_STATUS: dict[Status, int] = {
    "ok": 200,
    "accepted": 202,
    "confirm": 428,
    "invalid": 400,
    "rejected": 403,
    "no_route": 503,
    "in_progress": 409,
    "conflict": 422,
    "error": 502,
    "schema_mismatch": 502,
    "timeout": 504,
    "unknown": 504,
    "cancelled": 409,
}


class MeshError(Exception):
    """A refusal with a stable code and a message that says the fix. It never holds a secret."""

    def __init__(
        self,
        status: Status,
        code: str,
        message: str,
        *,
        http: int | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status: Status = status
        self.code = code
        self.message = message
        self.http = http or HTTP_STATUS[status]
        self.retry_after_s = retry_after_s


def invalid(code: str, message: str) -> MeshError:
    return MeshError("invalid", code, message)


def too_large(message: str) -> MeshError:
    return MeshError("invalid", "too_large", message, http=413)


def not_found(code: str, message: str) -> MeshError:
    return MeshError("invalid", code, message, http=404)


def forbidden(code: str, message: str) -> MeshError:
    return MeshError("rejected", code, message)


def over_budget(code: str, message: str, retry_after_s: float | None = None) -> MeshError:
    return MeshError("rejected", code, message, http=402, retry_after_s=retry_after_s)


def rate_limited(message: str, now: float) -> MeshError:
    """Rates are counted in whole minutes of the clock."""
    return MeshError("rejected", "rate_limited", message, http=429, retry_after_s=60 - now % 60)


def wrong_state(code: str, message: str) -> MeshError:
    return MeshError("conflict", code, message, http=409)


def unauthenticated(message: str) -> MeshError:
    return MeshError("rejected", "unauthenticated", message, http=401)
