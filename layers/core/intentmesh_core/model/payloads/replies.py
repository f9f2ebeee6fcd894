"""A result as words, for whatever must remember or compare what a peer said."""

from typing import Any

from intentmesh_core.model.decimals import parsed
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.unparsed import compact_json, top_level


def text_of_result(result: Any) -> str:
    """A string, a question or the text of A2A artifacts as it is. Anything else as JSON."""
    top = top_level(result)
    if top is None or isinstance(top, str):
        return top or ""
    return question_in(top) or _text_parts(top) or compact_json(result).decode()


def _text_parts(result: Any) -> str:
    if not isinstance(result, dict):
        return ""
    holders = parsed(result.get("artifacts"))
    if not isinstance(holders, list):
        holders = [parsed(result.get("message"))]
    listed = (holder.get("parts") for holder in holders if isinstance(holder, dict))
    parts = (part for parts in listed if isinstance(parts, list) for part in parts)
    return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
