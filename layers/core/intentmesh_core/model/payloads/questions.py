"""An `ok` answer whose result is a peer's question: the work is not done."""

from typing import Any

from intentmesh_core.model.decimals import RawJson
from intentmesh_core.model.payloads.unparsed import top_level


def question_in(result: Any) -> str | None:
    """What the peer asks, if that is what this result is."""
    # Most unparsed results can be ruled out by their text, unless that escapes plain letters.
    if type(result) is RawJson and max(map(result.text.rfind, (b"-required", b"\\u00"))) < 0:
        return None
    result = top_level(result)
    if not isinstance(result, dict) or not isinstance(result.get("question"), str):
        return None
    if result.get("state") not in ("input-required", "auth-required"):
        return None
    return str(result["question"] or f"Its task is {result['state']}.")
