"""How a call ends: with a `Result`, or with the one exception that its status has."""

from functools import lru_cache
from typing import Any, Generic

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from typing_extensions import TypeVar

from intentmesh_core.model.answer import Answer, Problem
from intentmesh_core.model.decimals import long_digits
from intentmesh_core.model.errors import Status
from intentmesh_core.model.payloads.questions import question_in

T = TypeVar("T", default=Any)


class Result(Answer, Generic[T]):
    """An answer that succeeded, with its result as the type that was asked for."""

    request_id: str
    result: T
    key: str | None = None


class DelegationError(Exception):
    """`answer` is the mesh's answer. Sending again under `key` never runs the work twice."""

    def __init__(self, answer: Answer, key: str | None = None) -> None:
        super().__init__(answer, key)
        self.answer = answer
        self.key = key
        self.status = answer.status
        self.code = answer.error.code if answer.error else answer.status

    def __str__(self) -> str:
        error = self.answer.error
        return error.message if error else "It has not ended yet. Wait for its request_id."

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class ConfirmationRequired(DelegationError):
    """Nothing ran. To run one of `choices`, send the request again with its `intent`."""

    def __init__(self, answer: Answer, key: str | None = None) -> None:
        super().__init__(answer, key)
        self.choices = answer.choices


class Invalid(DelegationError):
    """The request is malformed, or past a limit."""


class Rejected(DelegationError):
    """Identity, policy, depth, budget or rate forbids it."""


class Cancelled(Rejected):
    """It was cancelled. `answer.started` says whether a peer may have begun the work."""


class NoRoute(DelegationError):
    """No skill fits, no peer is available, or the mesh could not be reached. Nothing ran."""


class InProgress(DelegationError):
    """It was still running when the client stopped waiting."""


class Conflict(DelegationError):
    """The key was used for a different request."""


class PeerError(DelegationError):
    """The peer said that it failed."""


class SchemaMismatch(DelegationError):
    """The work ran, and its result does not fit `response_schema` or `returns`."""


class Timeout(DelegationError):
    """The deadline passed, and sending it again is safe."""


class Unknown(DelegationError):
    """It was sent and no answer came, so it may have run."""


class InputRequired(DelegationError):
    """The peer asks `question` before it goes on. Answer with `follows=error.answer.request_id`."""

    def __init__(self, answer: Answer, key: str | None = None) -> None:
        super().__init__(answer, key)
        self.code = "input_required"
        self.question = question_in(answer.result)

    def __str__(self) -> str:
        return (
            f"The work is not done. {self.answer.peer} asks: {self.question} "
            f"Answer with follows={self.answer.request_id!r}."
        )


_BY_STATUS: dict[Status, type[DelegationError]] = {
    "confirm": ConfirmationRequired,
    "invalid": Invalid,
    "rejected": Rejected,
    "no_route": NoRoute,
    "accepted": InProgress,
    "in_progress": InProgress,
    "conflict": Conflict,
    "error": PeerError,
    "schema_mismatch": SchemaMismatch,
    "timeout": Timeout,
    "unknown": Unknown,
    "cancelled": Cancelled,
}


def error_for(answer: Answer, key: str | None = None) -> DelegationError:
    return _BY_STATUS[answer.status](answer, key)


def failed(status: Status, code: str, message: str, **fields: Any) -> Answer:
    """An answer that the SDK gives in the mesh's place."""
    return Answer(status=status, error=Problem(code=code, message=message), **fields)


def describe_errors(error: ValidationError, whole: str) -> str:
    """Each field at fault and why, without its value."""
    return " ".join(
        f"{'.'.join(map(str, fault['loc']))[:100] or whole}: {fault['msg']}."
        for fault in error.errors(include_input=False, include_url=False)[:5]
    )


@lru_cache(maxsize=256)
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def adapter_for(returns: Any) -> TypeAdapter[Any] | None:
    """The validator for `returns`. Build it before sending, so that a bad type fails early."""
    return None if returns is None else _adapter(returns)


def as_type(adapter: TypeAdapter[T], value: Any) -> T:
    """Read a JSON value by pydantic's rules for JSON, or raise `ValidationError`."""
    if not long_digits(value):
        return adapter.validate_json(to_json(value))
    # Validate long decimals as Python values, because the JSON rules round them to doubles.
    try:
        return adapter.validate_python(value)
    except ValidationError:
        adapter.validate_json(to_json(value))  # a strict type takes a date as text only from JSON
        return adapter.validate_python(value, strict=False)


def result_of(answer: Answer, key: str | None, returns: TypeAdapter[T] | None) -> Result[T]:
    """The typed result of an answer, or the exception for its status."""
    if answer.status != "ok":
        raise error_for(answer, key)
    if question_in(answer.result):
        raise InputRequired(answer, key)
    value = answer.result
    if returns:
        try:
            value = as_type(returns, value)
        except ValidationError as error:
            message = (
                f"The result does not fit `returns`. {describe_errors(error, 'result')} "
                "The work ran, and `answer.result` holds what came back."
            )
            problem = Problem(code="wrong_type", message=message)
            changed = answer.model_copy(update={"status": "schema_mismatch", "error": problem})
            raise SchemaMismatch(changed, key) from None
    return Result.model_construct(**{**answer.__dict__, "result": value, "key": key})
