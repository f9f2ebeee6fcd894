"""Which skills' texts are closest to a request.

One kernel blends lexical and embedding cosines. Each skill is scored by its centroid and its
nearest row. When several score about the same, a ridge regression over their rows separates them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.learned.arrays import Array, spans
from intentmesh_core.matching.learned.embeddings import EmbeddingIndex
from intentmesh_core.matching.learned.index import BLENDS, Index

_SHORTLIST = 12
_MAX_RANKED = 6
_NEAREST_WEIGHT = 0.75  # the centroid's weight is 1
_CLOSE = 0.75  # skills above this share of the best score go to the ridge regression
_RIDGE = 0.1
_RIDGE_ROWS = 24  # of each skill, the closest to the request
_EXACT = 0.999
_EXACT_SCORE = 2.0  # no number of loose examples beats an exact one


class Cosines(NamedTuple):
    """The cosines of a request with every row and every skill."""

    rows: Array
    # For each skill.
    centroid: Array
    nearest: Array
    squared_norms: Array
    closeness: Array  # for a skill that is ruled out, 0 by words and -inf with the model


class RankedSkill(NamedTuple):
    """One skill's scores. Cosines are blended if the model is relied on, and otherwise lexical."""

    skill: int
    score: float  # comparable only within one request
    # The score before the ridge regression, which magnifies small differences. It is infinite if
    # the request is one of the skill's texts.
    closeness: float
    centroid: float
    nearest: float
    lexical_nearest: float
    embedded_centroid: float  # by the model alone
    squared_norm: float


class SkillRanking(NamedTuple):
    best: list[RankedSkill]  # in order
    # The mean centroid of the other skills. The runner-up is left out, so that two skills that
    # both fit do not count against each other.
    background: float
    semantic: bool  # whether the model could be relied on


class _Norms(NamedTuple):
    squared: Array  # for each skill, the squared length of the sum of its rows
    length: Array

    @classmethod
    def of(cls, squared: Array) -> Self:
        return cls(squared, np.sqrt(squared + 1e-9))


