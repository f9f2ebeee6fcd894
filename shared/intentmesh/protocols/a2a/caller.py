"""The codec for A2A callers: reads a message into envelope fields, and writes a task back."""

from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from intentmesh.protocols.a2a.content import part_for, take_apart
from intentmesh.protocols.a2a.parts import Fields, Json, read_message, write_message, write_parts
from intentmesh.protocols.a2a.wire import STATES, Malformed, State, Version, a2a_error, write_state
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Answer, Problem
from intentmesh_core.model.conversation import ReplyDetails, RequestDetails
from intentmesh_core.model.decimals import RawJson
from intentmesh_core.model.envelope import refuse_near_misses
from intentmesh_core.model.errors import Status
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.unparsed import load_around

# The envelope's fields that metadata may set. They stop at the mesh; the rest goes to the peer.
_OPTIONS = (
    "intent recipient candidates idempotency_key deadline timeout_ms max_cost_usd retry_safe "
    "wait_ms classification response_schema reply_to trace_id auth"
)
_OPTION_FOR = {key: name for name in _OPTIONS.split() for key in (name, to_camel(name))}
_OPTION_FOR |= {"skillId": "intent", "skill_id": "intent"}
# Near misses of these names are refused. Passed on as plain metadata, they would protect nothing.
_SAFETY_OPTIONS = ("idempotency_key", "max_cost_usd", "classification")

# Where a large value may stay unparsed: in a caller's request, and in a peer's stored content.
REQUEST_DATA = ("params.message.parts.data",)
_CONTENT_DATA = ("artifacts.parts.data", "message.parts.data")

_camel = cache(to_camel)

_PARAMS = Fields(message=dict, configuration=dict, metadata=dict)
_ADDRESS = Fields(role=object, taskId=str, contextId=str)
_CONFIGURATION = Fields(
    returnImmediately=bool,
    blocking=bool,
    acceptedOutputModes=list,
    taskPushNotificationConfig=dict,
    pushNotificationConfig=dict,
)

_CANCELLED = Problem(
    code="cancelled",
    message="The task was cancelled, as you asked. What the peer had done by then is not undone.",
)
_DECLINED = Problem(code="declined", message="Nothing ran, as you asked.")
_STATE_FOR: dict[Status, State] = {
    "ok": "completed",
    "accepted": "submitted",
    "in_progress": "working",
    "confirm": "input-required",
    # With these four, nothing ran.
    "invalid": "rejected",
    "rejected": "rejected",
    "no_route": "rejected",
    "conflict": "rejected",
    "error": "failed",
    "schema_mismatch": "failed",
    "timeout": "failed",
    # This is not `failed`, because callers retry a failed task and this one may have run.
    "unknown": "unknown",
    "cancelled": "canceled",
}


class CallerMessage(NamedTuple):
    """A caller's send request, decoded."""

    message_id: str
    task_id: str | None
    context_id: str | None
    fields: Json  # the envelope's fields
    details: RequestDetails  # what else is needed to give an A2A peer the same message


def no_push() -> Exception:
    message = "Push notifications are not supported. Poll the task, or set `reply_to` in metadata."
    return a2a_error("PUSH_NOTIFICATION_NOT_SUPPORTED", message)


def read_id(value: str, where: str) -> str:
    if not (0 < len(value) <= limits.ID_CHARS and value.isprintable()):
        raise Malformed(f"{where}: must be 1 to {limits.ID_CHARS} printable characters.")
    return value


def _take_options(container: Json, options: Json) -> Json:
    """Move the envelope's fields from `container`'s metadata into `options`."""
    rest = {}
    for key, value in container.pop("metadata", {}).items():
        if name := _OPTION_FOR.get(key):
            options[name] = value
        else:
            rest[key] = value
    refuse_near_misses(rest, _SAFETY_OPTIONS, "metadata.")
    return {"metadata": rest} if rest else {}


def read_send(data: Json, extensions: str, *, streams: bool = False) -> CallerMessage:
    """Read the params of a send in either version, or raise `Malformed`."""
    params = _PARAMS.read(data, "params")
    message = read_message(params.get("message"), "message")
    address = _ADDRESS.read(params["message"], "message")
    configuration = _CONFIGURATION.read(params.get("configuration", {}), "configuration")
    message_id = read_id(message.get("messageId", ""), "message.messageId")
    if address.get("role") not in ("ROLE_USER", "user", "ROLE_AGENT", "agent", 1, 2):
        raise Malformed("message.role: must be ROLE_USER, or `user` in 0.3.")
    if not message["parts"]:
        raise Malformed("message.parts: must hold at least one part.")
    if configuration.get("taskPushNotificationConfig", configuration.get("pushNotificationConfig")):
        raise no_push()
    modes = configuration.get("acceptedOutputModes", [])
    if not all(isinstance(mode, str) for mode in modes):
        raise Malformed("configuration.acceptedOutputModes: must hold strings.")

    text, payload, layout = take_apart(message["parts"])
    respond_async = configuration.get("returnImmediately", not configuration.get("blocking", True))
    fields = {"text": text, "payload": payload, "respond_async": respond_async and not streams}
    metadata = _take_options(params, fields).get("metadata")
    message |= _take_options(message, fields)
    details = RequestDetails(
        a2a_message=message | {"parts": layout},
        a2a_metadata=metadata,
        a2a_output_modes=modes,
        a2a_extensions=extensions,
    )
    task_id, context_id = (
        read_id(address[name], f"message.{name}") if address.get(name) else None
        for name in ("taskId", "contextId")
    )
    return CallerMessage(message_id, task_id, context_id, fields, details)


