"""Turns an A2A peer's task, message or JSON-RPC error into a `Reply`."""

from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from intentmesh.ports.transport import Reply
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.a2a.content import is_single_value, text_of, value_of
from intentmesh.protocols.a2a.function_calls import awaited_calls, confirmation_in_words
from intentmesh.protocols.a2a.parts import Fields, Json, check_count, read_artifact, read_message
from intentmesh.protocols.a2a.wire import (
    ERRORS,
    INTERRUPTED,
    STATE_NUMBERS,
    STATES,
    Malformed,
    State,
)
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.decimals import RawJson, write_json
from intentmesh_core.model.outcomes import Outcome

ID_CHARS = 1024

_TASK = Fields(id=str, contextId=str, status=dict, artifacts=list, history=list, metadata=dict)
_STATUS = Fields(state=object, message=dict)
_CONTEXT = Fields(contextId=str)

# Only the first two errors prove that nothing ran, because they come from checks on the request's
# headers. An agent's own code can raise the others halfway through its work.
_ERROR_OUTCOMES: dict[int, Outcome] = {
    ERRORS["VERSION_NOT_SUPPORTED"]: "rejected",
    ERRORS["EXTENSION_SUPPORT_REQUIRED"]: "rejected",
    jsonrpc.INVALID_PARAMS: "declined",
    ERRORS["CONTENT_TYPE_NOT_SUPPORTED"]: "declined",
    ERRORS["TASK_NOT_FOUND"]: "declined",
    ERRORS["UNSUPPORTED_OPERATION"]: "declined",
    jsonrpc.INVALID_REQUEST: "declined",  # as some servers answer a body that is too large
    jsonrpc.PARSE_ERROR: "failed",
    jsonrpc.METHOD_NOT_FOUND: "failed",
    jsonrpc.INTERNAL_ERROR: "failed",
    ERRORS["INVALID_AGENT_RESPONSE"]: "failed",
}


class TaskSnapshot(NamedTuple):
    """A task as its peer last described it. A bare message is a completed task with no id."""

    task: str | None
    context: str | None
    state: State
    message: Json | None
    artifacts: list[Json]
    metadata: Json


def read_snapshot(result: Any) -> TaskSnapshot:
    """Read the result of send, get or cancel in either version, or raise `Malformed`."""
    if not isinstance(result, dict):
        raise Malformed("result: must be a task or a message.")
    if "status" not in result:
        result = result.get("task") or result.get("message") or result
    if isinstance(result, dict) and "parts" in result and "status" not in result:
        context = _CONTEXT.read(result, "message").get("contextId")
        snapshot = TaskSnapshot(None, context, "completed", read_message(result, "message"), [], {})
    else:
        snapshot = _read_task(_TASK.read(result, "task"))
    check_ids(snapshot.task, snapshot.context)
    return snapshot


def check_ids(task: str | None, context: str | None) -> None:
    if len(task or "") > ID_CHARS or len(context or "") > ID_CHARS:
        raise Malformed(f"An id is over the limit of {ID_CHARS} characters.")


def read_status(data: Any, where: str) -> tuple[State, Json | None]:
    """Read a status into its state, and its message as it was sent."""
    status = _STATUS.read(data, where)
    named = status.get("state", "unknown")  # protobuf omits a default value
    state = STATE_NUMBERS.get(named) if type(named) is int else STATES.get(str(named))
    if state is None:
        raise Malformed(f"{where}.state: is not a state that A2A defines.")
    return state, status.get("message")


def _read_task(task: Json) -> TaskSnapshot:
    if not task.get("id") or "status" not in task:
        raise Malformed("result: must be a task with an id and a status, or a message with parts.")
    state, raw_message = read_status(task["status"], "task.status")
    artifacts, parts = [], 0
    for each in task.get("artifacts", ()):
        artifacts.append(read_artifact(each, "task.artifacts"))
        parts += len(artifacts[-1]["parts"])
        check_count(parts, "task.artifacts.parts")
    if not (raw_message or artifacts) and task.get("history"):  # some agents answer only in it
        last = task["history"][-1]
        if isinstance(last, dict) and last.get("role") in ("agent", "ROLE_AGENT", 2):
            raw_message = last
    message = read_message(raw_message, "task.status.message") if raw_message else None
    metadata = task.get("metadata", {})
    return TaskSnapshot(task["id"], task.get("contextId"), state, message, artifacts, metadata)


def _full_result(snapshot: TaskSnapshot) -> Json:
    fields = {
        "artifacts": snapshot.artifacts,
        "message": snapshot.message,
        "metadata": snapshot.metadata,
    }
    return {name: value for name, value in fields.items() if value}


def _plain_result(snapshot: TaskSnapshot) -> Any:
    parts = [part for artifact in snapshot.artifacts for part in artifact["parts"]]
    parts = parts or (snapshot.message["parts"] if snapshot.message else [])
    if is_single_value(parts):
        return value_of(parts[0])
    # Make it all `RawJson` if a part is, since only that is searched for a repeated key.
    if any(type(part.get("data")) is RawJson for part in parts):
        return RawJson(write_json(_full_result(snapshot)))
    return _full_result(snapshot) if parts else None


def _message_text(snapshot: TaskSnapshot) -> str:
    parts = snapshot.message["parts"] if snapshot.message else []
    data = [part["data"] for part in parts if "data" in part]
    return text_of(parts) or (to_json(data[0]).decode() if data else "")


def reply_to(
    snapshot: TaskSnapshot, *, full_result: bool, never_started: bool, can_go_on: bool
) -> Reply:
    """Return the reply for a task that has ended, or that waits for input.

    With `full_result`, the result keeps the artifacts as they are, for a caller that speaks A2A.
    `never_started` is true if the peer has given no sign of having begun the work. `can_go_on`
    lets a task that waits for a sign-in be checked again later.
    """
    details_with = partial(
        ReplyDetails, a2a_state=snapshot.state, context_id=snapshot.context or None
    )
    if snapshot.state in INTERRUPTED:
        asking = snapshot.message["parts"] if snapshot.message else []
        words = filter(None, [text_of(asking), confirmation_in_words(asking)])
        result = {
            "state": snapshot.state,
            "question": "\n".join(words) or _message_text(snapshot),
            **_full_result(snapshot),
        }
        details = details_with(
            needs_input=True,
            task_id=snapshot.task,
            calls=awaited_calls(asking) if snapshot.state == "input-required" else (),
            result_is_a2a_content=True,
            awaits_sign_in=can_go_on and snapshot.state == "auth-required",
        )
        return Reply("ok", result, details=details)
    if snapshot.state == "completed":
        details = details_with(
            result_is_a2a_content=full_result, a2a_message_only=snapshot.task is None
        )
        return Reply(
            "ok",
            _full_result(snapshot) if full_result else _plain_result(snapshot),
            details=details,
        )
    # Count a rejection as unstarted only if there is no sign of work, because A2A lets an agent
    # reject a task that it has already worked on.
    unstarted = snapshot.state == "rejected" and never_started and not snapshot.artifacts
    ending = {"failed": "failed", "canceled": "was cancelled"}.get(snapshot.state, "was rejected")
    message = f"The task {ending}: {_message_text(snapshot) or 'it gave no reason.'}"
    return Reply("rejected" if unstarted else "error", message=message, details=details_with())


def reply_to_error(error: jsonrpc.RpcError) -> Reply:
    outcome = _ERROR_OUTCOMES.get(error.code, "error")
    return Reply(outcome, message=f"JSON-RPC error {error.code}: {error.message}")
