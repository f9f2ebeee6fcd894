"""Looking into a payload or result that may be `RawJson`, without parsing its bulk."""

import re
from collections.abc import Collection
from typing import Any

from intentmesh_core.model.decimals import LARGE_BYTES, RawJson, load_json, write_json

_NEEDLESS_ESCAPE = re.compile(rb"\\[u/]")


def load_around(raw: bytes, paths: Collection[str]) -> Any:
    """Read what `write_json` wrote, and leave the large values at `paths` unparsed.

    A path is names joined by dots, such as `params.message.parts.data`. It passes through arrays,
    `*` stands for any name, and the empty path is the whole value.
    """
    if len(raw) < LARGE_BYTES:
        return load_json(raw)
    from intentmesh_core.model.payloads.slicing import sliced

    return sliced(raw, paths)


def is_object(value: Any) -> bool:
    return value.text.startswith(b"{") if type(value) is RawJson else isinstance(value, dict)


def as_text_or_json(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    if type(value) is RawJson and value.text.startswith(b'"'):
        value = value.value
    return value if isinstance(value, str) else compact_json(value).decode()


def compact_json(value: Any) -> bytes:
    """`write_json`, without the spaces and escapes that `RawJson` keeps from its sender.

    Use it where JSON becomes text: a model would have to read them, and they count against limits.
    """
    return write_json(value, _compact)


def _compact(text: bytes) -> bytes:
    if b"\\" in text and _NEEDLESS_ESCAPE.search(text):
        return write_json(load_json(text))
    if b" " not in text and b"\t" not in text:
        return text
    from intentmesh_core.model.payloads.slicing import without_spaces

    return without_spaces(text)


def top_level(value: Any) -> Any:
    """`value`, with an unparsed object as a dict whose large members are still `RawJson`.

    An unparsed array stays as it is. The dict is for looking into and for writing: as a payload
    or a result, pass on `value` itself.
    """
    if type(value) is not RawJson or value.text.startswith(b"["):
        return value
    if value.members is None:
        value.members = load_around(value.text, ["*"])
    return value.members
