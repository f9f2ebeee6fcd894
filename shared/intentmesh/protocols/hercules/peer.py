"""A Hercules agent as a peer."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_json

from intentmesh.ports.transport import Call, Discovery, Reply, Transport
from intentmesh.protocols.hercules.manifest import read_manifest
from intentmesh.protocols.hercules.wire import (
    INTENT_PATH,
    MANIFEST_PATH,
    VERSION,
    HerculesEnvelope,
    any_case,
    iso_time,
)
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_response import PeerResponse, error_text
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.envelope import Envelope, ResponseSchema, decode_embedded
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import Outcome
from intentmesh_core.model.payloads.unparsed import as_text_or_json

_HEADERS = {"Content-Type": "application/json; charset=utf-8"}
_CONTENT_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "xml": "application/xml",
    "binary": "application/octet-stream",
}
_FAILURES: dict[str, Outcome] = {
    "error": "error",
    "rejected": "rejected",
    "schema_mismatch": "schema_mismatch",
    # The agent stopped waiting for work that it had started, and that may yet finish.
    "timeout": "timeout",
}


class HerculesTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        return await self._http.deliver(
            call,
            to_json(_envelope(call, self._http.clock.now())),
            lambda response: _read(response, call.envelope),
            url=_url_for(call.peer.url, INTENT_PATH),
            headers=_HEADERS,
        )

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        data = await self._http.get_json(
            peer, catalogue, _url_for(peer.url, MANIFEST_PATH), "manifest"
        )
        return read_manifest(data).discovery(peer.url)


def _url_for(url: str, path: str) -> str:
    """Return the URL of `path`. `url` may be the agent's base, intent or manifest URL."""
    parts = urlsplit(url)
    base = parts.path.rstrip("/").removesuffix(INTENT_PATH).removesuffix(MANIFEST_PATH)
    return parts._replace(path=base + path).geturl()


def _payload(envelope: Envelope) -> str:
    """Encode the payload. Any text joins it in an object, as Hercules has no field for text."""
    text, payload = envelope.text, envelope.payload_to_write
    if payload is None:
        return text or ""
    if isinstance(envelope, HerculesEnvelope) and envelope.payload_as_sent:
        payload = envelope.payload_as_sent
    return as_text_or_json(
        payload if text in (None, payload) else {"text": text, "payload": payload}
    )


def _envelope(call: Call, now: float) -> dict[str, Any]:
    """Write a version 1.0 envelope. Its reader refuses other types where it expects a string."""
    envelope = call.envelope
    auth, schema = envelope.auth, envelope.response_schema
    return {
        "request_id": envelope.request_id,
        "trace_id": envelope.trace_id,
        "idempotency_key": envelope.idempotency_key,
        "sender": envelope.sender or "",
        "recipient": call.peer.discovered.get("agent_id", call.peer.id),
        "intent": envelope.intent,
        "payload": _payload(envelope),
        "response_schema": schema
        and {
            "schema_type": schema.schema_type,
            "json_schema": None
            if schema.json_schema is None
            else as_text_or_json(schema.json_schema),
            "content_type": schema.content_type or _CONTENT_TYPES[schema.schema_type],
            "version": VERSION,
        },
        "reply_to": None,  # the answer must come in the HTTP response
        "deadline": envelope.deadline and iso_time(envelope.deadline.timestamp()),
        "auth": {
            "auth_type": auth.auth_type,
            "token": auth.token,
            "claims": {name: as_text_or_json(value) for name, value in auth.claims.items()},
            "delegation_depth": auth.delegation_depth,
            "root_request_id": auth.root_request_id,
            "version": VERSION,
        },
        "version": VERSION,
        "timestamp": iso_time(now),
    }


def _read(response: PeerResponse, envelope: Envelope) -> Reply:
    if response.status == 403 and {"reason", "code"} <= (denial := response.json_object()).keys():
        # Nothing ran: this denial comes from the agent's trust check, which precedes any work.
        code, reason = (as_text_or_json(denial[name]) for name in ("code", "reason"))
        return Reply("rejected", message=f"{code}: {reason}")
    if not response.ok:
        return response.failure()
    data = any_case(response.json(), ("status", "result", "error", "mode", "confidence"))
    status = str(data.get("status")).lower() if isinstance(data, dict) else ""
    if status == "ok":
        return _success(data, envelope)
    if status in _FAILURES:
        return Reply(_FAILURES[status], message=error_text(data.get("error")) or f"{status}.")
    return Reply("malformed", message="The reply has none of the five Hercules statuses.")


def _success(data: dict[str, Any], envelope: Envelope) -> Reply:
    raw, mode, confidence = data.get("result"), data.get("mode"), data.get("confidence")
    result = _result(raw, envelope.response_schema)
    keep_text = isinstance(envelope, HerculesEnvelope) and result is not raw
    is_fraction = isinstance(confidence, int | float) and 0 <= confidence <= 1
    details = ReplyDetails(
        hercules_mode=mode if mode in ("direct", "skill", "tool") else None,
        hercules_confidence=confidence if is_fraction else None,
        result_is_json_text=keep_text,
    )
    return Reply(
        "ok", raw if keep_text else result, details=details if details != ReplyDetails() else None
    )


def _result(result: Any, schema: ResponseSchema | None) -> Any:
    """Decode a string result as JSON if the schema asks for it, or if it looks like JSON."""
    if not isinstance(result, str) or (schema and schema.schema_type != "json"):
        return result
    if schema is None:
        return decode_embedded(result, may_be_raw=True)
    with suppress(MeshError):
        return read_json(result, unparsed=[""])
    return result