def state_of(answer: Answer, details: ReplyDetails | None) -> State:
    """Return the task state for an answer and the details that were stored with it."""
    peer_state = STATES.get(details.a2a_state) if details and details.a2a_state else None
    if answer.status == "ok":
        return peer_state or ("input-required" if details and details.needs_input else "completed")
    if (answer.error and answer.error.code == "cancelled") or peer_state == "canceled":
        return "canceled"
    if answer.status == "accepted" and answer.peer:
        return "working"
    return _STATE_FOR[answer.status]


class Task(NamedTuple):
    """A task as its caller sees it now."""

    id: str
    context: str
    state: State
    at: float
    answer: Answer  # of its latest turn


def _content(answer: Answer) -> Json:
    """Return the task's artifacts, message and metadata, leaving out those that are empty."""
    if answer.error and answer.choices:
        choices = [choice.model_dump(mode="json") for choice in answer.choices]
        text = f"{answer.error.message} Or reply in this task with the choice's name, or with no."
        return {"message": {"parts": [{"text": text}, part_for({"choices": choices})]}}
    if answer.error and answer.status != "in_progress":
        return {"message": {"parts": [{"text": answer.error.message}]}}
    content = _result_content(answer)
    return _with_notice(content, answer.notice) if answer.notice else content


def _result_content(answer: Answer) -> Json:
    details = answer.reply_details or ReplyDetails()
    if (result := answer.result_to_write) is None:
        return {}
    if details.result_is_a2a_content:
        return dict(load_around(result.text, _CONTENT_DATA) if type(result) is RawJson else result)
    if details.needs_input and (question := question_in(result)):
        return {"message": {"parts": [{"text": question}, part_for(result)]}}
    return {"artifacts": [{"parts": [part_for(result)]}]}


def _with_notice(content: Json, notice: str) -> Json:
    """Add the notice to whatever is said last, as some clients show only that."""

    def ending_in_notice(holder: Json) -> Json:
        return holder | {"parts": [*holder["parts"], {"text": f"\n\n{notice}"}]}

    if "message" in content or not content.get("artifacts"):
        return content | {"message": ending_in_notice(content.get("message", {"parts": []}))}
    *others, last = content["artifacts"]
    return content | {"artifacts": [*others, ending_in_notice(last)]}


def _in_camel_case(fields: Json) -> Json:
    return {_camel(name): value for name, value in fields.items()}


def _mesh_metadata(answer: Answer) -> Json:
    """The mesh's own answer without its result, in camelCase as A2A requires."""
    fields = answer.model_dump(mode="json", exclude={"result"}, exclude_none=True)
    fields["attempts"] = [_in_camel_case(attempt) for attempt in fields["attempts"]]
    if answer.turn:
        fields["turn"] = _in_camel_case(fields["turn"])
    if answer.retry_after_s is not None:
        fields["retry_after_s"] = answer.retry_after_s
    return {"intentmesh": _in_camel_case(fields)}


def write_status(state: State, at: float, version: Version, message: Json | None = None) -> Json:
    moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    status: Json = {"state": write_state(state, version), "timestamp": f"{moment[:-6]}Z"}
    return status | {"message": write_message(message, "agent", version)} if message else status


def write_task(task: Task, version: Version, *, artifacts: bool = True) -> Json:
    answer = task.answer
    if task.state == "canceled" and answer.error and answer.error.code == "peer_declined":
        answer = answer.model_copy(update={"error": _CANCELLED})
    if task.state == "canceled" and answer.status == "confirm":
        answer = answer.model_copy(update={"error": _DECLINED, "choices": []})
    content = _content(answer)
    if answer.reply_details and answer.reply_details.a2a_message_only and "message" in content:
        content["artifacts"] = [{"parts": content.pop("message")["parts"]}]
    message = content.get("message")
    ids = {"messageId": f"{answer.request_id}-reply", "taskId": task.id, "contextId": task.context}
    said = message | ids if message and message["parts"] else None
    status = write_status(task.state, task.at, version, said)
    written: Json = {"kind": "task"} if version == "0.3" else {}
    written |= {"id": task.id, "contextId": task.context, "status": status}
    if artifacts and "artifacts" in content:
        written["artifacts"] = [
            write_parts({"artifactId": f"{answer.request_id}-{place}"} | artifact, version)
            for place, artifact in enumerate(content["artifacts"])
        ]
    return written | {"metadata": content.get("metadata", {}) | _mesh_metadata(answer)}


def write_reply(task: Task, version: Version, *, as_task: bool) -> Any:
    """Write the result of a send. A peer's bare message stays a message, unless `as_task`."""
    answer = task.answer
    bare = not as_task and answer.reply_details and answer.reply_details.a2a_message_only
    if bare and (message := _content(answer).get("message")) and answer.status == "ok":
        fields = {"messageId": f"{answer.request_id}-reply", "contextId": task.context}
        fields["metadata"] = message.get("metadata", {}) | _mesh_metadata(answer)
        kind, written = "message", write_message(message | fields, "agent", version)
    else:
        kind, written = "task", write_task(task, version)
    return {kind: written} if version == "1.0" else written
