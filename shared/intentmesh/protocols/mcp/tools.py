"""An MCP server's tools: as skills, and how a request maps to a tool's arguments and headers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import unquote

from pydantic import ValidationError

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp.wire import header_value
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.payloads.arguments import misspelt, unpacked
from intentmesh_core.model.payloads.unparsed import top_level
from intentmesh_core.model.values import EffectName
from intentmesh_core.text.words import spell_out

_HEADER_KEY = "x-mcp-header"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SCHEMAS_FOLLOWED = 50  # for one argument, so that a cycle of references ends
_NOT_SCHEMAS = ("const", "default", "enum", "examples")
_SCHEMAS_BY_NAME = ("$defs", "definitions", "patternProperties", "dependentSchemas")


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _effect(annotations: dict[str, Any]) -> EffectName | None:
    """The effect that a tool claims. With neither hint, the peer's default applies."""
    read_only, destructive = annotations.get("readOnlyHint"), annotations.get("destructiveHint")
    if read_only is True:
        return "read"
    if destructive is False:
        return "write"
    return None if read_only is None and destructive is None else "destructive"


def skills_of(tools: list[dict[str, Any]]) -> list[Skill]:
    """Convert tools to skills. `idempotentHint` is ignored, as only an operator may set that."""
    skills = []
    for tool in tools:
        annotations = as_object(tool.get("annotations"))
        texts = tool.get("description"), tool.get("title"), annotations.get("title")
        with suppress(ValidationError):  # a name that cannot be an id
            skills.append(
                Skill(
                    id=tool["name"],
                    description=next(filter(None, map(as_text, texts)), "").strip()[
                        : limits.TEXT_CHARS
                    ],
                    own_effect=_effect(annotations),
                    input_schema=as_object(tool.get("inputSchema")) or None,
                )
            )
    return skills


def _alternatives(schema: Any, root: Any, keywords: tuple[str, ...]) -> list[dict[str, Any]]:
    """A schema, with those that it names by `keywords` or by `$ref`. Nothing is fetched."""
    found = [as_object(schema)]
    for part in found:
        if len(found) > _SCHEMAS_FOLLOWED:
            break
        if (reference := as_text(part.get("$ref"))).startswith("#/"):
            target = root
            for step in unquote(reference).split("/")[1:]:
                target = as_object(target).get(step.replace("~1", "/").replace("~0", "~"))
            found.append(as_object(target))
        found += [as_object(one) for name in keywords for one in as_list(part.get(name))]
    return found


def _takes_text(schema: Any, root: Any) -> bool:
    for choice in _alternatives(schema, root, ("allOf", "anyOf", "oneOf")):
        kind = choice.get("type")
        if kind == "string" or "string" in as_list(kind):
            return True
        if kind is None and any(map(as_text, as_list(choice.get("enum")))):
            return True
    return False


def _header_marks(
    schema: Any, path: tuple[str, ...] | None = ()
) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Each schema that asks for a header, with its path if `properties` alone lead to it."""
    for part in as_list(schema):
        yield from _header_marks(part, None)
    for key, value in as_object(schema).items():
        if key == _HEADER_KEY:
            yield path, schema
        elif key == "properties":
            for name, part in as_object(value).items():
                yield from _header_marks(part, None if path is None else (*path, name))
        elif key not in _NOT_SCHEMAS:
            inner = list(as_object(value).values()) if key in _SCHEMAS_BY_NAME else value
            yield from _header_marks(inner, None)


def has_valid_headers(tool: dict[str, Any]) -> bool:
    """Whether a tool's `x-mcp-header` marks follow the rules. Clients must leave out the others."""
    names = set()
    for path, schema in _header_marks(tool.get("inputSchema")):
        name = as_text(schema[_HEADER_KEY]).lower()
        is_plain = schema.get("type") in ("string", "integer", "boolean")
        if not (path and is_plain and _HEADER_NAME.fullmatch(name)) or name in names:
            return False
        names.add(name)
    return True


_LOCATION = re.compile(r"(?:.* )?(?:path|dir|directory|folder|file ?name|file|url|uri)")
_SENTENCE = re.compile(r"\s*[^\s/\\]+\s+\S")
_FIRST_KEY = re.compile(r"""\s*\{\s*['"]?([\w-]*)""")


