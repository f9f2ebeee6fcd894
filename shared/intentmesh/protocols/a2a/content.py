"""Converts between A2A's parts and the mesh's `text`, `payload` and `result`."""

from typing import Any

from intentmesh.protocols.a2a.parts import BASE64, Json, content_key
from intentmesh_core.model.decimals import parsed
from intentmesh_core.model.payloads.unparsed import top_level

_BINARY_KEYS = {"content_type", "base64", "filename"}


def is_single_value(parts: list[Json]) -> bool:
    """Whether the parts fit in one plain value. A URL part does not, as it would read as text."""
    return len(parts) == 1 and "url" not in parts[0]


def value_of(part: Json) -> Any:
    if "raw" not in part:
        return part[content_key(part)]
    named = {"filename": part["filename"]} if "filename" in part else {}
    kind = part.get("mediaType", "application/octet-stream")
    return {"content_type": kind, "base64": part["raw"], **named}


def part_for(given: Any) -> Json:
    """The inverse of `value_of`."""
    value = top_level(given)
    if isinstance(value, str):
        return {"text": value}
    if (
        isinstance(value, dict)
        and {"content_type", "base64"} <= value.keys() <= _BINARY_KEYS
        and all(isinstance(field, str) for field in value.values())
        and BASE64.fullmatch(value["base64"])
    ):
        named = {"filename": value["filename"]} if "filename" in value else {}
        return {"raw": value["base64"], "mediaType": value["content_type"], **named}
    return {"data": given}


def text_of(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts if "text" in part)


def take_apart(parts: list[Json]) -> tuple[str, Any, list[Json]]:
    """Split parts into text, a payload, and a small layout that `put_together` needs."""
    others = [part for part in parts if "text" not in part]
    if is_single_value(others):
        payload = value_of(others[0])
    else:  # a payload is either all parsed, or all `RawJson`
        whole = [{name: parsed(value) for name, value in part.items()} for part in others]
        payload = {"parts": whole} if whole else None
    layout = [
        part | {content_key(part): len(part["text"]) if "text" in part else None} for part in parts
    ]
    return text_of(parts), payload, layout


def put_together(text: str, payload: Any, layout: list[Json]) -> list[Json]:
    """The inverse of `take_apart`."""
    others = [part for part in layout if "text" not in part]
    if is_single_value(others):
        contents = [payload if "data" in others[0] else parsed(payload)["base64"]]
    else:
        contents = [part[content_key(part)] for part in parsed(payload)["parts"]] if others else []
    parts, start, rest = [], 0, iter(contents)
    for part in layout:
        if "text" in part:
            parts.append(part | {"text": text[start : start + part["text"]]})
            start += part["text"] + 1
        else:
            parts.append(part | {content_key(part): next(rest)})
    return parts
