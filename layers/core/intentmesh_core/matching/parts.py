"""Noticing that a text asks for several things: cut it into parts, and judge each one's match."""

import re
from collections.abc import Callable
from typing import NamedTuple

from intentmesh_core.matching.request import query_texts
from intentmesh_core.model.answer import Matched

_MOST_PARTS = 6
# What the other skills' confidences must add up to. A further sentence is more often a detail of
# the same request than what follows "and" is, so it needs more.
_WHEN_JOINED, _WHEN_APART = 0.2, 0.7
_QUOTED = re.compile(r'"[^"]*"|“[^“”]*”')
_MATERIAL = re.compile(r":\s|\n")  # what follows is the thing to work on, as in "Translate: ..."
_JOINS = r"(?:and|then|also|plus|as well as|after that|but first|&),?\s"
_BETWEEN = re.compile(rf"((?:[.!?;,]?\s)(?:{_JOINS})+|[.!?;]\s)", re.IGNORECASE)
_COMMA = re.compile(r"(,\s)")  # it parts a text only if nothing else does
_LIST_ITEM = re.compile(r"^[ \t]*(?:[-*•]|\d{1,2}[.)])[ \t]+(.+)", re.MULTILINE)
_ABOUT_THE_PAST = re.compile(
    r"(?:i|we|it|he|she|they|there|this|that|(?:my|our|the) \w+)(?: just| already)? "
    r"(?:(?!need|want)\w+ed|was|were|had|did|got)\b",
    re.IGNORECASE,
)


class Part(NamedTuple):
    text: str
    is_joined: bool  # a word such as "and" ties it to the part before or after it

    def other_skill(self, matched: Matched, is_covered: Callable[[str], bool]) -> str | None:
        """The skill that it asks for, given its own match, unless that skill is covered."""
        if not matched.matches or is_covered((best := matched.matches[0]).intent):
            return None
        if {"override", "keyword"}.isdisjoint(best.methods) and len(self.text.split()) < 3:
            return None  # too little to go on, as in "and back again"
        others = sum(match.confidence for match in matched.matches if not is_covered(match.intent))
        return best.intent if others >= (_WHEN_JOINED if self.is_joined else _WHEN_APART) else None


def request_parts(text: str) -> list[Part]:
    """The parts of `text` that could each be a request. Empty unless it has at least two parts."""
    if _LIST_ITEM.match(text):  # after an instruction, a list is the thing to work on
        text = " and ".join(item.strip() for item in _LIST_ITEM.findall(text))
    between = _BETWEEN if _BETWEEN.search(text, endpos=1000) else _COMMA
    if not (between.search(text, endpos=1000) and (texts := query_texts(text))):
        return []
    instruction = _MATERIAL.split(_QUOTED.sub("it", texts[-1]), maxsplit=1)[0]
    pieces = ["", *between.split(instruction), ""]  # each part lies between two links
    parts = [
        Part(words.strip(" ,.!?"), bool((before + after).strip(" \t,.!?;")))
        for before, words, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False)
    ]
    if len(parts) < 2:
        return []
    requests = [part for part in parts if " " in part.text and not _ABOUT_THE_PAST.match(part.text)]
    return requests[:_MOST_PARTS]
