"""Which skills' texts are closest to a request.

One kernel blends lexical and embedding cosines. Each skill is scored by its centroid and its
nearest row. When several score about the same, a ridge regression over their rows separates them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.learned.arrays import Array, spans
from intentmesh_core.matching.learned.embeddings import EmbeddingIndex
from intentmesh_core.matching.learned.index import BLENDS
from intentmesh_core.matching.learned.view import IndexView

CANDIDATES = 12  # only this many skills are ranked in full, so that the cost of ranking is fixed
_MAX_CLOSE = 6  # skills in one ridge regression, whose cost is cubic in their rows
_NEAREST_WEIGHT = 0.75  # the centroid's weight is 1
_CLOSE = 0.75  # skills above this share of the best score go to the ridge regression
_RIDGE = 0.1  # keeps the regression solvable when two rows are the same
_RIDGE_ROWS = 24  # of each skill, the closest to the request
EXACT = 0.999  # the lexical cosine of two texts with the same words


class Cosines(NamedTuple):
    """The cosines of a request with every row and every skill."""

    rows: Array
    # For each skill.
    centroid: Array
    nearest: Array
    squared_norms: Array
    closeness: Array  # for a skill that is ruled out, 0 by words and -inf with the model


class Closest(NamedTuple):
    """The skills closest to a request, with one number for each in every array."""

    skills: Array
    # These are blended if the model is relied on, and otherwise lexical.
    centroid: Array
    nearest: Array
    squared_norms: Array
    centroid_sum: float  # over the whole catalogue

    separated: Array  # the score after the ridge regression
    embedded_centroid: Array  # by the model alone
    semantic: bool  # whether the model could be relied on


class _Norms(NamedTuple):
    squared: Array  # for each skill, the squared length of the sum of its rows
    length: Array

    @classmethod
    def of(cls, squared: Array) -> Self:
        return cls(squared, np.sqrt(squared + 1e-9))


class Ranker:
    def __init__(self, index: IndexView, taught: Array) -> None:
        """`taught` is above 0 for each skill that has examples."""
        self._taught = taught
        self._index, self._lexicon, self._starts = index, index.lexicon, index.skill_starts
        self._lexical_norms = _Norms.of(index.lexicon.squared_norms)
        self._norms = {
            blend: _Norms.of(
                (1 - blend) * index.lexicon.squared_norms + blend * embeddings.squared_norms
            )
            for blend in (*BLENDS, 1.0)
            if (embeddings := index.embeddings)
        }
        self._unsupported: list[bool] = (
            index.embeddings.unsupported_skills().tolist() if index.embeddings else []
        )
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

    def closest(
        self, lexical: Cosines, vector: Array | None, excluded: Array | None, count: int
    ) -> Closest:
        """Find up to `count` skills. `vector` is the request's raw embedding, if there is one."""
        found, blend, embedded = lexical, 0.0, None
        if (embeddings := self._index.embeddings) and vector is not None:
            vector = embeddings.calibration.normalise(vector)
            dot_products = embeddings.sums @ vector
            embedded = dot_products / self._norms[1].length
            blend = min(self._index.blend, BLENDS[self._unsupported[embedded.argmax()]])
            if blend:
                found = self._blended(
                    lexical, embeddings, blend, vector, dot_products, excluded, count
                )
        skills = _largest(found.closeness, count, -math.inf if blend else 0)
        semantic = blend == BLENDS[0]
        reported = found if semantic else lexical
        return Closest(
            skills,
            reported.centroid[skills],
            reported.nearest[skills],
            reported.squared_norms[skills],
            float(reported.centroid.sum()),
            self._separated(skills, found, blend),
            embedded[skills] if semantic and embedded is not None else np.zeros(len(skills)),
            semantic,
        )

    def _blended(
        self,
        lexical: Cosines,
        embeddings: EmbeddingIndex,
        blend: float,
        vector: Array,
        dot_products: Array,
        excluded: Array | None,
        count: int,
    ) -> Cosines:
        """Blend embedding cosines into the lexical ones, for the rows of `count` close skills."""
        norms = self._norms[blend]
        sums = self._lexical_norms.length * lexical.centroid
        centroid = ((1 - blend) * sums + blend * dot_products) / norms.length
        first = _closeness(centroid, lexical.nearest, excluded)
        skills = _largest(first, count, 0)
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

    def _separated(self, skills: Array, found: Cosines, blend: float) -> Array:
        """Score `skills`, the closest of which is first, moving apart those that are close."""
        scores: Array = found.closeness[skills] / (1 + _NEAREST_WEIGHT)
        close = np.count_nonzero(scores[:_MAX_CLOSE] > _CLOSE * scores[:1])
        # Without examples the regression would only magnify accidents of wording.
        if close < 2 or not self._taught[skills[:close]].any():
            return scores
        order = skills[:close].argsort()  # one order, so that the cache finds the regression
        groups = tuple(self._nearest_rows(skill, found.rows) for skill in skills[order].tolist())
        rows, ridge = self._ridge(groups, blend)
        separated = (ridge @ found.rows[rows] + found.centroid[skills[order]]) / 2
        scores[close:] = scores[close:].clip(max=min(separated.min(), _CLOSE * separated.max()))
        scores[order] = separated
        return scores

    def _nearest_rows(self, skill: int, cosines: Array) -> Sequence[int]:
        """The skill's rows that are closest to the request."""
        start, end = self._starts.item(skill), self._starts.item(skill + 1)
        if end - start <= _RIDGE_ROWS:
            return range(start, end)
        return tuple((start + (-cosines[start:end]).argsort()[:_RIDGE_ROWS]).tolist())


def _ridge(
    index: IndexView, groups: tuple[Sequence[int], ...], blend: float
) -> tuple[Array, Array]:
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


def _largest(values: Array, count: int, floor: float) -> Array:
    """The positions of the `count` largest values above `floor`, largest first."""
    found = (-values).argpartition(min(count, len(values) - 1))[:count]
    found.sort()  # so that equal values stay in the catalogue's order
    found = found[(-values[found]).argsort(kind="stable")]
    above: Array = found[values[found] > floor]
    return above
