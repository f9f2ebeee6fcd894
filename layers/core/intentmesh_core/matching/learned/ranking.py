"""Which skills' texts are closest to a request.

One kernel blends lexical and embedding cosines. Each skill is scored by its centroid and its
nearest row. Only when several come close does a ridge regression over their rows part them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.learned.arrays import Array, spans
from intentmesh_core.matching.learned.embeddings import Meaning
from intentmesh_core.matching.learned.index import BLENDS, Index

_SHORTLIST = 12
_CONTENDERS = 6
_NEAREST_WEIGHT = 0.75  # beside the centroid's 1
_CLOSE = 0.75  # of the best score
_RIDGE = 0.1
_RIDGE_ROWS = 24  # of each skill, the closest to the request
_EXACT = 0.999
_EXACT_SCORE = 2.0  # no number of loose examples beats an exact one
_IDENTITY = np.eye(_CONTENDERS)


class Cosines(NamedTuple):
    """A request beside the catalogue."""

    rows: Array
    # For each skill.
    centroid: Array
    nearest: Array
    mass: Array
    closeness: Array  # for a skill out of the running, 0 by words and -inf with the model


class Ranked(NamedTuple):
    """The cosines are the blend's where the model is relied on, and otherwise lexical."""

    skill: int
    score: float  # comparable only within one request
    # Like `score`, but before the ridge, which makes much of a small difference. Infinite for a
    # skill that has the request as a text.
    closeness: float
    centroid: float
    nearest: float
    lexical_nearest: float
    embedded_centroid: float  # by the model alone
    mass: float


class Ranking(NamedTuple):
    best: list[Ranked]  # in order
    # The mean centroid of the other skills. The runner-up is left out, so that two skills that
    # both fit do not count against each other.
    background: float
    semantic: bool  # whether the model could be relied on


class _Mass(NamedTuple):
    value: Array  # for each skill, the squared length of the sum of its rows
    root: Array

    @classmethod
    def of(cls, value: Array) -> Self:
        return cls(value, np.sqrt(value + 1e-9))


