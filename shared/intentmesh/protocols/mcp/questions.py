"""A tool's request for input as a question to the caller, and the caller's answer to it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Reply
from intentmesh.protocols.mcp.tools import as_list, as_object, as_text
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json

# Each is {"method": "elicitation/create", "params": {...}}, under a key that its answer repeats.
InputRequests = Mapping[str, dict[str, Any]]

_ACTIONS = ("accept", "decline", "cancel")
_YES_OR_NO = {"yes": True, "true": True, "no": False, "false": False}


def question(requests: InputRequests, task_id: str) -> Reply:
    params = [as_object(request.get("params")) for request in requests.values()]
    lines = [f"{as_text(one.get('message'))} {as_text(one.get('url'))}".strip() for one in params]
    result = {"state": "input-required", "question": "\n".join(lines), "input_requests": requests}
    return Reply("ok", result, details=ReplyDetails(needs_input=True, task_id=task_id))


def responses_in(envelope: Envelope, requests: InputRequests) -> dict[str, Any]:
    """Read a follow-up as a response to each request. Raises `HttpFailure` if it is unclear."""
    payload = envelope.payload
    if "input_responses" in as_object(payload):
        responses = as_object(payload["input_responses"])
        if responses.keys() >= requests.keys() and all(
            as_object(responses[key]).get("action") in _ACTIONS for key in requests
        ):
            return {key: responses[key] for key in requests}
    elif len(requests) == 1:
        [(key, request)] = requests.items()
        form = as_object(as_object(request.get("params")).get("requestedSchema"))
        return {key: _response(envelope.text if payload is None else payload, form)}
    raise _unclear(
        'Send {"input_responses": {KEY: {"action": "accept", "content": {...}}}} as the payload, '
        "with each key of `input_requests`"
    )


def _response(answer: Any, form: dict[str, Any]) -> dict[str, Any]:
    fields = as_object(form.get("properties"))
    required = list(filter(as_text, as_list(form.get("required"))))
    content: dict[str, Any] | None
    if isinstance(answer, dict):
        if "action" not in fields and answer.get("action") in _ACTIONS:
            return answer
        content = answer
    elif not fields:
        agrees = _typed(answer, {"type": "boolean"})
        if agrees is None:
            raise _unclear("Answer yes or no")
        return {"action": "accept", "content": {}} if agrees else {"action": "decline"}
    else:
        name, *others = required or fields
        value = None if others else _typed(answer, as_object(fields.get(name)))
        content = None if value is None else {name: value}
    if content is None or not set(required) <= content.keys() <= fields.keys():
        needed = f", of which it needs {', '.join(required)}" if required else ""
        raise _unclear(
            f"Send a `payload` that fits the form's fields ({', '.join(fields) or 'none'}){needed}"
            ', or {"action": "decline"}'
        )
    return {"action": "accept", "content": content}


def _typed(answer: Any, field: dict[str, Any]) -> Any:
    """An answer as the value of one field, or None if it is not one."""
    kind = field.get("type", "string")
    if isinstance(answer, str) and kind == "boolean":
        return _YES_OR_NO.get(answer.strip(" .!").lower())
    if isinstance(answer, str) and kind in ("number", "integer"):
        with suppress(MeshError):
            answer = read_json(answer)
    if isinstance(answer, bool):
        return answer if kind == "boolean" else None
    types = {"string": str, "integer": int, "number": (int, float), "array": list}
    fits = isinstance(answer, types.get(as_text(kind), ()))  # type: ignore[arg-type]
    return answer if fits and answer in (as_list(field.get("enum")) or [answer]) else None


def _unclear(advice: str) -> HttpFailure:
    return HttpFailure("unsendable", f"That does not answer the tool's question. {advice}.")
