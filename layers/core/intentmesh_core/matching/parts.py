"""Cutting a text that may ask for several things into one part for each."""

import re

from intentmesh_core.matching.request import query_texts

_MOST_PARTS = 6
_QUOTED = re.compile(r'"[^"]*"|“[^“”]*”')
_MATERIAL = re.compile(r":\s|\n")  # what follows is the thing to work on, as in "Translate: ..."
_BETWEEN = re.compile(r"[.!?;]\s|,?\s(?:and|then|also|plus|as well as|after that|&)\s", re.I)
_LINK = re.compile(r"^(?:(?:and|then|also|plus|after that|please)\b,?\s*)+", re.I)
# A sentence such as "My flight was late" gives background. "I need a hotel" is a request.
_BACKGROUND = re.compile(
    r"(?:(?:i|we)\b(?!(?:'d| would)?(?: also)? (?:want|need|like)\b)"
    r"|(?:it|he|she|they|there|this|that|my|our)\b"
    r"|the \w+ (?:is|are|was|were|has|have)\b)",
    re.I,
)


def request_parts(text: str) -> list[str]:
    """The parts of `text` that could each be a request. Empty unless there are at least two."""
    if not (_BETWEEN.search(text, endpos=1000) and (texts := query_texts(text))):
        return []
    instruction = _MATERIAL.split(_QUOTED.sub("...", texts[-1]), maxsplit=1)[0]
    parts = [_LINK.sub("", part.strip()).rstrip(" ,.!?") for part in _BETWEEN.split(instruction)]
    parts = [part for part in parts if " " in part]
    if len(parts) < 2:
        return []
    return [part for part in parts if not _BACKGROUND.match(part)][:_MOST_PARTS]
