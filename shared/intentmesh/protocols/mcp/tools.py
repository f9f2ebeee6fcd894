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
    """Annotations such as `idempotentHint` are the peer's own word, so none of them is read."""
    skills = []
    for tool in tools:
        said = _string(tool.get("description")) or _string(tool.get("title"))
        with suppress(ValidationError):  # a name that cannot be an id
            skills.append(Skill(id=tool["name"], description=said.strip()[: limits.TEXT_CHARS]))
    return skills


def _takes_text(schema: Any) -> bool:
    for choice in [schema, *_list(_object(schema).get("anyOf"))]:
        kind = _object(choice).get("type")
        if kind == "string" or "string" in _list(kind):
            return True
    return False


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _mirrored(schema: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    for name, part in _object(_object(schema).get("properties")).items():
        if header := _string(_object(part).get("x-mcp-header")):
            yield (*path, name), f"Mcp-Param-{header}"
        yield from _mirrored(part, (*path, name))


@dataclass(frozen=True, slots=True)
class Tool:
    """What calling a tool takes from its schemas. The defaults stand for one that is not listed."""

    required: tuple[str, ...] = ()
    text_argument: str | None = "text"
    mirrored: tuple[tuple[tuple[str, ...], str], ...] = ()  # arguments that headers must repeat
    wraps_result: bool = False  # its output schema has `result` alone

    @classmethod
    def listed(cls, tool: dict[str, Any]) -> Self:
        takes, gives = _object(tool.get("inputSchema")), _object(tool.get("outputSchema"))
        properties = _object(takes.get("properties"))
        required = tuple(name for name in _list(takes.get("required")) if isinstance(name, str))
        open_to_text = required or tuple(properties)
        only = open_to_text[0] if len(open_to_text) == 1 else "text"
        return cls(
            required,
            only if _takes_text(properties.get(only)) else None,
            tuple(_mirrored(takes)),
            list(_object(gives.get("properties"))) == ["result"],
        )

    def arguments(self, envelope: Envelope) -> dict[str, Any]:
        """The payload, with the request's text where it has an evident place."""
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
        for path, header in self.mirrored:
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
            said = " ".join(_string(_object(block).get("text")) for block in _list(content))
            said = said.strip() or error_text(structured)
            return Reply("error", message=said or "The tool failed, and gave no reason.")
        # Some servers send an empty object for a tool that has no structured result.
        if structured is not None and not (structured == {} and content and schema is None):
            value = self._unwrapped(structured, _list(content))
            return Reply("ok", value if schema else _with_attachments(value, _list(content)))
        if not (isinstance(content, list) and all(isinstance(block, dict) for block in content)):
            return Reply("malformed", message="The tool's result has no list of `content` blocks.")
        values = [_value(block, schema) for block in content]
        return Reply("ok", values[0] if len(values) == 1 else values or None)

    def _unwrapped(self, structured: Any, content: list[Any]) -> Any:
        """The official SDK wraps a value that is not an object, and leaves it bare in the text."""
        if not (self.wraps_result and list(_object(structured)) == ["result"]):
            return structured
        as_text = decode_embedded(_string(_object(content[0]).get("text"))) if content else None
        return structured if as_text == structured else structured["result"]


def _with_attachments(structured: Any, content: list[Any]) -> Any:
    """Text repeats the structured result. An image or a file beside it does not."""
    others = [
        _value(block, None) if _string(block.get("data")) else block
        for block in map(_object, content)
        if block.get("type") not in (None, "text")
    ]
    if others and isinstance(structured, dict):
        return structured | {"_content": others}
    return structured


def _decoded(text: str, schema: ResponseSchema | None) -> Any:
    """A block's text may be JSON. The caller's schema says so, or else its first letter."""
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
