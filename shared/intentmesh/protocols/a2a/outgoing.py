"""The message that an A2A peer is sent."""

from contextlib import suppress
from typing import Any

from intentmesh.ports.transport import Call
from intentmesh.protocols.a2a.content import part_for, put_together
from intentmesh.protocols.a2a.function_calls import as_responses
from intentmesh.protocols.a2a.parts import Json, read_message, write_message
from intentmesh.protocols.a2a.wire import Malformed, Version


def _payload(call: Call) -> Any:
    """Only an answer to a question is looked into. Any other payload may stay unparsed."""
    is_answer = call.details.task_id or call.details.calls
    return call.envelope.payload if is_answer else call.envelope.payload_to_write


def _payload_parts(call: Call) -> list[Json]:
    """An answer to a question may give whole parts, with their metadata, as `{"parts": [...]}`."""
    payload = _payload(call)
    if call.details.task_id and isinstance(payload, dict) and payload.keys() == {"parts"}:
        with suppress(Malformed):  # then it is data like any other
            return list(read_message(payload, "payload")["parts"])
    return [] if payload is None else [part_for(payload)]


def message_for(call: Call) -> Json:
    """Return an A2A caller's original message, or else build one from the envelope.

    Raises `MeshError` if it is an answer that the peer could not read.
    """
    envelope, details = call.envelope, call.details
    # End messageId with the idempotency key, which differs between callers, because peers may
    # deduplicate on it.
    if original := details.a2a_message:
        parts = put_together(envelope.text or "", _payload(call), original["parts"])
        message = original | {"messageId": f"{original['messageId']}.{envelope.idempotency_key}"}
    else:
        parts = [{"text": envelope.text}] if envelope.text is not None else []
        parts += _payload_parts(call)
        message = {"messageId": envelope.idempotency_key}
    ids = {"contextId": details.context_id, "taskId": details.task_id}
    parts = parts or [{"text": envelope.intent}]
    if details.calls:
        parts = as_responses(parts, details.calls)
    return {**message, "parts": parts, **{name: id for name, id in ids.items() if id}}


def send_params(call: Call, version: Version, *, blocking: bool) -> Json:
    envelope, details = call.envelope, call.details
    configuration: Json = (
        {"returnImmediately": not blocking} if version == "1.0" else {"blocking": blocking}
    )
    configuration["historyLength"] = 0  # the history would repeat the request, which may be large
    if modes := details.a2a_output_modes:
        configuration["acceptedOutputModes"] = modes
    mesh_metadata: Json = {"deadline": envelope.deadline}
    if not call.skill_guessed:  # the agent must not take the mesh's guess for the caller's choice
        mesh_metadata["skillId"] = envelope.intent
    return {
        "message": write_message(message_for(call), "user", version),
        "configuration": configuration,
        "metadata": (details.a2a_metadata or {}) | mesh_metadata,
    }