class Ranker:
    def __init__(self, index: Index) -> None:
        self._index, self._lexicon, self._starts = index, index.lexicon, index.skill_starts
        self._lexical_norms = _Norms.of(index.lexicon.squared_norms)
        self._norms = {
            blend: _Norms.of(
                (1 - blend) * index.lexicon.squared_norms + blend * embeddings.squared_norms
            )
            for blend in (*BLENDS, 1.0)
            if (embeddings := index.embeddings)
        }
        # Cache the regressions, because the same few skills are often close to each other.
        self._ridge = lru_cache(512)(partial(_ridge, index))

    def compare(self, words: list[str], excluded: Array | None) -> Cosines:
        """Compare a request with the catalogue by its words alone."""
        rows, starts = self._lexicon.compare(words), self._starts[:-1]
        centroid = np.add.reduceat(rows, starts) / self._lexical_norms.length
        # Take the maximum as integers, which is faster. Non-negative floats sort as their bits do.
        nearest = np.maximum.reduceat(rows.view(np.int32), starts).view(np.float32)
        closeness = _closeness(centroid, nearest, excluded)
        return Cosines(rows, centroid, nearest, self._lexical_norms.squared, closeness)

    def rank(self, lexical: Cosines, vector: Array | None, excluded: Array | None) -> SkillRanking:
        """Rank the closest skills. `vector` is the request's raw embedding, if there is one."""
        found, blend, embedded = lexical, 0.0, None
        if (embeddings := self._index.embeddings) and vector is not None:
            vector = embeddings.calibration.normalise(vector)
            dot_products = embeddings.sums @ vector
            embedded = dot_products / self._norms[1].length
            blend = min(self._index.blend, BLENDS[embeddings.unsupported.item(embedded.argmax())])
            if blend:
                found = self._blended(lexical, embeddings, blend, vector, dot_products, excluded)
        semantic = blend == BLENDS[0]
        reported, best = found if semantic else lexical, []
        for skill, score in self._scores(found, lexical, blend).items():
            centroid, nearest = reported.centroid.item(skill), reported.nearest.item(skill)
            by_words, squared_norm = lexical.nearest.item(skill), reported.squared_norms.item(skill)
            by_model = 0.0 if embedded is None else embedded.item(skill)
            near = math.inf if by_words > _EXACT else centroid + _NEAREST_WEIGHT * nearest
            best.append(
                RankedSkill(skill, score, near, centroid, nearest, by_words, by_model, squared_norm)
            )
        others = float(reported.centroid.sum()) - sum(one.centroid for one in best[:2])
        skills = len(reported.centroid)
        best.sort(key=attrgetter("score"), reverse=True)
        return SkillRanking(best, others / (skills - 1) if skills > 2 else 0.0, semantic)

    def _blended(
        self,
        lexical: Cosines,
        embeddings: EmbeddingIndex,
        blend: float,
        vector: Array,
        dot_products: Array,
        excluded: Array | None,
    ) -> Cosines:
        """Blend embedding cosines into the lexical ones, for the rows of a shortlist of skills."""
        norms = self._norms[blend]
        sums = self._lexical_norms.length * lexical.centroid
        centroid = ((1 - blend) * sums + blend * dot_products) / norms.length
        first = _closeness(centroid, lexical.nearest, excluded)
        skills = _largest(first)
        skills = skills[first[skills] > 0]
        own, counts = spans(self._starts, skills)
        rows, nearest, closeness = (
            lexical.rows.copy(),
            np.zeros(len(first)),
            np.full(len(first), -np.inf),
        )
        rows[own] = mixed = (1 - blend) * rows[own] + blend * embeddings.compare(own, vector)
        nearest[skills] = own_nearest = np.maximum.reduceat(mixed, counts.cumsum() - counts)
        closeness[skills] = _closeness(centroid[skills], own_nearest, None)
        return Cosines(rows, centroid, nearest, norms.squared, closeness)

    def _scores(self, found: Cosines, lexical: Cosines, blend: float) -> dict[int, float]:
        """Score the closest few skills, the closest first."""
        skills = _largest(found.closeness)
        closeness, nearest = found.closeness[skills].tolist(), lexical.nearest[skills].tolist()
        floor = -math.inf if blend else 0
        listed = [
            (-_EXACT_SCORE if by_words > _EXACT else -near / (1 + _NEAREST_WEIGHT), skill)
            for skill, near, by_words in zip(skills.tolist(), closeness, nearest, strict=True)
            if near > floor
        ]
        listed.sort()
        scores = {skill: -score for score, skill in listed[:_MAX_RANKED]}
        if len(listed) < 2 or (top := -listed[0][0]) == _EXACT_SCORE:
            return scores
        close = sorted(skill for skill, score in scores.items() if score > _CLOSE * top)
        if len(close) < 2:
            return scores
        rows, ridge = self._ridge(tuple(self._closest(s, found.rows) for s in close), blend)
        separated = ((ridge @ found.rows[rows] + found.centroid.take(close)) / 2).tolist()
        ceiling = min(*separated, _CLOSE * max(separated))
        capped = {skill: min(score, ceiling) for skill, score in scores.items()}
        return capped | dict(zip(close, separated, strict=True))

    def _closest(self, skill: int, cosines: Array) -> Sequence[int]:
        """The skill's rows that are closest to the request."""
        start, end = self._starts.item(skill), self._starts.item(skill + 1)
        if end - start <= _RIDGE_ROWS:
            return range(start, end)
        return tuple((start + (-cosines[start:end]).argsort()[:_RIDGE_ROWS]).tolist())


def _ridge(index: Index, groups: tuple[Sequence[int], ...], blend: float) -> tuple[Array, Array]:
    """The groups' rows, and the ridge regression over them as a matrix.

    The matrix times a request's cosines with the rows gives each group's share when the request is
    written as a mix of those rows.
    """
    rows = np.fromiter(chain(*groups), np.intp)
    kernel = index.lexicon.pairwise(rows)
    if index.embeddings and blend:
        vectors = index.embeddings.vectors(rows)
        kernel = (1 - blend) * kernel + blend * (vectors @ vectors.T)
    np.fill_diagonal(kernel, kernel.diagonal() + _RIDGE)
    members = np.eye(len(groups)).repeat(list(map(len, groups)), axis=0)
    return rows, np.linalg.solve(kernel, members).T


def _closeness(centroid: Array, nearest: Array, excluded: Array | None) -> Array:
    closeness = centroid + _NEAREST_WEIGHT * nearest
    if excluded is not None:
        closeness[excluded] = 0
    return closeness


def _largest(values: Array) -> Array:
    """The positions of the largest values, in no order."""
    return (-values).argpartition(min(_SHORTLIST, len(values) - 1))[:_SHORTLIST]