class Ranker:
    def __init__(self, index: Index) -> None:
        self._index, self._lexicon, self._starts = index, index.lexicon, index.skill_starts
        self._lexical_mass = _Mass.of(index.lexicon.mass)
        self._masses = {
            blend: _Mass.of((1 - blend) * index.lexicon.mass + blend * meaning.mass)
            for blend in (*BLENDS, 1.0)
            if (meaning := index.meaning)
        }
        # The same few skills come close to each other again and again.
        self._unmixing = lru_cache(512)(partial(_unmixing, index))

    def compare(self, words: list[str], barred: Array | None) -> Cosines:
        """By the words alone."""
        rows, starts = self._lexicon.compare(words), self._starts[:-1]
        centroid = np.add.reduceat(rows, starts) / self._lexical_mass.root
        # Floats that are not negative are in the order of their bits, which compare faster.
        nearest = np.maximum.reduceat(rows.view(np.int32), starts).view(np.float32)
        closeness = _closeness(centroid, nearest, barred)
        return Cosines(rows, centroid, nearest, self._lexical_mass.value, closeness)

    def rank(self, lexical: Cosines, vector: Array | None, barred: Array | None) -> Ranking:
        found, blend, embedded = lexical, 0.0, None
        if (meaning := self._index.meaning) and vector is not None:
            vector = meaning.space.place(vector)
            pulls = meaning.sums @ vector
            embedded = pulls / self._masses[1].root
            blend = min(self._index.blend, BLENDS[meaning.unread.item(embedded.argmax())])
            if blend:
                found = self._blended(lexical, meaning, blend, vector, pulls, barred)
        semantic = blend == BLENDS[0]
        shown, best = found if semantic else lexical, []
        for skill, score in self._scores(found, lexical, blend).items():
            centroid, nearest = shown.centroid.item(skill), shown.nearest.item(skill)
            by_words, mass = lexical.nearest.item(skill), shown.mass.item(skill)
            by_model = 0.0 if embedded is None else embedded.item(skill)
            near = math.inf if by_words > _EXACT else centroid + _NEAREST_WEIGHT * nearest
            best.append(Ranked(skill, score, near, centroid, nearest, by_words, by_model, mass))
        others = float(np.add.reduce(shown.centroid)) - sum([one.centroid for one in best[:2]])
        skills = len(shown.centroid)
        best.sort(key=attrgetter("score"), reverse=True)
        return Ranking(best, others / (skills - 1) if skills > 2 else 0.0, semantic)

    def _blended(
        self,
        lexical: Cosines,
        meaning: Meaning,
        blend: float,
        vector: Array,
        pulls: Array,
        barred: Array | None,
    ) -> Cosines:
        """With the model's share, which only the rows of a shortlist of skills are given."""
        mass = self._masses[blend]
        sums = self._lexical_mass.root * lexical.centroid
        centroid = ((1 - blend) * sums + blend * pulls) / mass.root
        first = _closeness(centroid, lexical.nearest, barred)
        skills = _largest(first)
        skills = skills[first[skills] > 0]
        own, counts = spans(self._starts, skills)
        rows, nearest, closeness = (
            lexical.rows.copy(),
            np.zeros(len(first)),
            np.full(len(first), -np.inf),
        )
        rows[own] = mixed = (1 - blend) * rows[own] + blend * meaning.compare(own, vector)
        nearest[skills] = own_nearest = np.maximum.reduceat(mixed, counts.cumsum() - counts)
        closeness[skills] = _closeness(centroid[skills], own_nearest, None)
        return Cosines(rows, centroid, nearest, mass.value, closeness)

    def _scores(self, found: Cosines, lexical: Cosines, blend: float) -> dict[int, float]:
        """The contenders, the closest first."""
        skills = _largest(found.closeness)
        closeness, nearest = found.closeness[skills].tolist(), lexical.nearest[skills].tolist()
        floor = -math.inf if blend else 0
        listed = [
            (-_EXACT_SCORE if by_words > _EXACT else -near / (1 + _NEAREST_WEIGHT), skill)
            for skill, near, by_words in zip(skills.tolist(), closeness, nearest, strict=True)
            if near > floor
        ]
        listed.sort()
        scores = {skill: -score for score, skill in listed[:_CONTENDERS]}
        if len(listed) < 2 or (top := -listed[0][0]) == _EXACT_SCORE:
            return scores
        close = sorted([skill for skill, score in scores.items() if score > _CLOSE * top])
        if len(close) < 2:
            return scores
        rows, unmixing = self._unmixing(tuple([self._closest(s, found.rows) for s in close]), blend)
        parted = ((unmixing @ found.rows[rows] + found.centroid.take(close)) / 2).tolist()
        ceiling = min(*parted, _CLOSE * max(parted))
        capped = {skill: min(score, ceiling) for skill, score in scores.items()}
        return capped | dict(zip(close, parted, strict=True))

    def _closest(self, skill: int, cosines: Array) -> Sequence[int]:
        start, end = self._starts.item(skill), self._starts.item(skill + 1)
        if end - start <= _RIDGE_ROWS:
            return range(start, end)
        return tuple((start + (-cosines[start:end]).argsort()[:_RIDGE_ROWS]).tolist())


def _unmixing(index: Index, groups: tuple[Sequence[int], ...], blend: float) -> tuple[Array, Array]:
    """The groups' rows, and the ridge regression over them.

    It is a matrix. Times a request's cosines with the rows, it gives each group's share when the
    request is written as a mix of those rows.
    """
    rows = np.fromiter(chain(*groups), np.intp)
    kernel = index.lexicon.among(rows)
    if index.meaning and blend:
        vectors = index.meaning.vectors(rows)
        kernel = (1 - blend) * kernel + blend * (vectors @ vectors.T)
    kernel.ravel()[:: len(rows) + 1] += _RIDGE
    members = _IDENTITY[: len(groups), : len(groups)].repeat(list(map(len, groups)), axis=0)
    return rows, np.linalg.solve(kernel, members).T


def _closeness(centroid: Array, nearest: Array, barred: Array | None) -> Array:
    closeness = centroid + _NEAREST_WEIGHT * nearest
    if barred is not None:
        closeness[barred] = 0
    return closeness


def _largest(values: Array) -> Array:
    """Where the shortlist is, in no order."""
    return (-values).argpartition(min(_SHORTLIST, len(values) - 1))[:_SHORTLIST]
