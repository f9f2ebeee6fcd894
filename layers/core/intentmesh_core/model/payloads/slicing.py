"""Cuts large JSON at given paths, and checks it against the limits, without building its values.

This module is imported on first use, so that a process with only small calls never loads msgspec.
"""

import re
from collections.abc import Collection
from typing import Any

import msgspec

from intentmesh_core.model import limits
from intentmesh_core.model.decimals import LARGE_BYTES, RawJson, load_json

# An object or array with more members is parsed whole, which is quicker than one at a time.
MOST_MEMBERS = 1_000

Text = bytes | msgspec.Raw

_ANY = msgspec.json.Decoder(msgspec.Raw)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])
_ESCAPED = re.compile(rb'\\[\\"]')
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_AS_CLASSES = bytes.maketrans(b"123456789E]} \t\r\n", b"000000000e,,,,,,")
# With fewer digits than this, and fewer than three in its exponent, a number is within range.
_MANY_DIGITS = b"0" * 200
_LARGE_EXPONENT = re.compile(rb"e000+,")


def is_container(text: Text) -> bool:
    return memoryview(text)[0] in b"[{"


def members(text: Text) -> dict[str, msgspec.Raw] | list[msgspec.Raw]:
    """The members of an object or array, as views of `text`."""
    found: dict[str, msgspec.Raw] | list[msgspec.Raw] = _MEMBERS.decode(text)
    return found


def brackets(text: bytes) -> bytes:
    """The brackets and braces that are outside strings, all as brackets."""
    if b"\\" in text:
        text = _ESCAPED.sub(b"", text)
    marks = text.translate(_AS_SQUARE, _NOT_STRUCTURE)
    if 2 * marks.count(b'""') == marks.count(b'"'):  # no string holds one
        return marks.translate(None, b'"')
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def is_surely_within_limits(text: bytes, nesting: bytes) -> bool:
    """False if only parsing can tell. `nesting` is the text's `brackets`."""
    classes = text.translate(_AS_CLASSES, b"+-")
    if _MANY_DIGITS in classes or _LARGE_EXPONENT.search(classes):
        return False
    for _ in range(limits.NESTING):
        nesting = nesting.replace(b"[]", b"")  # the innermost level
    return not nesting


def sliced(text: bytes, paths: Collection[str]) -> Any:
    """The value of `text`, with each large object or array that is at one of `paths` as `RawJson`.

    Raises `ValueError` if it is not JSON in UTF-8.
    """
    if not text.isascii():
        text.decode()  # msgspec does not check the strings that it skips
    text = text.strip(b" \t\r\n")
    is_cut = "" not in paths and len(text) >= LARGE_BYTES  # which checks the syntax too
    return _value(text if is_cut else _ANY.decode(text), paths)


def _value(text: Text, paths: Collection[str]) -> Any:
    if not (paths and len(text) >= LARGE_BYTES and is_container(text)):
        return load_json(bytes(text))
    if "" in paths:
        return RawJson(_on_one_line(bytes(text)))
    found = members(text)
    if len(found) > MOST_MEMBERS:
        return load_json(bytes(text))
    if isinstance(found, list):
        return [_value(each, paths) for each in found]
    steps = [path.partition(".") for path in paths]
    return {
        name: _value(each, [rest for first, _, rest in steps if first in (name, "*")])
        for name, each in found.items()
    }


def _on_one_line(text: bytes) -> bytes:
    """Stored bodies, event streams and MCP's standard input all end a value at a line break."""
    return without_spaces(text) if b"\n" in text or b"\r" in text else text


def without_spaces(text: bytes) -> bytes:
    return msgspec.json.format(text, indent=-1)
