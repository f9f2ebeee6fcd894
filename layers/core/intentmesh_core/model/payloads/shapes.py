"""Whether a result has the shape that its caller asked for, or a payload that of its skill.

A caller or a peer writes the schema, so a check may take any time.
`Shape.is_cheap` says when it cannot.
"""

import base64
import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json

if TYPE_CHECKING:
    from jsonschema_rs import Validator

CHEAP_SCHEMA_CHARS = 8 * 1024
CHEAP_RESULT_BYTES = 64 * 1024
CHEAP_PRODUCT = 2**18  # of the two sizes; a pair of numbers can take a microsecond to compare

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
# Without these, each part of a schema meets each part of a result at most once, in time linear in
# their sizes. The schema's text is searched, so a property of such a name also counts.
_COSTLY = (
    '"$ref"',
    '"$dynamicRef"',
    '"$recursiveRef"',
    '"pattern"',
    '"patternProperties"',
    '"uniqueItems"',
    '"multipleOf"',
    '"unevaluated',
    '"contentEncoding"',
    '"contentMediaType"',
)
# With these, only a failure is costly, since it lists every error of every branch.
_BRANCHING = ('"anyOf"', '"oneOf"')
# Past 64 bits, numbers are compared as big fractions.
_BIG_NUMBER = re.compile(rb"[0-9]{19}|[0-9]e[+-]?[0-9]{2,3}[,}\]]")
# Hercules sends the first whatever the result is to be.
_ANY_CONTENT = (None, "application/json", "application/octet-stream")


class Shape(NamedTuple):
    kind: str  # of a result: json, text, xml or binary; or else `payload`
    schema: str = ""  # a JSON Schema as compact JSON with no needless escapes, or nothing
    content_type: str | None = None

    def is_cheap(self, result: bytes = b"") -> bool:
        """Whether compiling the schema and checking this JSON text take milliseconds at most."""
        return self._is_cheap_to_pass(result) and not any(k in self.schema for k in _BRANCHING)

    def passes_cheaply(self, payload: bytes) -> bool:
        """Whether this JSON text can be seen to fit an input schema within milliseconds."""
        if not self._is_cheap_to_pass(payload):
            return False
        validator = _compile(self.schema, True)
        try:
            return not isinstance(validator, str) and validator.is_valid(from_json(payload))
        except ValueError:
            return False

    def _is_cheap_to_pass(self, result: bytes) -> bool:
        return (
            len(self.schema) <= CHEAP_SCHEMA_CHARS
            and len(result) <= CHEAP_RESULT_BYTES
            and len(self.schema) * len(result) <= CHEAP_PRODUCT
            and not any(keyword in self.schema for keyword in _COSTLY)
            and (self.kind == "payload" or '"format"' not in self.schema)  # see `_compile`
            and not _BIG_NUMBER.search(self.schema.encode() + result)
            # A DTD's default attributes are copied onto every element.
            and not (self.kind == "xml" and b"<!ATTLIST" in result)
        )

    def fault(self) -> str | None:
        """Why the schema cannot be used."""
        compiled = _compile(self.schema, self.kind == "payload") if self.schema else None
        return compiled if isinstance(compiled, str) else None

    def mismatch(self, result: Any) -> str | None:
        """Where the result breaks which rule. It never quotes a value from the result."""
        if self.kind == "payload":
            # Let the peer judge if its schema cannot be used, or no call of it could ever pass.
            validator = _compile(self.schema, True)
            return (
                None if isinstance(validator, str) else _broken_rule(validator, result, "payload")
            )
        if self.kind in ("text", "xml") and not isinstance(result, str):
            return f"The result must be a string, since schema_type is {self.kind}."
        if self.kind == "xml" and (found := _xml_mismatch(result)):
            return found
        if self.kind == "binary" and (found := _binary_mismatch(result, self.content_type)):
            return found
        return _schema_mismatch(self.schema, result) if self.schema else None


@lru_cache(maxsize=128)
def _compile(text: str, for_payload: bool) -> "Validator | str":
    """A validator that can fetch nothing, or the reason why there is none.

    A payload's schema is read as MCP has it: 2020-12 by default, in which `format` is only a note.
    """
    import jsonschema_rs

    schema = json.loads(text)
    if not isinstance(schema, dict | bool):
        return "It must be an object, or true or false."
    if isinstance(schema, dict) and not for_payload:
        schema.setdefault("$schema", _DRAFT_7)
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, mask="the value", validate_formats=False if for_payload else None
        )
    except jsonschema_rs.ValidationError as error:
        if error.kind.name != "$ref":
            return f"At {_path(error.instance_path)}, {_short(error.message)}."
        cause = error.message
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error)
    return f"{_short(cause)}. Nothing is fetched: use a standard $schema, and $ref only within it."


def _schema_mismatch(schema: str, result: Any) -> str | None:
    validator = _compile(schema, False)
    if isinstance(validator, str):
        return f"The schema cannot be used. {validator}"
    return _broken_rule(validator, result, "result")


def _broken_rule(validator: "Validator", value: Any, what: str) -> str | None:
    import jsonschema_rs

    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        place, rule = _path(error.instance_path), error.kind.name
        return f"The {what} breaks `{rule}` at {place}: {_short(error.message)}."
    except ValueError as error:
        return f"The {what} could not be checked: {_short(str(error))}."
    return None


class _Discard:
    """A parser target that builds no tree."""

    def close(self) -> None:
        pass


def _xml_mismatch(text: str) -> str | None:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser, ParseError

    parser = DefusedXMLParser(target=_Discard())
    try:
        parser.feed(text)
        parser.close()
    except DefusedXmlException:
        return "The result is XML that declares entities, which are not allowed."
    except (ParseError, ValueError) as error:
        return f"The result is not well-formed XML: {_short(str(error))}."
    return None


def _binary_mismatch(result: Any, wanted: str | None) -> str | None:
    """Binary is {"content_type", "base64"}, or the base64 alone where a protocol has only text."""
    fields = result if isinstance(result, dict) else {"base64": result}
    try:
        base64.b64decode(fields.get("base64"), validate=True)  # type: ignore[arg-type]
    except (ValueError, TypeError):
        return 'The result must be base64, alone or as {"content_type": ..., "base64": ...}.'
    given = fields.get("content_type")
    if wanted in _ANY_CONTENT or given is None:
        return None
    wanted, given = (str(name).partition(";")[0].strip().lower() for name in (wanted, given))
    if wanted in (given, "*/*", f"{given.partition('/')[0]}/*"):
        return None
    return f"The result's content_type is {given[:100]!r}, not {wanted!r}."


def _path(steps: list[str | int]) -> str:
    return _short("$" + "".join(f"[{s}]" if isinstance(s, int) else f".{s[:40]}" for s in steps))


def _short(text: str) -> str:
    shown = "".join(char if char.isprintable() else " " for char in text[:200])
    return shown + ("…" if len(text) > 200 else "")
