"""A result as words, for whatever must remember or compare what a peer said."""

from typing import Any

from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.payloads.questions import question_in


def text_of_result(result: Any) -> str:
    """A string, a question or the text of A2A artifacts as it is. Anything else as JSON."""
    if result is None or isinstance(result, str):
        return result or ""
    return question_in(result) or _text_parts(result) or write_json(result).decode()


def _text_parts(result: Any) -> str:
    match result:
        case {"artifacts": list(holders)}:
            pass
        case {"message": dict(message)}:
            holders = [message]
        case _:
            return ""
    listed = (holder.get("parts") for holder in holders if isinstance(holder, dict))
    parts = (part for parts in listed if isinstance(parts, list) for part in parts)
    return "".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
