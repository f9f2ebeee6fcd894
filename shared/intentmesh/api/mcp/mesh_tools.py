"""The server at /mcp, whose four tools reach every skill however many there are."""

from typing import Any, get_args

from pydantic import BaseModel

from intentmesh.api.endpoint import ApiRequest
from intentmesh.api.mcp import results
from intentmesh.api.mcp.arguments import as_meant, refuse_misplaced
from intentmesh.api.mcp.delegating import Delegating
from intentmesh.api.mcp.exchange import McpExchange
from intentmesh.api.mcp.questions import McpQuestion
from intentmesh.delegation.lookup import lookup
from intentmesh.delegation.route import route
from intentmesh.delegation.search import (
    LARGEST_LIMIT,
    USUAL_LIMIT,
    Limit,
    SkillSearch,
    Words,
    search,
)
from intentmesh.protocols.jsonrpc import INVALID_PARAMS, RpcError
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.validation import parse_model
from intentmesh_core.model.values import DataClass

INSTRUCTIONS = (
    "This server reaches many tools and agents. Call `search` with what you need. Then call "
    "`delegate` with the `intent` that you choose, and a `payload` that fits its `input_schema`."
)
UNPARSED = ("params.arguments.payload",)
CACHING = {"cacheScope": "public", "ttlMs": 3_600_000}


def _field(kind: str, description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


# These schemas are flat, because many hosts cannot give `$ref` or null unions to their models.
_ROUTING_FIELDS = {
    "text": _field("string", "What you need, in plain words. Give this or `intent`."),
    "intent": _field("string", "The id of the skill, as `search` gives it."),
    "recipient": _field("string", "The id of the one agent that must do it."),
    "candidates": _field("array", "Ids of the agents that may do it.", items={"type": "string"}),
    "max_cost_usd": _field("number", "The most that it may cost."),
    "classification": _field("string", "How sensitive the data is.", enum=get_args(DataClass)),
}
_DELIVERY_FIELDS = {
    "payload": _field(
        "object", "The skill's input, to fit its `input_schema`.", additionalProperties=True
    ),
    "idempotency_key": _field(
        "string",
        "A name that is unique to this piece of work. Calling again with the same key and request "
        "returns the first answer, and never runs the work twice.",
    ),
    "request_id": _field("string", "Your id for this request, for `get_result`."),
    "trace_id": _field("string", "The trace that it belongs to."),
    "timeout_ms": _field("integer", "The time allowed, in milliseconds."),
    "wait_ms": _field("integer", "Return `accepted` after this long, while the work goes on."),
    "deadline": _field("string", "When it must end, in ISO 8601 with a time zone."),
    "follows": _field("string", "An earlier request_id, to answer a question from its agent."),
    "conversation_id": _field("string", "Your name for a conversation of several turns."),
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
        "description": "Run a skill at the best available agent, and return its result. "
        "Status `confirm` means that nothing ran: call again with an `intent` from `choices`. "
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
    {
        "name": "search",
        "description": "Find the tools and skills that can do something, best first. Each has an "
        "`intent` and an `input_schema` to use with `delegate`, and an `effect`. Nothing runs.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": _field("string", "One thing that you need done, in plain words."),
                "limit": _field(
                    "integer",
                    f"How many to return; {USUAL_LIMIT} by default.",
                    minimum=1,
                    maximum=LARGEST_LIMIT,
                ),
            },
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True},
    },
]


class _SearchArguments(BaseModel, defer_build=True):
    query: Words
    limit: Limit | None = None


async def _search(exchange: McpExchange, arguments: dict[str, Any]) -> results.ToolResult:
    request, given = exchange.request, parse_model(_SearchArguments, arguments)
    found = await search(
        request.mesh, request.caller, SkillSearch(text=given.query, limit=given.limit)
    )
    return results.data_result(found.model_dump(mode="json"), exchange.client.revision)


async def _delegate(exchange: McpExchange, arguments: dict[str, Any]) -> results.ToolResult:
    envelope = exchange.request.envelope(as_meant(arguments))
    refuse_misplaced(arguments, envelope.intent, exchange.request.catalogue)
    outcome = await Delegating(exchange, envelope, asks_words=False).run()
    if isinstance(outcome, McpQuestion):
        return results.input_required(outcome)
    failed = outcome.status not in ("ok", "accepted")
    return results.answer_result(outcome, exchange.client.revision, failed=failed)


async def _route(exchange: McpExchange, arguments: dict[str, Any]) -> results.ToolResult:
    request = exchange.request
    decision = await route(request.mesh, request.caller, request.envelope(as_meant(arguments)))
    return results.data_result(decision.model_dump(mode="json"), exchange.client.revision)


async def _get_result(exchange: McpExchange, arguments: dict[str, Any]) -> results.ToolResult:
    request, request_id = exchange.request, arguments.get("request_id")
    if not (request_id and isinstance(request_id, str)):
        raise invalid("bad_request", "request_id: give the one in the answer of `delegate`.")
    stored = await lookup(request.mesh, request.caller, request_id, user=request.user)
    answer = await request.mesh.ledger.answer(stored)
    failed = stored.record.final and answer.status != "ok"
    return results.answer_result(answer, exchange.client.revision, failed=failed)


_HANDLERS = {"search": _search, "delegate": _delegate, "route": _route, "get_result": _get_result}


def list_tools(request: ApiRequest, cursor: Any) -> dict[str, Any]:
    return {"tools": TOOLS}


async def call_tool(
    exchange: McpExchange, name: str, arguments: dict[str, Any]
) -> results.ToolResult:
    if name not in _HANDLERS:
        tools = ", ".join(_HANDLERS)
        message = f"name: the tools are {tools}. To use a skill, give `delegate` its `intent`."
        raise RpcError(INVALID_PARAMS, message)
    return await _HANDLERS[name](exchange, arguments)
