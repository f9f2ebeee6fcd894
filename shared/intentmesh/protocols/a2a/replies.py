"""What a peer's task, message or JSON-RPC error proves, and the result that it gives."""

from typing import Any, NamedTuple

from pydantic_core import to_json

from intentmesh.ports.transport import Reply
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.a2a.content import is_lone, text_of, value_of
from intentmesh.protocols.a2a.parts import Fields, Json, check_count, read_artifact, read_message
from intentmesh.protocols.a2a.wire import ERRORS, INTERRUPTED, STATES, Malformed, State
from intentmesh_core.model.outcomes import Outcome

ID_CHARS = 1024

_TASK = Fields(id=str, contextId=str, status=dict, artifacts=list, history=list, metadata=dict)
_STATUS = Fields(state=str, message=dict)
_CONTEXT = Fields(contextId=str)

# An agent's own code can raise most errors half-way through its work. Only the first two are
# checks on the request's headers, and so show that nothing ran.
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


class Report(NamedTuple):
    """A task as its peer last described it. A bare message is a completed task with no id."""

    task: str | None
    context: str | None
    state: State
    message: Json | None
    artifacts: list[Json]
    metadata: Json


def read_report(result: Any) -> Report:
    """The result of send, get or cancel in either version, or `Malformed`."""
    if not isinstance(result, dict):
        raise Malformed("result: must be a task or a message.")
    if "status" not in result:
        result = result.get("task") or result.get("message") or result
    if isinstance(result, dict) and "parts" in result and "status" not in result:
        context = _CONTEXT.read(result, "message").get("contextId")
        report = Report(None, context, "completed", read_message(result, "message"), [], {})
    else:
        report = _read_task(_TASK.read(result, "task"))
    if len(report.task or "") > ID_CHARS or len(report.context or "") > ID_CHARS:
        raise Malformed(f"An id is over the limit of {ID_CHARS} characters.")
    return report


def _read_task(task: Json) -> Report:
    if not task.get("id") or "status" not in task:
        raise Malformed("result: must be a task with an id and a status, or a message with parts.")
    status = _STATUS.read(task["status"], "task.status")
    state = STATES.get(status.get("state", "unknown"))  # protobuf leaves out its default
    if state is None:
        raise Malformed("task.status.state: is not a state that A2A defines.")
    artifacts, parts = [], 0
    for each in task.get("artifacts", ()):
        artifacts.append(read_artifact(each, "task.artifacts"))
        parts += len(artifacts[-1]["parts"])
        check_count(parts, "task.artifacts.parts")
    said = status.get("message")
    if not (said or artifacts) and task.get("history"):  # some agents answer only there
        last = task["history"][-1]
        if isinstance(last, dict) and last.get("role") in ("agent", "ROLE_AGENT"):
            said = last
    message = read_message(said, "task.status.message") if said else None
    metadata = task.get("metadata", {})
    return Report(task["id"], task.get("contextId"), state, message, artifacts, metadata)


def _whole(report: Report) -> Json:
    fields = {"artifacts": report.artifacts, "message": report.message, "metadata": report.metadata}
    return {name: value for name, value in fields.items() if value}


def _plain(report: Report) -> Any:
    parts = [part for artifact in report.artifacts for part in artifact["parts"]]
    parts = parts or (report.message["parts"] if report.message else [])
    return value_of(parts[0]) if is_lone(parts) else _whole(report) if parts else None


def _words(report: Report) -> str:
    parts = report.message["parts"] if report.message else []
    data = [part["data"] for part in parts if "data" in part]
    return text_of(parts) or (to_json(data[0]).decode() if data else "")


def reply_to(report: Report, *, whole: bool, untouched: bool) -> Reply:
    """The outcome of a task that has stopped.

    `whole`: the caller speaks A2A, and gets the artifacts as they are. `untouched`: the peer has
    never shown that it began.
    """
    said: Json = {"state": report.state}
    said |= {"context": report.context} if report.context else {}
    if report.state in INTERRUPTED:
        result = {"state": report.state, "question": _words(report), **_whole(report)}
        said |= {"interrupted": True, "task": report.task, "whole": True}
        return Reply("ok", result, conversation=said)
    if report.state == "completed":
        said |= {"whole": whole, "bare": report.task is None}
        return Reply("ok", _whole(report) if whole else _plain(report), conversation=said)
    # A2A lets an agent reject a task that it has already worked on.
    unstarted = report.state == "rejected" and untouched and not report.artifacts
    ending = {"failed": "failed", "canceled": "was cancelled"}.get(report.state, "was rejected")
    message = f"The task {ending}: {_words(report) or 'it gave no reason.'}"
    return Reply("rejected" if unstarted else "error", message=message, conversation=said)


def reply_to_error(error: jsonrpc.RpcError) -> Reply:
    outcome = _ERROR_OUTCOMES.get(error.code, "error")
    return Reply(outcome, message=f"JSON-RPC error {error.code}: {error.message}")
