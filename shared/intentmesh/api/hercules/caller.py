"""Convert a Hercules caller's requests to envelopes, and answers to Hercules' formats."""

from typing import Any

from intentmesh.components.health.status import PeerStatus
from intentmesh.protocols.hercules.wire import HerculesEnvelope, any_case, iso_time
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.addresses import within
from intentmesh_core.model.answer import Answer, Candidate
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.envelope import Auth, Envelope, ResponseSchema
from intentmesh_core.model.errors import Status, invalid
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.unparsed import as_text_or_json

# Map each status to one of Hercules' five. Those whose result may still come map to `timeout`,
# because Hercules then retries, and the idempotency key makes that retry a replay.
_STATUS: dict[Status, str] = {
    "ok": "ok",
    "accepted": "timeout",
    "confirm": "rejected",
    "invalid": "rejected",
    "rejected": "rejected",
    "no_route": "rejected",
    "in_progress": "timeout",
    "conflict": "rejected",
    "error": "error",
    "schema_mismatch": "schema_mismatch",
    "timeout": "timeout",
    "unknown": "timeout",
    "cancelled": "error",
}
_CIRCUIT = {"closed": 0, "open": 1, "half_open": 2}
_NEVER = "0001-01-01T00:00:00+00:00"  # .NET's minimum date, for a field that cannot be null


def normalize_keys(data: Any) -> Any:
    """Spell the keys as an envelope does. With no intent or text, use the payload as the text."""
    if not isinstance(data, dict):
        return data
    fields = any_case(data, (*Envelope.model_fields, "timestamp", "isExpired"))
    fields["auth"] = any_case(fields.get("auth"), Auth.model_fields)
    fields["response_schema"] = any_case(fields.get("response_schema"), ResponseSchema.model_fields)
    sent = fields["payload"] if isinstance(fields.get("payload"), str) else None
    if not (fields.get("intent") or fields.get("text")):
        fields["text"] = sent
    return fields | {"payload_as_sent": sent}


def prepare_envelope(envelope: Envelope, sender: Caller, catalogue: Catalogue) -> Envelope:
    """Drop the fields that must not affect routing. Raises if no id would identify a retry."""
    if not envelope.key:
        raise invalid("bad_envelope", "request_id: give one, so that a retry cannot run twice.")
    recipient, reply_to = envelope.recipient, envelope.reply_to
    if recipient == catalogue.identity.agent_id and recipient not in catalogue.peer_by_id:
        recipient = None  # it names the mesh itself, which the caller sees as a peer
    if reply_to and not within(reply_to, sender.reply_to):
        reply_to = None  # Hercules never acts on it, and reads its answer from the reply
    fields: dict[str, Any] = dict(envelope) | {"recipient": recipient, "reply_to": reply_to}
    return HerculesEnvelope.model_construct(**fields)


def response(answer: Answer, envelope: Envelope, mesh_id: str, now: float) -> dict[str, Any]:
    # Report a passing lack of peers as `error`, so that Hercules retries.
    transient = answer.status == "no_route" and answer.http == 503
    result = answer.result_to_write
    question = question_in(result)
    status = "error" if transient or question else _STATUS[answer.status]
    details = answer.reply_details or ReplyDetails()
    return {
        "requestId": envelope.request_id or answer.request_id,
        "status": status,
        "agent": answer.peer or mesh_id,
        "mode": details.hercules_mode or ("skill" if status == "ok" else "direct"),
        "skill": answer.intent if status == "ok" else None,
        "result": None if result is None else as_text_or_json(result),
        "confidence": details.hercules_confidence,
        "error": answer.notice if status == "ok" else _error(answer, envelope.response_schema),
        "traceId": envelope.trace_id,
        "timestamp": None,
        "timestampOrUtc": iso_time(now),
        "isSuccess": status == "ok",
    }


def _error(answer: Answer, schema: ResponseSchema | None) -> str:
    """Write the error text. It starts with the mesh's status, which is finer than Hercules'."""
    if question := question_in(answer.result):
        return f"input_required: {question} Answer with `follows` set to this request's id."
    cause = answer.error.message if answer.error else "Send the same request again for its result."
    if answer.status == "schema_mismatch" and schema and schema.json_schema is not None:
        cause += f" Schema: {as_text_or_json(schema.json_schema)}"
    return f"{answer.status}: {cause}"


def candidate(ranked: Candidate, peer: Peer, status: PeerStatus, endpoint: str) -> dict[str, Any]:
    return {
        "agentId": peer.id,
        "displayName": peer.name or peer.id,
        "endpoint": endpoint,
        "healthScore": status.health,
        "latencyMs": status.latency_ms,
        "qualityScore": ranked.parts["quality"],
        "trustLevel": peer.trust,
        "compositeScore": ranked.score,
        "costHintUsd": float(ranked.cost_usd),
        "circuitState": _CIRCUIT[status.circuit],
        "lastSeen": _NEVER if status.last_seen is None else iso_time(status.last_seen),
        "trustPassed": True,
    }
