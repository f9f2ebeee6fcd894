"""YAML or JSON as plain data in which every scalar is still text, with the line of every key.

YAML's own typing would turn the ids `no`, `1.0` and `007` into other values, and money into
floats. Here the schema decides each value's type. The tree is built from libyaml's events, so
that depth and size are refused as they are met.
"""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import yaml

from intentmesh_core.model import limits
from intentmesh_core.model.validation import Location, shown_key

MAX_VALUES = 1_000_000  # after aliases are expanded
MAX_COLLECTIONS = 250_000  # mappings and lists

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_MERGE = "<<"
_JSON_WORDS = {word: value for value in (True, False) for word in (str(value), str(value).lower())}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_TOO_DEEP = f"The file is nested deeper than the limit of {limits.NESTING} levels."
_TOO_MANY = (
    f"The file is past the limit of {MAX_COLLECTIONS:,} mappings and lists. Make it smaller."
)
_NO_COLON = (
    "A key inside { } has no value. Quote text that holds a comma, write a number as in 0.25, "
    "and put a space after each colon."
)
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_JSON_OBJECT = re.compile(_JSON_START.pattern + rb'\s*"')  # and not YAML's own { }
# Characters that JSON allows unescaped, but that YAML refuses or takes for line breaks.
_RAW_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]")
_JSON_ESCAPE = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
# The usual causes of a syntax error, by what is on its line or one of the two before.
_CAUSES = {
    rb"^```": "Remove the Markdown fence",
    rb"^(<{7}|={7}|>{7})": "Resolve the merge conflict",
    rb"(^|[,{\[])\s*(//|/\*)": "Start a comment with #",
    rb"^ *-[A-Za-z]": "Put a space after the dash",
    rb"\$\{": "Write the value, or a variable's bare name for `token_env`: ${...} is not expanded",
    rb"\xc2\xa0": "Retype the no-break space, which came from a web page",
    rb"^ *\t": "Indent with spaces, not tabs",
    rb'".*\\': "Put text with a backslash in single quotes",
    rb"[:-] +[@%`]": "Quote text that starts with @, % or `",
    rb"^[^{#]*: [^\"'{#]*: ": "Quote text that holds ': '",
}

# Takes a key, its value's text, and whether YAML reads that as null. Returns a problem, or None.
ValueCheck = Callable[[str, str, bool], str | None]


