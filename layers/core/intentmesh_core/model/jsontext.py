"""JSON from outside, read within the stated limits."""

import codecs
import gc
import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from intentmesh_core.model import limits
from intentmesh_core.model.decimals import LARGE_BYTES, collector_paused, with_long_decimals
from intentmesh_core.model.errors import invalid, too_large

_TOO_DEEP = f"is nested deeper than the limit of {limits.NESTING} levels. Flatten it."
_TOO_LARGE = "has a number too large for a double. Quote it."
_SAMPLE_STEP = 101
_BYTES_PER_VALUE = 500  # a text with longer values than this is mostly strings, and quick to parse


def read_json(raw: bytes | str, what: str = "The body", unparsed: Collection[str] = ()) -> Any:
    """Parse JSON or raise `MeshError`. A byte-order mark is ignored; a repeated key's last wins.

    A large object or array at one of the paths `unparsed` may come back as `RawJson`. It is checked
    all the same. `load_around` says how a path is written.
    """
    data = raw.removeprefix(codecs.BOM_UTF8) if isinstance(raw, bytes) else raw.lstrip("\ufeff")
    if len(data) < LARGE_BYTES:
        return _read(data, what)
    with collector_paused():
        return _read_large(data, what, unparsed)


def _read_large(data: bytes | str, what: str, unparsed: Collection[str]) -> Any:
    text = data if isinstance(data, bytes) else data.encode(errors="surrogatepass")
    may_slice = bool(unparsed) and _has_many_values(text)
    if not may_slice and text.count(b"[") + text.count(b"{") <= limits.CONTAINERS:
        return _read(data, what)
    from intentmesh_core.model.payloads import slicing

    nesting = slicing.brackets(text)
    if nesting.count(b"[") > limits.CONTAINERS:
        limit = f"the limit of {limits.CONTAINERS:,} arrays and objects"
        raise too_large(f"{what} has more than {limit}. Send a link to it.")
    if may_slice and slicing.is_surely_within_limits(text, nesting):
        with suppress(ValueError):  # the parser names the fault
            return slicing.sliced(text, unparsed)
    return _read(data, what)


def _has_many_values(text: bytes) -> bool:
    sample = text[::_SAMPLE_STEP]
    return sample.count(b",") * _BYTES_PER_VALUE > len(sample)


def _cause(data: bytes | str, error: str) -> str:
    """Explain two common mistakes, a cut surrogate pair and NaN, which the parser does not name."""
    if "hex escape" in error:
        return " It holds half of a surrogate pair, as when text is cut inside an emoji."
    if place := re.match(r"(?:expected value|invalid number) at line (\d+) column (\d+)", error):
        raw = data if isinstance(data, bytes) else data.encode(errors="replace")
        line = raw.split(b"\n", int(place[1]))[int(place[1]) - 1]
        if line.startswith((b"NaN", b"Infinity"), int(place[2]) - 1):
            return " JSON has no NaN or Infinity: write null, or quote it."
    return ""


def _read(data: bytes | str, what: str) -> Any:
    try:
        value = from_json(data, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise too_large(f"{what} {_TOO_DEEP}") from error
        if "number out of range" in str(error):
            limit = f"the limit of {limits.NUMBER_DIGITS:,} digits"
            raise too_large(f"{what} has a number longer than {limit}. Quote it.") from error
        message = f"{what} is not JSON in UTF-8: {error}.{_cause(data, str(error))}"
        raise invalid("bad_json", message) from error
    level, has_fraction = [value], False
    for _ in range(limits.NESTING + 1):
        if floats := [item for item in level if type(item) is float]:
            has_fraction = True
            if any(map(math.isinf, floats)):
                raise invalid("bad_json", f"{what} {_TOO_LARGE}")
        level = gc.get_referents(*level)  # what its arrays and objects hold, in one call
        if not level:
            if has_fraction:
                return with_long_decimals(value, data.encode() if isinstance(data, str) else data)
            return value
    raise too_large(f"{what} {_TOO_DEEP}")
