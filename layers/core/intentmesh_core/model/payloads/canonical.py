"""The canonical form of a large payload, made in pieces that each take well under a millisecond.

Stores hold digests of this form, so it must stay byte for byte what the standard library writes
with sorted keys. msgspec writes nearly the same, several times as fast.
"""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

import msgspec

from intentmesh_core.model.decimals import (
    CANONICAL,
    Canonical,
    RawJson,
    load_json,
    long_digits,
    with_long_decimals,
)
from intentmesh_core.model.digests import digest_of_pieces
from intentmesh_core.model.payloads.slicing import Text, is_container, members

PIECE_BYTES = 32 * 1024

_SORTED = msgspec.json.Encoder(order="sorted")
_EXPONENT = re.compile(rb"e[-+0-9]+[,\]}]")
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_FOUR_BYTE_LEADS = range(0xF0, 0xF5)  # in UTF-8. JSON escapes such a character as a pair.
_SMALL = b"0.0000"
# Numbers that the two libraries spell differently: 1e16 and 1e+16, or 0.00001 and 1e-05.
_RESPELT = re.compile(rb"(?<![0-9.])(?:0\.0000[0-9]+|[0-9](?:\.[0-9]+)?e[-+]?[0-9]+)")


def in_steps(raw: RawJson) -> Generator[None, None, RawJson | Any]:
    """Return `raw` with its canonical form, and pause after each piece.

    If it repeats a key, return its parsed value instead. A peer might read the first of the two,
    which was neither checked nor fingerprinted.
    """
    has_long_decimals = False

    def write(text: bytes) -> bytes:
        nonlocal has_long_decimals
        value = msgspec.json.decode(text)
        written = _written(value)
        if not has_long_decimals and written != text:
            exact = with_long_decimals(value, text)
            has_long_decimals = exact is not value and bool(long_digits(exact))
        return written

    pieces = []
    for piece in _pieces(raw.text, write, b","):
        pieces.append(piece)
        yield
    if sum(piece.count(b":") for piece in pieces) != _colons_in(raw.text):
        return raw.value
    digits = []
    for piece in _pieces(raw.text, _with_all_digits, b", ") if has_long_decimals else ():
        digits.append(piece)
        yield
    return RawJson(raw.text, Canonical(pieces, digest_of_pieces(digits) if digits else ""))


def _colons_in(text: bytes) -> int:
    """Each member has a colon, so the canonical form has fewer if it has dropped one."""
    return text.count(b":") + (len(_ESCAPED_COLON.findall(text)) if b"\\" in text else 0)


def _written(value: Any) -> bytes:
    """msgspec's text, with its escapes and numbers respelt. Rare cases take the slow way."""
    text = _SORTED.encode(value)
    if not isinstance(value, dict | list) or b"\x7f" in text:
        return CANONICAL.encode(value).encode()
    if not text.isascii():
        if text.rfind(b"\\x") >= 0 or any(lead in text for lead in _FOUR_BYTE_LEADS):
            return CANONICAL.encode(value).encode()
        text = text.decode().encode("ascii", "backslashreplace").replace(b"\\x", b"\\u00")
    if text.rfind(_SMALL) < 0 and not _EXPONENT.search(text):  # from the end is the quicker way
        return text
    if b'\\"' in text:
        return CANONICAL.encode(value).encode()
    parts = text.split(b'"')  # every second one is the inside of a string
    outside = _RESPELT.sub(lambda found: repr(float(found[0])).encode(), b'"'.join(parts[::2]))
    parts[::2] = outside.split(b'"')
    return b'"'.join(parts)


def _with_all_digits(text: bytes) -> bytes:
    value = load_json(text)
    return (long_digits(value) or json.dumps(value, sort_keys=True)).encode()


def _pieces(text: Text, write: Callable[[bytes], bytes], comma: bytes) -> Iterator[bytes]:
    """What `write` would make of the whole text, which it is given a few members at a time."""
    if len(text) <= PIECE_BYTES or not is_container(text):
        yield write(bytes(text))
        return
    found = members(text)
    yield b"{" if isinstance(found, dict) else b"["
    names = sorted(found) if isinstance(found, dict) else []
    yield b""  # a pause, as an object may have many thousands of names
    values = [found[name] for name in names] if isinstance(found, dict) else found

    def between(start: int, end: int, size: int) -> Iterator[bytes]:
        count = max(1, (end - start) * PIECE_BYTES // size)
        for first in range(start, end, count):
            last = min(first + count, end)
            if first > start:
                yield comma
            if last == first + 1 and len(values[first]) > PIECE_BYTES:
                if names:
                    yield write(_SORTED.encode({names[first]: 0}))[1:-2]
                yield from _pieces(values[first], write, comma)
                continue
            some = values[first:last]
            group = _SORTED.encode(
                dict(zip(names[first:last], some, strict=True)) if names else some
            )
            if last > first + 1 and (size := len(group)) > 2 * PIECE_BYTES:  # sizes are uneven
                del group
                yield from between(first, last, size)
            else:
                yield write(group)[1:-1]

    yield from between(0, len(values), len(text))
    yield b"}" if isinstance(found, dict) else b"]"