class YamlError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or list that has not ended yet."""

    value: Any
    anchor: str | None
    line: int
    values_before: int
    chars_before: int
    lines: dict[str | int, int] = field(default_factory=dict)
    key: str | None = None
    last_end: int = -1  # of the last scalar in it
    in_schema: bool = False  # it is a JSON Schema, or part of one
    under: str | None = None  # the key whose value it is


class Document:
    """A parsed file: its `data`, and the line of each value. Raises `YamlError`.

    Args:
        text_keys: Keys under which the bare word `null` is text, as it is in a key or a list.
        schema_keys: Keys whose value is a JSON Schema. No model says what type each value in
            one has, so there a bare number, `true`, `false` or `null` is read as in JSON.
        check: Called for each scalar value of a mapping.
    """

    def __init__(
        self,
        raw: bytes,
        *,
        text_keys: Collection[str] = (),
        schema_keys: Collection[str] = (),
        check: ValueCheck | None = None,
    ) -> None:
        self._text_keys, self._schema_keys, self._check = text_keys, schema_keys, check
        self._lines: dict[int, _OpenCollection] = {}
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._chars = 0
        self._is_json = bool(_JSON_OBJECT.match(raw))
        try:
            self.data = self._build(_as_yaml(raw))
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, raw) from None
        except yaml.reader.ReaderError as error:
            line = raw.count(b"\n", 0, error.position) + 1
            raise YamlError(line, f"{error.reason}. Save the file as UTF-8 text.") from None

    def line_of(self, at: Location) -> int:
        """The line of the value at `at`, or of the nearest one around it."""
        value, line = self.data, 1
        for step in at:
            collection = self._lines.get(id(value))
            if collection is None or step not in collection.lines:
                break
            value, line = value[step], collection.lines[step]
        return line

    def _build(self, raw: bytes) -> Any:
        documents = _OpenCollection([], None, 1, 0, 0)
        stack = [documents]
        event: Any
        for event in iter(yaml.CBaseLoader(raw).get_event, None):
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                value = self._scalar(event, stack[-1], line)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                _refuse_tag(event.tag, line)
                if len(stack) > limits.NESTING:
                    raise YamlError(line, _TOO_DEEP)
                if len(self._lines) >= MAX_COLLECTIONS:
                    raise YamlError(line, _TOO_MANY)
                empty: Any = {} if kind is yaml.MappingStartEvent else []
                opened = _OpenCollection(empty, event.anchor, line, self._values, self._chars)
                opened.under = stack[-1].key
                opened.in_schema = stack[-1].in_schema or opened.under in self._schema_keys
                stack.append(opened)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                ended = stack.pop()
                value, line = self._close(ended), ended.line
            elif kind is yaml.AliasEvent:
                value = self._alias(event.anchor, line)
            else:
                continue
            self._values += 1
            if self._values > MAX_VALUES or self._chars > limits.CONFIG_BYTES:
                raise YamlError(
                    line,
                    f"With its aliases expanded, the file is past the limit of {MAX_VALUES:,} "
                    f"values or {limits.CONFIG_BYTES // limits.MIB} MiB. Make it smaller.",
                )
            _place(stack[-1], value, line)
        if len(documents.value) > 1:
            raise YamlError(documents.lines[1], "A second document starts here. Remove the `---`.")
        return documents.value[0] if documents.value else None

    def _scalar(self, event: Any, parent: _OpenCollection, line: int) -> Any:
        text: str = event.value
        if event.tag:
            _refuse_tag(event.tag, line)
        self._chars += len(text)
        if event.anchor:
            self._anchors[event.anchor] = (text, 0, len(text))
        key, is_null = parent.key, text in _NULLS and event.implicit[0]
        last_end, parent.last_end = parent.last_end, event.end_mark.index
        if key is not None:
            if is_null and last_end == parent.last_end:  # a key with no colon after it
                is_comment = key.startswith(("//", "/*"))
                raise YamlError(line, "Start a comment with #." if is_comment else _NO_COLON)
            if self._check and (problem := self._check(key, text, is_null)):
                raise YamlError(line, problem)
        if parent.in_schema and (key is not None or type(parent.value) is list):
            value = _in_schema(text, key or parent.under) if event.implicit[0] else text
            if event.anchor:
                self._anchors[event.anchor] = (value, 0, len(text))
            return value
        if not is_null:
            return text
        is_word = text.isalpha() and not self._is_json
        return text if is_word and (key is None or key in self._text_keys) else None

    def _alias(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchors:
            raise YamlError(
                line, "This alias has no anchor above it. Quote text that starts with *."
            )
        value, values, chars = self._anchors[anchor]
        self._values += values
        self._chars += chars
        return value

    def _close(self, ended: _OpenCollection) -> Any:
        value = ended.value
        if type(value) is dict and _MERGE in value:
            merged = value.pop(_MERGE)
            for source in merged if type(merged) is list else [merged]:
                if type(source) is not dict:
                    raise YamlError(ended.lines[_MERGE], "`<<` takes a mapping, or a list of them.")
                for key in source:
                    value.setdefault(key, source[key])
                    ended.lines.setdefault(key, self._lines[id(source)].lines[key])
        self._lines[id(value)] = ended
        if ended.anchor:
            size = (self._values - ended.values_before, self._chars - ended.chars_before)
            self._anchors[ended.anchor] = (value, *size)
        return value


def _in_schema(text: str, keyword: str | None) -> Any:
    """The value of a scalar that has no quotes. Some keywords take only text, such as `null`."""
    if keyword in ("type", "required", "description", "title", "pattern"):
        return text
    if _JSON_NUMBER.fullmatch(text):
        return json.loads(text)
    return None if text in _NULLS else _JSON_WORDS.get(text, text)


def _place(parent: _OpenCollection, value: Any, line: int) -> None:
    if type(parent.value) is list:
        if value is not None or parent.in_schema:
            parent.lines[len(parent.value)] = line
            parent.value.append(value)
    elif parent.key is not None:
        parent.value[parent.key] = value
        parent.key = None
    elif type(value) is not str:
        raise YamlError(line, "A key must be plain text. Quote text that starts with { or [.")
    elif value in parent.lines:
        first = parent.lines[value]
        raise YamlError(
            line, f"Duplicate key `{shown_key(value)}`, first on line {first}. Keep one."
        )
    else:
        parent.key = value
        parent.lines[value] = line


def _refuse_tag(tag: str | None, line: int) -> None:
    if tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|seq|map)", tag):
        raise YamlError(line, "YAML tags are not supported. Quote text that starts with !.")


def _as_yaml(raw: bytes) -> bytes:
    """Rewrite the parts of JSON that are not YAML: tabs, surrogate pairs and a few characters."""
    if not _JSON_START.match(raw):
        return raw
    if _JSON_OBJECT.match(raw):
        raw = _RAW_IN_JSON.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), raw)
    return _JSON_ESCAPE.sub(
        lambda found: json.loads(b'"%s"' % found[1]).encode() if found[1] else found[0],
        raw.replace(b"\t", b" "),
    )


def _syntax_error(error: yaml.MarkedYAMLError, raw: bytes) -> YamlError:
    line = error.problem_mark.line if error.problem_mark else 0
    if "nesting depth" in str(error.problem):  # libyaml's look-ahead met it first
        return YamlError(line + 1, _TOO_DEEP)
    near = [text[:500] for text in raw.splitlines()[max(0, line - 2) : line + 1]]
    advice = next(
        (
            advice
            for text in reversed(near)
            for sign, advice in _CAUSES.items()
            if re.search(sign, text)
        ),
        "Check the indentation, brackets and quotes",
    )
    start = error.context_mark
    since = f" {error.context} from line {start.line + 1}" if start and start.line != line else ""
    # libyaml's message is safe to show, as it never quotes the file, which may hold a secret.
    return YamlError(line + 1, f"Not YAML: {error.problem}{since}. {advice}.")
