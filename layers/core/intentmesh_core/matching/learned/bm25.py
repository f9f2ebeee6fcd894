"""BM25F over what a skill says of itself: its id, descriptions, peers and argument names.

Unlike a cosine it rewards each rare word that is found, however much else the skill says. That
suits tools, whose descriptions are long and which have no examples.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.learned.arrays import Array, changes, run_numbers, starts_of
from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import english_stem
from intentmesh_core.text.words import split_camel_case, terms

_FIELD_WEIGHTS = np.array([2.0, 1.0, 1.0, 0.3])  # in the order of `_fields`
_K1, _B = 1.5, 0.75  # BM25's usual values


def _fields(skill: SkillTexts) -> tuple[Sequence[str], ...]:
    return [skill.id], skill.descriptions, skill.peers, skill.arguments


def _stems(texts: Iterable[str]) -> list[str]:
    words = terms(split_camel_case(" ".join(texts)))
    # "get" is filler in a sentence, but it is the verb of many a tool's name.
    return [english_stem(word) for word in words if word == "get" or not is_filler(word)]


@dataclass(frozen=True)
class Postings:
    """Which skills have each stem, and how often. No number here depends on another skill."""

    stems: Array  # in UTF-8, with a space after each
    starts: Array  # of each stem's entries
    # For each entry, its skill, and how often each of that skill's fields has the stem.
    skills: Array
    counts: Array
    lengths: Array  # of each skill's fields, in stems

    @classmethod
    def build(cls, skills: Sequence[SkillTexts]) -> Self:
        by_field = [_stems(texts) for skill in skills for texts in _fields(skill)]
        numbers: dict[str, int] = {}
        stems = [numbers.setdefault(stem, len(numbers)) for own in by_field for stem in own]
        lengths = np.array(list(map(len, by_field)))
        skill, field = np.divmod(run_numbers(starts_of(lengths)), len(_FIELD_WEIGHTS))
        pairs, entry = np.unique(np.array(stems, int) * len(skills) + skill, return_inverse=True)
        counts = np.zeros((len(pairs), len(_FIELD_WEIGHTS)), np.float32)
        np.add.at(counts, (entry, field), 1)
        return cls(
            np.frombuffer("".join(f"{stem} " for stem in numbers).encode(), np.uint8),
            np.append(np.flatnonzero(changes(pairs // len(skills))), len(pairs)),
            pairs % len(skills),
            counts,
            lengths.reshape(len(skills), -1),
        )

    @cached_property
    def numbers(self) -> dict[str, int]:
        stems = self.stems.tobytes().decode().split(" ")[:-1]
        return dict(zip(stems, range(len(stems)), strict=True))


class Bm25:
    def __init__(self, parts: Sequence[Postings], places: Sequence[Array], count: int) -> None:
        """`places` gives each part's skills their place among the `count` of the catalogue.

        A skill that has been removed has the place `count`. There are one or two parts.
        """
        self._count = count
        kept = [part.lengths[own < count] for part, own in zip(parts, places, strict=True)]
        means = np.concatenate(kept).mean(axis=0)
        means[means == 0] = 1
        entries = [own[part.skills] for part, own in zip(parts, places, strict=True)]
        skills_with = [
            np.diff(starts_of(own < count)[part.starts])
            for part, own in zip(parts, entries, strict=True)
        ]
        for stem, number in parts[1].numbers.items() if len(parts) > 1 else ():
            if (other := parts[0].numbers.get(stem)) is not None:
                skills_with[1][number] += skills_with[0][other]
                skills_with[0][other] = skills_with[1][number]
        self._parts = []
        for part, own, found in zip(parts, entries, skills_with, strict=True):
            each = _FIELD_WEIGHTS / (1 - _B + _B * part.lengths / means)
            times = np.einsum("ij,ij->i", part.counts, each.take(part.skills, axis=0))
            idf = np.log1p((count - found + 0.5) / (found + 0.5)).repeat(np.diff(part.starts))
            self._parts.append((part.numbers, part.starts, own, idf * times / (times + _K1)))

    def scores(self, text: str) -> Array:
        """Each skill's score for a request."""
        scores = np.zeros(self._count + 1)
        for stem in dict.fromkeys(_stems([text])):
            for numbers, starts, skills, added in self._parts:
                if (number := numbers.get(stem)) is not None:
                    own = slice(starts.item(number), starts.item(number + 1))
                    scores[skills[own]] += added[own]
        return scores[:-1]
