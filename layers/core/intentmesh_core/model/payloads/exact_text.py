"""Carries long decimals through Lambda, whose runtimes read and write numbers as doubles.

A payload or result that holds one is also sent as JSON text, in a field beside it.
"""

from typing import Any

from intentmesh_core.model.decimals import RawJson, long_digits, parsed
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.payloads.unparsed import compact_json


def exact_text(value: Any) -> str | None:
    """`value` as JSON, if a double would round one of its numbers."""
    canonical = value.canonical if type(value) is RawJson else None
    digits = canonical.digits if canonical else long_digits(parsed(value))
    return compact_json(value).decode() if digits else None


def with_exact(message: Any, field: str) -> Any:
    """`message`, with `field` read from its text if it has one. Raises `MeshError`."""
    if not isinstance(message, dict) or not isinstance(text := message.get(f"{field}_json"), str):
        return message
    kept = {name: value for name, value in message.items() if name != f"{field}_json"}
    return kept | {field: read_json(text, f"{field}_json")}
