"""What the wording of a turn, and of the reply before it, says about a change of subject.

The listed phrases are English. In another language a turn is judged by its match, its length, the
skills that it names, and the question mark in the reply.
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.grounding import content_words
from intentmesh_core.matching.request import REQUEST_CHARS
from intentmesh_core.text.filler import GENERAL, looks_english
from intentmesh_core.text.stems import english_stem
from intentmesh_core.text.words import spell_out, terms

_EXAMPLES_READ = 30  # bounds the work of finding the words that name a skill
_TYPICAL = 3  # a word names a skill if it is in at least one of every three of its examples
_GENERAL = frozenset(map(english_stem, [*GENERAL.split(), "search", "book"]))
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def _phrases(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)


_ADDS = _phrases("also|as well|too|another thing|one more thing|now|additionally|in addition")
_SEEKS = _phrases(
    r"find|search\w*|look(?:ing)? (?:for|up)|(?:need|want|like|get|book) (?:me |us )?(?:an?|some)"
)
_REFERS = _phrases(r"it|its|they|their|them|those|(?:that|this|the \w+) one")
_ASKS_ABOUT = _phrases(r"(?:is|are|does|do) (?:it|they)|its|their|(?:that|this|the \w+) one")
_AMENDS = _phrases("other|another|else|instead|different|how about|what about|change|make it")
_DECLINES = re.compile(r"\W*(?:no|nope|not)\b", re.IGNORECASE)
# A phrase that only says where or when, and so names no skill: "a taxi from the hotel".
_LANDMARK = _phrases(
    r"(?:near|from|at|as|of|by|between|(?<!back )to|leav\w+|after|before|around) "
    r"(?:the|my|our|that|this) \w+(?: and (?:the )?\w+)?"
)
# What fills in a request, and says nothing of its subject: a number, a day or a position.
_VALUE = _phrases(
    r"\w*\d\w*|\w+day|tomorrow|tonight|morning|afternoon|evening|week|month|pm|"
    r"first|second|third|last|next|make it"
)
_PROPER_NAME = re.compile(r"(?<=[^.!?] )[A-Z]\w*|^[A-Z]\w*\.?$")

_OFFERS_MORE = _phrases(
    r"(?:any|some)\s?thing more|else|further|(?:that|this) (?:be )?all|more help|"
    r"other (?:help|questions?)"
)
_QUESTION_WORD = _phrases("what|which|where|when|how|who")
_DONE = _phrases(r"booked|reserved|confirmed|success\w*|reference|ha(?:s|ve) been|complete\w*|done")


class Wording(NamedTuple):
    stems: frozenset[str]  # of the words that may name a skill
    length: int  # in words, without filler, values and proper names
    adds: bool  # "I also need"
    seeks: bool  # "find me a"
    refers: bool  # "book it"
    asks_about: bool  # "is it"
    amends: bool  # "make it", "another"
    declines: bool  # "no, ..."


class LastReply(NamedTuple):
    offers_more: bool  # "Anything else?"
    asks: bool  # any other question
    asks_for_detail: bool  # "Which day?"
    is_done: bool  # "It is booked."


def read_turn(text: str) -> Wording:
    text = text.strip()[:REQUEST_CHARS]
    plain = _VALUE.sub(" ", _without_proper_names(text))
    return Wording(
        stems=_stems(_LANDMARK.sub(" ", text)),
        length=len(content_words(terms(plain))),
        adds=bool(_ADDS.search(text)),
        seeks=bool(_SEEKS.search(text)),
        refers=bool(_REFERS.search(text)),
        asks_about=bool(_ASKS_ABOUT.search(text)),
        amends=bool(_AMENDS.search(text)),
        declines=bool(_DECLINES.match(text)),
    )


def read_reply(reply: str) -> LastReply:
    reply = reply.strip()[-REQUEST_CHARS:]
    last_sentence = _SENTENCE_END.split(reply)[-1]
    offers_more = bool(_OFFERS_MORE.search(last_sentence))
    asks = not offers_more and any(mark in reply for mark in "?？؟")
    return LastReply(
        offers_more=offers_more,
        asks=asks,
        asks_for_detail=asks and bool(_QUESTION_WORD.search(last_sentence)),
        is_done=not asks and bool(_DONE.search(reply)),
    )


def skill_names(catalogue: Catalogue, intent: str) -> frozenset[str]:
    """The stems of the words that name a skill.

    They come from its id, its keywords and overrides, the first sentence of its description, and
    what its examples have in common. Of several peers that offer it, the first one's are read.
    """
    phrases = [one.phrase for one in catalogue.matching.overrides if one.intent == intent]
    for _, skill in catalogue.offers.get(intent, [])[:1]:
        examples = tuple(skill.examples[:_EXAMPLES_READ])
        return _names(intent, skill.description, (*skill.keywords, *phrases), examples)
    return frozenset()


@lru_cache(1024)
def _names(
    intent: str, description: str, phrases: tuple[str, ...], examples: tuple[str, ...]
) -> frozenset[str]:
    summary = _SENTENCE_END.split(description[:REQUEST_CHARS])[0]
    counts = Counter(_subject_stems(examples))
    typical = {stem for stem, count in counts.items() if _TYPICAL * count >= len(examples)}
    return _stems(" ".join([spell_out(intent), summary, *phrases])) | typical


def _subject_stems(examples: Iterable[str]) -> Iterable[str]:
    for example in examples:
        yield from _stems(_without_proper_names(example[:REQUEST_CHARS]))


def _without_proper_names(text: str) -> str:
    """A capital letter marks a name in English, but any noun in German."""
    return _PROPER_NAME.sub(" ", text) if looks_english(text) else text


def _stems(text: str) -> frozenset[str]:
    return frozenset(map(english_stem, content_words(terms(_VALUE.sub(" ", text))))) - _GENERAL