@dataclass(frozen=True, slots=True)
class Tool:
    """How to call a tool, as read from its schemas. The defaults are for an unlisted tool."""

    required: tuple[str, ...] = ()
    text_argument: str | None = "text"
    # The path of each argument that must be repeated in a header, and that header's name.
    header_arguments: tuple[tuple[tuple[str, ...], str], ...] = ()
    wraps_result: bool = False  # its output schema has `result` alone
    names: tuple[str, ...] = ()  # of all its arguments

    @classmethod
    def listed(cls, tool: dict[str, Any]) -> Self:
        root = tool.get("inputSchema")
        parts = _alternatives(root, root, ("allOf",))
        properties = {
            name: schema
            for part in parts
            for name, schema in as_object(part.get("properties")).items()
        }
        names = (name for part in parts for name in as_list(part.get("required")))
        required = tuple(dict.fromkeys(filter(as_text, names)))
        candidates = required or tuple(properties)
        only = candidates[0] if len(candidates) == 1 else "text"
        return cls(
            required,
            only if _takes_text(properties.get(only), root) else None,
            tuple(
                (path, f"Mcp-Param-{schema[_HEADER_KEY]}")
                for path, schema in _header_marks(root)
                if path
            ),
            list(as_object(as_object(tool.get("outputSchema")).get("properties"))) == ["result"],
            tuple(properties),
        )

    def arguments(self, envelope: Envelope) -> dict[str, Any]:
        """Build the arguments from the payload, and the text if one argument clearly takes it."""
        payload, text = self._payload_and_text(envelope)
        if isinstance(payload, str) and self.text_argument:
            payload, text = None, payload
        elif _SENTENCE.match(text or "") and self._takes_location:
            text = None  # "create a directory" is a request, and not the name of one
        if not isinstance(payload, dict | None):
            if len(self.required) == 1:
                return {self.required[0]: payload}
            raise self._unsendable()
        name, arguments = self.text_argument, payload or {}
        if text is not None and name and (payload is None or name in self.required):
            arguments = {name: text} | arguments
        if payload is None and not arguments.keys() >= set(self.required):
            raise self._unsendable()
        # Most servers ignore an unknown argument, so `dry_run` for `dryRun` would be a real run.
        if slip := misspelt(arguments, self.names):
            message = f"The tool has no argument {slip[0][:128]!r}: write {slip[1][:128]!r}."
            raise HttpFailure("unsendable", message)
        return arguments

    @property
    def _takes_location(self) -> bool:
        return _LOCATION.fullmatch(spell_out(self.text_argument or "")) is not None

    def _payload_and_text(self, envelope: Envelope) -> tuple[Any, str | None]:
        """Leave out a blank payload, and decode arguments that came as JSON text."""
        payload, text = top_level(envelope.payload_to_write), envelope.text
        if isinstance(payload, str) and not payload.strip():
            payload = None
        given = unpacked(text if payload is None else payload, self.names)
        if isinstance(given, dict):
            return given, None if payload in (None, text) else text
        # It was meant as an object, and is broken or has other arguments.
        opening = _FIRST_KEY.match(given) if isinstance(given, str) else None
        if opening and (opening[1] in self.names or self._takes_location):
            raise self._unsendable()
        return payload, text

    def _unsendable(self) -> HttpFailure:
        needed = f", with {', '.join(self.required)}" if self.required else ""
        return HttpFailure("unsendable", f"The tool needs a `payload` that is an object{needed}.")

    def headers(self, arguments: dict[str, Any]) -> dict[str, str]:
        headers = {}
        for path, header in self.header_arguments:
            value: Any = arguments
            for name in path:
                value = as_object(top_level(value)).get(name)
            if isinstance(value, str | int | float):
                text = str(value).lower() if isinstance(value, bool) else str(value)
                headers[header] = header_value(text)
        return headers


def arguments_for(input_schema: dict[str, Any], envelope: Envelope) -> dict[str, Any]:
    """The arguments that a tool with this schema would get. Raises `HttpFailure`."""
    payload = top_level(envelope.payload_to_write)
    declared = as_object(input_schema.get("properties"))
    if isinstance(payload, dict) and envelope.text is None and payload.keys() <= declared.keys():
        return payload  # the usual call, for which the rest of the schema need not be read
    return Tool.listed({"inputSchema": input_schema}).arguments(envelope)
