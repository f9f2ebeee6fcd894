"""An MCP server's tools: as skills, and how a request and a result map to and from one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Reply
from intentmesh.protocols.mcp.wire import header_value
from intentmesh.protocols.peer_response import error_text
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Envelope, ResponseSchema, decode_embedded
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def skills_of(tools: list[dict[str, Any]]) -> list[Skill]:
    """Convert tools to skills. Annotations such as `idempotentHint` are untrusted, and ignored."""
    skills = []
    for tool in tools:
        text = _string(tool.get("description")) or _string(tool.get("title"))
        with suppress(ValidationError):  # a name that cannot be an id
            skills.append(Skill(id=tool["name"], description=text.strip()[: limits.TEXT_CHARS]))
    return skills


def _takes_text(schema: Any) -> bool:
    for choice in [schema, *_list(_object(schema).get("anyOf"))]:
        kind = _object(choice).get("type")
        if kind == "string" or "string" in _list(kind):
            return True
    return False


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _header_arguments(
    schema: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, part in _object(_object(schema).get("properties")).items():
        if header := _string(_object(part).get("x-mcp-header")):
            yield (*path, name), f"Mcp-Param-{header}"
        yield from _header_arguments(part, (*path, name))


@dataclass(frozen=True, slots=True)
class Tool:
    """How to call a tool, as read from its schemas. The defaults are for an unlisted tool."""

    required: tuple[str, ...] = ()
    text_argument: str | None = "text"
    # The path of each argument that must be repeated in a header, and that header's name.
    header_arguments: tuple[tuple[tuple[str, ...], str], ...] = ()
    wraps_result: bool = False  # its output schema has `result` alone

    @classmethod
    def listed(cls, tool: dict[str, Any]) -> Self:
        input_schema, output_schema = (
            _object(tool.get("inputSchema")),
            _object(tool.get("outputSchema")),
        )
        properties = _object(input_schema.get("properties"))
        required = tuple(
            name for name in _list(input_schema.get("required")) if isinstance(name, str)
        )
        candidates = required or tuple(properties)
        only = candidates[0] if len(candidates) == 1 else "text"
        return cls(
            required,
            only if _takes_text(properties.get(only)) else None,
            tuple(_header_arguments(input_schema)),
            list(_object(output_schema.get("properties"))) == ["result"],
        )

    def arguments(self, envelope: Envelope) -> dict[str, Any]:
        """Build the arguments from the payload, and the text if one argument clearly takes it."""
        payload, text = envelope.payload, envelope.text
        if isinstance(payload, str) and self.text_argument:
            payload, text = None, payload
        if not isinstance(payload, dict | None):
            if len(self.required) == 1:
                return {self.required[0]: payload}
            raise self._unsendable()
        name, arguments = self.text_argument, payload or {}
        if text is not None and name and (payload is None or name in self.required):
            arguments = {name: text} | arguments
        if payload is None and not arguments.keys() >= set(self.required):
            raise self._unsendable()
        return arguments

    def _unsendable(self) -> HttpFailure:
        needed = f", with {', '.join(self.required)}" if self.required else ""
        return HttpFailure("unsendable", f"The tool needs a `payload` that is an object{needed}.")

    def headers(self, arguments: dict[str, Any]) -> dict[str, str]:
        headers = {}
        for path, header in self.header_arguments:
            value: Any = arguments
            for name in path:
                value = _object(value).get(name)
            if isinstance(value, str | int | float):
                text = str(value).lower() if isinstance(value, bool) else str(value)
                headers[header] = header_value(text)
        return headers

    def reply(self, result: Any, schema: ResponseSchema | None) -> Reply:
        result = _object(result)
        content, structured = result.get("content"), result.get("structuredContent")
        if result.get("resultType") == "input_required":
            return Reply("error", message="The tool asked for input that the mesh cannot give.")
        if result.get("isError"):
            message = " ".join(_string(_object(block).get("text")) for block in _list(content))
            message = message.strip() or error_text(structured)
            return Reply("error", message=message or "The tool failed, and gave no reason.")
        # Prefer the structured result, unless it is the `{}` that some servers send for none.
        if structured is not None and not (structured == {} and content and schema is None):
            value = self._unwrapped(structured, _list(content))
            return Reply("ok", value if schema else _with_attachments(value, _list(content)))
        if not (isinstance(content, list) and all(isinstance(block, dict) for block in content)):
            return Reply("malformed", message="The tool's result has no list of `content` blocks.")
        values = [_value(block, schema) for block in content]
        return Reply("ok", values[0] if len(values) == 1 else values or None)

    def _unwrapped(self, structured: Any, content: list[Any]) -> Any:
        """Undo the `{"result": ...}` that the official SDK puts around a non-object value."""
        if not (self.wraps_result and list(_object(structured)) == ["result"]):
            return structured
        as_text = decode_embedded(_string(_object(content[0]).get("text"))) if content else None
        return structured if as_text == structured else structured["result"]


def _with_attachments(structured: Any, content: list[Any]) -> Any:
    """Add images and files to a structured result. Text blocks only repeat it, so are dropped."""
    others = [
        _value(block, None) if _string(block.get("data")) else block
        for block in map(_object, content)
        if block.get("type") not in (None, "text")
    ]
    if others and isinstance(structured, dict):
        return structured | {"_content": others}
    return structured


def _decoded(text: str, schema: ResponseSchema | None) -> Any:
    """Decode a block's text as JSON if the schema asks for it, or if it looks like JSON."""
    wanted = _object(schema and schema.json_schema).get("type")
    if (schema and schema.schema_type != "json") or wanted == "string":
        return text
    if wanted in ("number", "integer", "boolean"):
        with suppress(MeshError):
            return read_json(text)
    return decode_embedded(text)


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
