"""BM25F over what a skill says of itself: its id, descriptions, peers and argument names.

Unlike a cosine it rewards each rare word that is found, however much else the skill says. That
suits tools, whose descriptions are long and which have no examples.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import english_stem
from intentmesh_core.text.words import split_camel_case, terms

_FIELD_WEIGHTS = (2.0, 1.0, 1.0, 0.3)  # in the order of `_fields`
_K1, _B = 1.5, 0.75


def _fields(skill: SkillTexts) -> tuple[Sequence[str], ...]:
    return [skill.id], skill.descriptions, skill.peers, skill.arguments


def _stems(texts: Iterable[str]) -> list[str]:
    words = terms(split_camel_case(" ".join(texts)))
    # "get" is filler in a sentence, but it is the verb of many a tool's name.
    return [english_stem(word) for word in words if word == "get" or not is_filler(word)]


class Bm25:
    def __init__(self, skills: Sequence[SkillTexts]) -> None:
        self._count = len(skills)
        frequencies: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for weight, field in zip(
            _FIELD_WEIGHTS, zip(*map(_fields, skills), strict=True), strict=True
        ):
            by_skill = [_stems(texts) for texts in field]
            mean_length = sum(map(len, by_skill)) / len(skills) or 1
            for skill, stems in enumerate(by_skill):
                each = weight / (1 - _B + _B * len(stems) / mean_length)
                for stem in stems:
                    frequencies[stem][skill] += each
        self._postings = {stem: self._posting(found) for stem, found in frequencies.items()}

    def _posting(self, frequencies: dict[int, float]) -> tuple[Array, Array]:
        """The skills that have a stem, and what it adds to the score of each."""
        idf = math.log1p((self._count - len(frequencies) + 0.5) / (len(frequencies) + 0.5))
        scores = [idf * times / (times + _K1) for times in frequencies.values()]
        return np.array(list(frequencies)), np.array(scores)

    def scores(self, text: str) -> Array:
        """Each skill's score for a request."""
        scores = np.zeros(self._count)
        for stem in dict.fromkeys(_stems([text])):
            if posting := self._postings.get(stem):
                scores[posting[0]] += posting[1]
        return scores
