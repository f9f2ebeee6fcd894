"""A tool's result as a reply: one plain value for any caller, and the whole for an MCP caller."""

from contextlib import suppress
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Reply
from intentmesh.protocols.mcp.tools import Tool, as_list, as_object, as_text
from intentmesh.protocols.peer_response import error_text, redact_json, redactor, scrub
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.decimals import parsed
from intentmesh_core.model.envelope import ResponseSchema, decode_embedded
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.payloads.unparsed import top_level


def reply_to(
    result: dict[str, Any], tool: Tool, schema: ResponseSchema | None, secrets: tuple[str, ...]
) -> Reply:
    """Read the result of a call that has ended. Raises `HttpFailure` if MCP does not allow it."""
    if result.get("resultType") not in (None, "complete"):
        raise HttpFailure("malformed", "The tool's result has a `resultType` that is not known.")
    content, structured = result.get("content"), result.get("structuredContent")
    if result.get("isError"):
        message = " ".join(as_text(as_object(block).get("text")) for block in as_list(content))
        message = (
            message.strip()
            or error_text(parsed(structured))
            or "The tool failed, and gave no reason."
        )
        details = ReplyDetails(mcp_result=redact_json(result, redactor(secrets)))
        return Reply("error", message=scrub(message, secrets), details=details)
    # Prefer the structured result, unless it is the `{}` that some servers send for none.
    if structured is not None and not (structured == {} and content and schema is None):
        value = _unwrapped(structured, as_list(content)) if tool.wraps_result else structured
        value = value if schema else _with_attachments(value, as_list(content))
    elif isinstance(content, list) and all(isinstance(block, dict) for block in content):
        values = [_value(block, schema) for block in content]
        value = values[0] if len(values) == 1 else list(map(parsed, values)) or None
    else:
        raise HttpFailure("malformed", "The tool's result has no list of `content` blocks.")
    return Reply("ok", value, details=ReplyDetails(mcp_result=result))


def _unwrapped(structured: Any, content: list[Any]) -> Any:
    """Undo the `{"result": ...}` that the official SDK puts around a non-object value."""
    if list(as_object(top_level(structured))) != ["result"]:
        return structured
    text = as_text(as_object(content[0]).get("text")) if content else ""
    in_text = decode_embedded(text) if text.lstrip().startswith("{") else None
    is_as_in_text = isinstance(in_text, dict) and in_text == parsed(structured)
    return structured if is_as_in_text else top_level(structured)["result"]


def _with_attachments(structured: Any, content: list[Any]) -> Any:
    """Add images and files to a structured result. Text blocks only repeat it, so are dropped."""
    others = [
        _value(block, None) if as_text(block.get("data")) else block
        for block in map(as_object, content)
        if block.get("type") not in (None, "text")
    ]
    if others and isinstance(parsed(structured), dict):
        return parsed(structured) | {"_content": others}
    return structured


def _decoded(text: str, schema: ResponseSchema | None) -> Any:
    """Decode a block's text as JSON if the schema asks for it, or if it looks like JSON."""
    wanted = as_object(schema and schema.json_schema).get("type")
    if (schema and schema.schema_type != "json") or wanted == "string":
        return text
    if wanted in ("number", "integer", "boolean"):
        with suppress(MeshError):
            return read_json(text)
    return decode_embedded(text, may_be_raw=True)


def _value(block: dict[str, Any], schema: ResponseSchema | None) -> Any:
    kind = block.get("type")
    if kind not in ("text", "image", "audio"):
        return block
    data = block.get("text" if kind == "text" else "data")
    if not isinstance(data, str):
        raise HttpFailure("malformed", f"A block of {kind} in the tool's result is empty.")
    if kind == "text":
        return _decoded(data, schema)
    return {"content_type": block.get("mimeType"), "base64": data}
