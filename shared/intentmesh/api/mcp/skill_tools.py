"""The server at /mcp/tools, which lists each skill that the caller may use as a tool of its own."""

import re
from bisect import bisect_right
from functools import lru_cache
from typing import Any

from intentmesh.api.endpoint import ApiRequest
from intentmesh.api.mcp import results
from intentmesh.api.mcp.arguments import as_meant
from intentmesh.api.mcp.delegating import Delegating
from intentmesh.api.mcp.exchange import McpExchange
from intentmesh.api.mcp.questions import McpQuestion
from intentmesh.delegation.search import usable_skills
from intentmesh.protocols.jsonrpc import INVALID_PARAMS, RpcError
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import RawJson, write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.payloads.unparsed import top_level
from intentmesh_core.policy.confirmation import input_schema_of
from intentmesh_core.policy.effects import effect_of

INSTRUCTIONS = "Each tool is a skill of another agent. The mesh picks the best agent for each call."
UNPARSED = ("params.arguments",)
CACHING = {"cacheScope": "private", "ttlMs": 10_000}
KEY_IN_META = "intentmesh/idempotency_key"
# Pages are large because some hosts read only the first.
PAGE_TOOLS = 1_000
PAGE_BYTES = 2 * limits.MIB

_CURSOR_PREFIX = "after:"
# MCP also allows dots and 128 characters, but the APIs of most models refuse those.
_NAME_CHARS, _DIGEST_CHARS = 64, 6
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]+")
_ROOT_KEYWORDS = frozenset(("$schema", "$defs", "definitions"))
_NO_SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "description": "The request, in plain words."},
        "payload": {
            "type": "object",
            "description": "Any input data.",
            "additionalProperties": True,
        },
    },
}


@lru_cache(maxsize=limits.SKILLS)
def tool_name(skill_id: str) -> str:
    """The id, if every host takes it as a name. Otherwise a digest keeps the name unique, so that
    it never comes to mean another skill as the catalogue changes."""
    if len(skill_id) <= _NAME_CHARS and not _NOT_IN_A_NAME.search(skill_id):
        return skill_id
    stem = _NOT_IN_A_NAME.sub("_", skill_id)[: _NAME_CHARS - _DIGEST_CHARS - 1]
    return f"{stem}_{short_digest(skill_id.encode())[:_DIGEST_CHARS]}"


def _skill_ids(catalogue: Catalogue) -> dict[str, str]:
    """Each tool's skill. If an id imitates another's name, the first in the catalogue keeps it."""
    return {tool_name(id): id for id in reversed(catalogue.offers)}


def _takes_object(schema: dict[str, Any]) -> bool:
    implied = "object" if schema.keys() & {"properties", "required", "$ref"} else None
    return bool(schema.get("type", implied) == "object")


def _without_header_marks(schema: Any) -> Any:
    """Drop `x-mcp-header`, which is for the hop from the mesh to the tool's server."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key != "x-mcp-header"}
    if isinstance(fields := kept.get("properties"), dict):
        kept["properties"] = {name: _without_header_marks(part) for name, part in fields.items()}
    return kept


def _arguments_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's arguments are always an object, so any other input is its argument `payload`."""
    if not schema:
        return _NO_SCHEMA
    if _takes_object(schema):
        return _acceptable(_without_header_marks(schema))
    at_root = {key: value for key, value in schema.items() if key in _ROOT_KEYWORDS}
    inner = {key: value for key, value in schema.items() if key not in at_root}
    return _acceptable({"properties": {"payload": inner}, "required": ["payload"], **at_root})


def _acceptable(schema: dict[str, Any]) -> dict[str, Any]:
    """An object's schema in the outline that MCP fixes. One tool outside it would make a client
    refuse the whole list."""
    fields, required = schema.get("properties", {}), schema.get("required", [])
    if not (
        isinstance(fields, dict)
        and isinstance(required, list)
        and all(isinstance(text, str) for text in (*required, schema.get("$schema", "")))
    ):
        return {"type": "object"}
    objects = {name: part if isinstance(part, dict) else {} for name, part in fields.items()}
    return {"type": "object", **schema, "properties": objects}


def _tool(catalogue: Catalogue, skill: Skill) -> dict[str, Any]:
    offers, name = catalogue.offers[skill.id], tool_name(skill.id)
    effect = effect_of(offers)
    return {
        "name": name,
        **({} if name == skill.id else {"title": skill.id}),
        "description": skill.description or skill.id,
        "inputSchema": _arguments_schema(input_schema_of(catalogue, skill)),
        "annotations": {
            "readOnlyHint": effect == "read",
            "destructiveHint": effect == "destructive",
            "idempotentHint": all(offer.skill.idempotent for offer in offers),
        },
    }


def list_tools(request: ApiRequest, cursor: Any) -> dict[str, Any]:
    """One page, in the order of names. A cursor is a name, so it holds while skills change."""
    if not (
        cursor in (None, "") or (isinstance(cursor, str) and cursor.startswith(_CURSOR_PREFIX))
    ):
        raise RpcError(INVALID_PARAMS, "cursor: give the `nextCursor` of the last page.")
    catalogue = request.catalogue
    usable, ids = usable_skills(request.mesh, catalogue, request.caller), _skill_ids(catalogue)
    names = sorted(name for name, id in ids.items() if id in usable)
    tools: list[dict[str, Any]] = []
    size = 0
    for name in names[bisect_right(names, (cursor or "").removeprefix(_CURSOR_PREFIX)) :]:
        if len(tools) == PAGE_TOOLS or size > PAGE_BYTES:
            return {"tools": tools, "nextCursor": _CURSOR_PREFIX + tools[-1]["name"]}
        tools.append(_tool(catalogue, usable[ids[name]]))
        size += len(write_json(tools[-1]))
    return {"tools": tools}


def _skill_named(request: ApiRequest, name: str) -> Skill:
    """The skill with this tool name, or this id. One that no peer can take now still counts."""
    catalogue = request.catalogue
    may_be_made = name not in catalogue.offers or name[-_DIGEST_CHARS - 1 :].startswith("_")
    id = _skill_ids(catalogue).get(name, name) if may_be_made else name
    if not (id in catalogue.offers and request.caller.may_use(id)):
        raise RpcError(INVALID_PARAMS, f"name: there is no tool {name[:128]!r}. See tools/list.")
    usable = usable_skills(request.mesh, catalogue, request.caller)
    return usable.get(id) or catalogue.offers[id][0].skill


async def call_tool(
    exchange: McpExchange, name: str, arguments: dict[str, Any] | RawJson
) -> results.ToolResult:
    request = exchange.request
    skill = _skill_named(request, name)
    schema = input_schema_of(request.catalogue, skill)
    # Without an object's schema, the tool was listed with the arguments `text` and `payload`.
    fields = {"payload": arguments}
    if not _takes_object(schema) and (given := top_level(arguments)).keys() <= {"text", "payload"}:
        fields = given if schema else as_meant(given)
    key = exchange.meta.get(KEY_IN_META)
    envelope = request.envelope({**fields, "intent": skill.id, "idempotency_key": key})
    outcome = await Delegating(exchange, envelope, asks_words=True).run()
    if isinstance(outcome, McpQuestion):
        return results.input_required(outcome)
    return results.skill_result(outcome, exchange.client.revision)
