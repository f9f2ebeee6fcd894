"""Several lexicons as one, weighted as if it had been built from the skills that remain in them.

One more skill changes the IDF of every feature, and so the length of every row. The stored weights
stay as they are. A factor for each feature and two for each row, which are applied as a request is
compared, give the weights of a new build. Working those out reads no text and sorts nothing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from intentmesh_core.matching.learned.arrays import Array, spans, starts_of
from intentmesh_core.matching.learned.lexicon import (
    Lexicon,
    idf_of,
    pairwise_cosines,
    request_features,
    weigh_request,
)

_LONG_RUN = 400  # a run of this many rows is quicker to copy whole than row by row


class Segment(NamedTuple):
    lexicon: Lexicon
    skill_starts: Array
    removed: Array  # its skills that no longer count

    def skills_with(self) -> Array:
        """For each feature, how many of the remaining skills have it."""
        lexicon, features = self.lexicon, len(self.lexicon.keys)
        at, counts = spans(lexicon.row_starts[self.skill_starts], self.removed)
        pairs = np.sort((self.removed * features).repeat(counts) + lexicon.row_features[at])
        distinct = pairs[np.diff(pairs, prepend=-1) > 0]
        return lexicon.skills_with() - np.bincount(distinct % features, minlength=features)


class _Reweighted:
    def __init__(self, segment: Segment, idf: Array, columns: Array) -> None:
        """`columns` numbers its features as the other segments do."""
        self.lexicon, self.idf, self._columns = segment.lexicon, idf, columns
        self._factors = idf / self.lexicon.idf
        self._scales = self.lexicon.row_scales(self._factors)
        self._word_scales = self._scales[0] / self._scales[1]
        self.squared_norms = self.lexicon.skill_norms(
            segment.skill_starts, self._factors, self._scales
        )

    def dot(self, numbers: Array, weights: Array, words: int, cosines: Array) -> None:
        """Put the dot product of a sparse vector with every row into `cosines`, which is zero.

        The vector's first `words` features are words, and the rest are n-grams.
        """
        weights = weights * self._factors[numbers]
        self.lexicon.dot(numbers[:words], weights[:words], cosines)
        cosines *= self._word_scales
        self.lexicon.dot(numbers[words:], weights[words:], cosines)
        cosines *= self._scales[1]

    def entries(self, rows: Array) -> tuple[Array, Array, Array]:
        """The columns and weights of some rows, end to end, and the length of each row."""
        lexicon = self.lexicon
        at, counts = spans(lexicon.row_starts, rows)
        numbers = lexicon.row_features.take(at).astype(np.intp)
        weights = lexicon.row_weights.take(at) * self._factors.take(numbers)
        weights *= self._scales[lexicon.keys.take(numbers) & 1, rows.repeat(counts)]
        return self._columns.take(numbers), weights, counts


class JoinedLexicon:
    def __init__(self, segments: Sequence[Segment], skills: Array, rows: Array) -> None:
        """Number the segments' skills and rows end to end. `skills` and `rows` list those that
        remain, in the catalogue's order. The first segment is the large one."""
        first, *others = (segment.lexicon for segment in segments)
        columns, self._width = [np.arange(len(first.keys))], len(first.keys)
        for other in others:  # a feature that the first lacks gets a new column
            found = first.find(other.keys)
            is_new = first.keys[found] != other.keys
            columns.append(np.where(is_new, self._width + np.arange(len(found)), found))
            self._width += len(found)
        skills_with = np.zeros(self._width, int)
        for segment, own in zip(segments, columns, strict=True):
            skills_with[own] += segment.skills_with()
        idf = idf_of(skills_with, len(skills))
        self._segments = [
            _Reweighted(segment, idf[own], own)
            for segment, own in zip(segments, columns, strict=True)
        ]
        self._rows = rows
        breaks = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        self._runs = [slice(rows.item(at), rows.item(end - 1) + 1) for at, end in pairwise(breaks)]
        self._starts = starts_of([segment.skill_starts[-1] for segment in segments]).tolist()
        self.squared_norms = np.concatenate([one.squared_norms for one in self._segments])[skills]

    def compare(self, words: list[str]) -> Array:
        hashes, weights = request_features(words, len(self._rows))
        parts = hashes & 1
        words_first, word_count = parts.argsort(), len(parts) - int(parts.sum())
        hashes, weights = hashes[words_first], weights[words_first]
        numbers = [one.lexicon.find(hashes) for one in self._segments]
        # A segment that lacks a feature gives it the largest IDF.
        idf = np.minimum.reduce(
            [one.idf[own] for one, own in zip(self._segments, numbers, strict=True)]
        )
        weights = weigh_request(hashes, weights, idf)
        cosines = np.zeros(self._starts[-1], np.float32)
        for one, own, (start, end) in zip(
            self._segments, numbers, pairwise(self._starts), strict=True
        ):
            one.dot(own, weights, word_count, cosines[start:end])
        if len(self._runs) * _LONG_RUN > len(self._rows):
            return cosines.take(self._rows)
        return np.concatenate([cosines[run] for run in self._runs])

    def pairwise(self, rows: Array) -> Array:
        stored, places, entries = self._rows[rows], [], []
        for one, (start, end) in zip(self._segments, pairwise(self._starts), strict=True):
            if len(own := np.flatnonzero((start <= stored) & (stored < end))):
                places.append(own)
                entries.append(one.entries(stored[own] - start))
        columns, weights, counts = map(np.concatenate, zip(*entries, strict=True))
        return pairwise_cosines(np.concatenate(places), columns, weights, counts, self._width)
