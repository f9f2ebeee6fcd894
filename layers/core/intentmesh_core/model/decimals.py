"""JSON numbers with more digits than a double holds, such as amounts of money, kept as written.

pydantic's JSON has no such number. So the standard library reads a text that holds one, and to
write one, pydantic leaves a marked string whose quotes are then taken off. The same marks
hold the place of `RawJson`, a large value that is passed on without being parsed.
"""

import gc
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cached_property
from itertools import chain, compress, repeat
from operator import ne
from typing import Any, NamedTuple, Self

from pydantic import BaseModel
from pydantic_core import SchemaSerializer, core_schema, from_json, to_json

from intentmesh_core.model.digests import short_digest

LARGE_BYTES = 100_000  # shorter JSON is parsed in a millisecond or two, and never stays `RawJson`
CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)

_SAFE_CHARS = 15  # a double holds any number of this many digits
_AS_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)
_LONG_RUN = b"0" * (_SAFE_CHARS + 1)
_LONG_NUMBER = re.compile(rb"(?=[0-9.]{16})[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_SPACE = b" \t\r\n"


class _Marks(dict[str, Any]):
    """The marker that one `write_json` call puts around each long number, and a count of them.

    A user's own serializers get it as their context too, and find an empty one.
    """

    mark, count = "<long>", 0
    raw_texts: tuple[bytes, ...] = ()  # of each `RawJson`, whose marks hold `#` and its index here


def _serialize(number: "LongDecimal", info: core_schema.SerializationInfo) -> str | float:
    marks = info.context
    if type(marks) is not _Marks:
        return float(number)
    marks.count += 1
    return f"{marks.mark}{number.text}{marks.mark}"


class LongDecimal(float):
    """The nearest double to all code but `write_json` and `str`, which give its `text`."""

    __slots__ = ("text",)
    text: str
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.float_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(
                _serialize, info_arg=True, when_used="json"
            )
        )
    )

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        """pydantic makes a Decimal from this, so a field of that type gets every digit."""
        return self.text

    def __getnewargs__(self) -> tuple[Any]:
        return (self.text,)


def _serialize_raw(raw: "RawJson", info: core_schema.SerializationInfo) -> Any:
    marks = info.context
    if type(marks) is not _Marks:
        return raw.value
    marks.count += 1
    marks.raw_texts += (raw.text,)
    return f"{marks.mark}#{len(marks.raw_texts) - 1}{marks.mark}"


class Canonical(NamedTuple):
    """What a fingerprint needs of a payload."""

    pieces: list[bytes]  # joined, they are the payload as `CANONICAL` writes it
    digits: str  # a digest of its `long_digits`, or "" if it has no long number


class RawJson:
    """Valid JSON on one line. Writing it copies the text, whatever the options."""

    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(
                _serialize_raw, info_arg=True
            )
        )
    )

    def __init__(self, text: bytes, canonical: Canonical | None = None) -> None:
        self.text = text
        self.canonical = canonical
        self.members: dict[str, Any] | None = None  # `top_level` keeps them here

    @cached_property
    def value(self) -> Any:
        return load_json(self.text)


def parsed(value: Any) -> Any:
    return value.value if type(value) is RawJson else value


class _ParsedOnRead:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: BaseModel | None, owner: type) -> Any:
        if model is None:  # or pydantic would take this for the default of a subclass's field
            raise AttributeError(self._name)
        return parsed(model.__dict__[self._name])

    def __set__(self, model: BaseModel, value: Any) -> None:
        model.__dict__[self._name] = value


def allow_raw_json(model: type[BaseModel], field: str) -> None:
    """Let a field hold `RawJson`. Reading the attribute parses it; writing the model does not."""
    setattr(model, field, _ParsedOnRead(field))


def write_json(value: Any, respell: Callable[[bytes], bytes] = bytes, **options: Any) -> bytes:
    """pydantic's `to_json`, for anything that may hold a payload or a result.

    The text of each `RawJson` goes through `respell`.
    """
    marks = _Marks()
    raw = to_json(value, context=marks, **options)
    if not marks.count:
        return raw
    # Write it again only if its own text holds the mark: a generator in it is empty by now.
    if raw.count(marks.mark.encode()) != 2 * marks.count:
        marks.mark = short_digest(raw)  # no text can hold its own digest
        raw = to_json(value, context=marks, **options)
    mark = marks.mark.encode()
    pieces = re.split(rb'"%b#([0-9]+)%b"' % (mark, mark), raw) if marks.raw_texts else [raw]
    pieces[::2] = [text.replace(b'"' + mark, b"").replace(mark + b'"', b"") for text in pieces[::2]]
    pieces[1::2] = [respell(marks.raw_texts[int(index)]) for index in pieces[1::2]]
    return b"".join(pieces)


def load_json(raw: bytes) -> Any:
    """Read what `write_json` wrote. JSON from outside goes through `read_json`."""
    if len(raw) < LARGE_BYTES:
        return with_long_decimals(from_json(raw), raw)
    with collector_paused():
        return with_long_decimals(from_json(raw), raw)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For parsing a large text. JSON has no cycles, and the search for them would dominate."""
    if not gc.isenabled():  # another thread may be about to end its pause
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def with_long_decimals(value: Any, raw: bytes) -> Any:
    """`value`, as pydantic read it from `raw`; or `raw` read again, if that lost digits."""
    if _LONG_RUN not in raw.translate(_AS_ZEROS):
        return value
    few_values = raw.count(b",") < len(raw) // 500
    return json.loads(raw, parse_float=_number) if few_values or _lost_digits(value, raw) else value


def _lost_digits(value: Any, raw: bytes) -> bool:
    # Most long numbers are doubles written in full. They come out of a rewrite as they went in,
    # which rules them out in bulk.
    pieces, rewritten = (text.translate(None, _SPACE).split(b",") for text in (raw, to_json(value)))
    changed = b",".join(compress(pieces, map(ne, pieces, chain(rewritten, repeat(None)))))
    return _LONG_RUN in changed.translate(_AS_ZEROS) and any(
        _is_long(found[0].decode()) for found in _LONG_NUMBER.finditer(changed)
    )


def _number(text: str) -> float:
    return LongDecimal(text) if _is_long(text) else float(text)


def _is_long(text: str) -> bool:
    try:
        return len(text) > _SAFE_CHARS and Decimal(text) != Decimal(repr(float(text)))
    except ArithmeticError:  # an exponent that not even Decimal holds
        return True


def long_digits(value: Any) -> str:
    """`value` as canonical text with all of its digits, or "" if it has no long number."""
    marks = _Marks()
    raw = to_json(value, context=marks)
    return json.dumps(from_json(raw), sort_keys=True) if marks.count else ""
