"""The mesh as an MCP server: its three tools, and requests and results in each revision."""

from collections.abc import Mapping
from typing import Any, get_args

from intentmesh.protocols.jsonrpc import INVALID_PARAMS, RpcError, RpcRequest
from intentmesh.protocols.mcp import wire
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.values import DataClass

# A result goes out twice, as data and as text. Past this size the text leaves it out.
REPEATED_BYTES = 256 * 1024
_TEXT_ONLY = wire.HANDSHAKES[:2]  # these revisions have no `structuredContent`


def _field(kind: str, description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


# These schemas are flat, because many hosts cannot give `$ref` or null unions to their models.
_ROUTING_FIELDS = {
    "text": _field("string", "What you need, in plain words. Give this or `intent`."),
    "intent": _field("string", "The id of the skill, if you know it."),
    "recipient": _field("string", "The id of the one agent that must do it."),
    "candidates": _field("array", "Ids of the agents that may do it.", items={"type": "string"}),
    "max_cost_usd": _field("number", "The most that it may cost."),
    "classification": _field("string", "How sensitive the data is.", enum=get_args(DataClass)),
}
_DELIVERY_FIELDS = {
    "payload": {"description": "The skill's input: any JSON, usually an object."},
    "idempotency_key": _field(
        "string",
        "A name that is unique to this piece of work. Calling again with the same key and request "
        "returns the first answer, and never runs the work twice.",
    ),
    "request_id": _field("string", "Your id for this request, for `get_result`."),
    "trace_id": _field("string", "The trace that it belongs to."),
    "timeout_ms": _field("integer", "The time allowed, in milliseconds."),
    "deadline": _field("string", "When it must end, in ISO 8601 with a time zone."),
    "follows": _field("string", "An earlier request_id, to answer a question from its agent."),
    "retry_safe": _field("boolean", "True only if running it twice would do no harm."),
    "respond_async": _field("boolean", "Queue it and return at once. Then use `get_result`."),
    "reply_to": _field("string", "A permitted URL to which the outcome is posted."),
    "response_schema": _field("object", 'What the result must fit: {"json_schema": {...}}.'),
    "auth": _field("object", "In a nested call: delegation_depth, root_request_id and chain."),
    "sender": _field("string", "For operators: the caller to act as."),
}
TOOLS = [
    {
        "name": "delegate",
        "description": "Have the best available agent do a piece of work, and return its result. "
        "Give an `idempotency_key` for work that has side effects. Status `unknown` means that it "
        "may have run: do not send it again under a new key.",
        "inputSchema": {"type": "object", "properties": _ROUTING_FIELDS | _DELIVERY_FIELDS},
    },
    {
        "name": "route",
        "description": "Show which skills fit a request and which agents would get it, and why. "
        "Nothing runs.",
        "inputSchema": {"type": "object", "properties": _ROUTING_FIELDS},
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "get_result",
        "description": "Get the outcome of one of your delegations. Status `accepted` or "
        "`in_progress` means that it has not ended: ask again shortly.",
        "inputSchema": {
            "type": "object",
            "properties": {"request_id": _field("string", "From the answer of `delegate`.")},
            "required": ["request_id"],
        },
        "annotations": {"readOnlyHint": True},
    },
]
_SERVER_INFO = {
    "capabilities": {"tools": {}},
    "instructions": "This server routes work to other agents. Use `route` to find a skill, and "
    "`delegate` to have it done.",
}
_CACHING = {"cacheScope": "public", "ttlMs": 3_600_000}


def revision_of(request: RpcRequest, headers: Mapping[str, str]) -> str:
    """The revision that a request speaks, or `RpcError` if it breaks that revision's rules."""
    named = headers.get("mcp-protocol-version")
    meta = meta_of(request)
    if named is None and wire.VERSION_KEY not in meta:
        return "2025-03-26"  # the last revision without that header
    if named in wire.HANDSHAKES:
        return named
    if named not in (None, wire.STATELESS):
        message = "MCP-Protocol-Version: that revision is not supported."
        offered = {"supported": [*wire.HANDSHAKES, wire.STATELESS], "requested": named}
        raise RpcError(wire.UNSUPPORTED_VERSION, message, offered)
    if request.notification:
        return wire.STATELESS
    if not (wire.VERSION_KEY in meta and wire.CAPABILITIES_KEY in meta):
        message = f"params._meta: must hold {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}."
        raise RpcError(INVALID_PARAMS, message)
    # Require these headers to match the body, because a gateway may route or authorise on them.
    mirrored = {"mcp-protocol-version": meta[wire.VERSION_KEY], "mcp-method": request.method}
    if request.method == "tools/call" and isinstance(name := request.params.get("name"), str):
        mirrored["mcp-name"] = wire.header_value(name)
    for header, value in mirrored.items():
        if header not in headers or headers[header] != value:
            raise RpcError(wire.HEADER_MISMATCH, f"{header}: must repeat what the body says.")
    return wire.STATELESS


def meta_of(request: RpcRequest) -> dict[str, Any]:
    meta = request.params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def about(request: RpcRequest, revision: str) -> dict[str, Any] | None:
    """The result of a method that needs nothing from the mesh. None if there is no such method."""
    match request.method, revision == wire.STATELESS:
        case "tools/list", stateless:
            return {"tools": TOOLS, **(_CACHING if stateless else {})}
        case "server/discover", True:
            return {
                "supportedVersions": [*wire.HANDSHAKES, wire.STATELESS],
                **_SERVER_INFO,
                **_CACHING,
            }
        case "initialize", False:
            asked = request.params.get("protocolVersion")
            agreed = asked if asked in wire.HANDSHAKES else wire.HANDSHAKES[-1]
            return {"protocolVersion": agreed, "serverInfo": wire.implementation(), **_SERVER_INFO}
        case "ping", False:
            return {}
    return None


def in_revision(result: dict[str, Any], revision: str) -> dict[str, Any]:
    if revision != wire.STATELESS:
        return result
    return result | {"resultType": "complete", "_meta": {wire.SERVER_KEY: wire.implementation()}}


def answer_fields(answer: Answer) -> dict[str, Any]:
    """Return the answer's fields, with `retry_after_s`, since a tool's result has no headers."""
    fields = answer.model_copy(update={"result": None}).model_dump(mode="json")
    fields["result"] = answer.result  # it is JSON already, and may be too large to copy
    if answer.retry_after_s is not None:
        fields["retry_after_s"] = answer.retry_after_s
    return fields


def tool_result(fields: dict[str, Any], revision: str, *, failed: bool) -> dict[str, Any]:
    text = write_json(fields)
    structured = {} if revision in _TEXT_ONLY else {"structuredContent": fields}
    if structured and len(text) > REPEATED_BYTES and "result" in fields:
        text = write_json(fields | {"result": "Too large to repeat here: see structuredContent."})
    return {"content": [{"type": "text", "text": text.decode()}], **structured, "isError": failed}
