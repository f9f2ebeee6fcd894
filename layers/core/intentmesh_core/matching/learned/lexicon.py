"""The lexical half of the index: a sparse TF-IDF matrix of rows (texts) by features.

It is stored both by row and by feature, so that either can be looked up quickly.
"""

import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from intentmesh_core.matching.learned.arrays import (
    Array,
    changes,
    gathered,
    run_numbers,
    spans,
    starts_of,
)
from intentmesh_core.matching.learned.features import PART_SHARES, features, filler_weight
from intentmesh_core.text.words import terms

_SHARES = np.array(PART_SHARES)[:, None]
_UNKNOWN = 2**32  # a feature that no text has
# A feature in this share of the rows, and this many, is quicker to add as a whole column.
_COMMON_SHARE, _COMMON_ROWS = 1 / 6, 2048
_BLOCK = 65_536  # weights that are worked on at a time, so that they stay in the CPU's cache


@dataclass(frozen=True)
class Lexicon:
    keys: Array  # every feature, sorted, then `_UNKNOWN`
    idf: Array  # the inverse document frequency of each feature
    # By row.
    row_starts: Array
    row_features: Array
    row_weights: Array
    # By feature.
    feature_starts: Array
    feature_rows: Array
    feature_weights: Array
    # For each skill, the squared length of the sum of its rows.
    squared_norms: Array

    @classmethod
    def build(cls, texts: list[str], skill_starts: Array, among: int = 0) -> Self:
        """`among` is the number of texts in the catalogue, if these are only some of them."""
        row_starts, row_features, row_weights = _extract_features(texts, among or len(texts))
        order = _argsort(row_features)
        keys, feature_starts = _distinct(row_features[order])
        row_features[order] = run_numbers(feature_starts)  # each hash becomes its place in `keys`
        row_features = _narrow(row_features, len(keys))
        feature_rows = _narrow(run_numbers(row_starts), len(texts))[order]

        # Count skills, not rows, so that a word which only one skill repeats keeps a high weight.
        groups = _group_starts(run_numbers(skill_starts)[feature_rows], feature_starts)
        idf = idf_of(np.diff(groups.searchsorted(feature_starts)), len(skill_starts) - 1)
        del groups
        by_row, unset = (row_starts, row_features, row_weights), np.empty(0)
        lexicon = cls(keys, idf, *by_row, feature_starts, feature_rows, unset, unset)
        scales = lexicon.row_scales(idf)
        for rows, block, starts in _blocks(row_starts):
            numbers = row_features[block].astype(np.intp)
            own_scales = scales[:, rows][keys.take(numbers) & 1, run_numbers(starts)]
            row_weights[block] *= idf.take(numbers) * own_scales
        lexicon = replace(lexicon, feature_weights=row_weights[order])
        norms = lexicon.skill_norms(skill_starts, np.ones_like(idf), np.ones_like(scales))
        return replace(lexicon, squared_norms=norms)

    def skills_with(self) -> Array:
        """For each feature, how many skills have it. This undoes `idf_of`."""
        counts: Array = (1 + len(self.squared_norms)) / np.exp(self.idf - 1, dtype=float) - 1
        return counts.round().astype(int)

    def row_scales(self, factors: Array) -> Array:
        """What gives each row length 1 once each feature is multiplied by its factor.

        The result has a line for each of the two parts, and a column for each row.
        """
        # One sum of complex numbers gives the squared lengths of both parts.
        squares = np.square(factors) * np.where(self.keys & 1, np.complex64(1j), np.complex64(1))
        lengths = np.zeros(len(self.row_starts) - 1, np.complex64)
        for rows, block, starts in _blocks(self.row_starts):
            terms = squares.take(self.row_features[block])
            terms *= np.square(self.row_weights[block])
            filled = np.flatnonzero(np.diff(starts))
            lengths[rows][filled] = np.add.reduceat(terms, starts[filled])
        return _scales(np.array([lengths.real, lengths.imag]))

    def skill_norms(self, skill_starts: Array, factors: Array, scales: Array) -> Array:
        """Each skill's `squared_norms`, with the features' factors and the rows' scales applied."""
        skill_of, norms = run_numbers(skill_starts), np.zeros(len(skill_starts) - 1)
        parts = (self.keys & 1) * len(skill_of)
        for numbers, block, starts in _blocks(self.feature_starts):
            rows, counts = self.feature_rows[block].astype(np.intp), np.diff(starts)
            skills = skill_of.take(rows)
            rows += parts[numbers].repeat(counts)
            weights = scales.take(rows)
            weights *= factors[numbers].repeat(counts)
            weights *= self.feature_weights[block]
            groups = _group_starts(skills, starts)
            sums = np.diff(weights.cumsum(dtype=float).take(groups[1:] - 1), prepend=0)
            np.add.at(norms, skills.take(groups[:-1]), sums * sums)
        return norms

    def find(self, hashes: Array) -> Array:
        """The number of each feature. One that no row has gets that of `_UNKNOWN`."""
        numbers: Array = self.keys.searchsorted(hashes)
        numbers[self.keys[numbers] != hashes] = len(self.keys) - 1
        return numbers

    def compare(self, words: list[str]) -> Array:
        """The cosine of a request with every row. Words that no row has lower it."""
        hashes, weights = request_features(words, len(self.row_starts) - 1)
        numbers = self.find(hashes)
        return self.dot(numbers, weigh_request(hashes, weights, self.idf[numbers]))

    def compare_row(self, row: int) -> Array:
        own = slice(self.row_starts[row], self.row_starts[row + 1])
        return self.dot(self.row_features[own], self.row_weights[own])

    def dot(self, numbers: Array, weights: Array, onto: Array | None = None) -> Array:
        """The dot product of a sparse vector with every row. It can be added `onto` an array."""
        cosines = np.zeros(len(self.row_starts) - 1, np.float32) if onto is None else onto
        if columns := self._common_columns:
            common = np.array([number in columns for number in numbers.tolist()], bool)
            term = np.empty_like(cosines)
            for number, weight in zip(numbers[common].tolist(), weights[common], strict=True):
                cosines += np.multiply(columns[number], weight, out=term)
            numbers, weights = numbers[~common], weights[~common]
        counts, rows, stored = gathered(
            self.feature_starts, numbers, self.feature_rows, self.feature_weights
        )
        products = weights.repeat(counts)
        products *= stored
        np.add.at(cosines, rows, products)
        return cosines

    @cached_property
    def _common_columns(self) -> dict[int, Array]:
        """Dense columns for the features that many rows have."""
        rows, columns = len(self.row_starts) - 1, {}
        common = np.diff(self.feature_starts) > max(_COMMON_SHARE * rows, _COMMON_ROWS)
        for number in np.flatnonzero(common).tolist():
            own = slice(*self.feature_starts[number : number + 2])
            columns[number] = np.zeros(rows, np.float32)
            columns[number][self.feature_rows[own]] = self.feature_weights[own]
        return columns

    def pairwise(self, rows: Array) -> Array:
        """The cosines between a few rows."""
        at, counts = spans(self.row_starts, rows)
        numbers, weights = self.row_features.take(at).astype(np.intp), self.row_weights.take(at)
        return pairwise_cosines(np.arange(len(rows)), numbers, weights, counts, len(self.keys))


def idf_of(skills_with: Array, skills: int) -> Array:
    idf: Array = (1 + np.log((1 + skills) / (1 + skills_with))).astype(np.float32)
    return idf


def request_features(words: list[str], rows: int) -> tuple[Array, Array]:
    """The hashes and weights of a request's features, for a catalogue of `rows` texts."""
    found = features(words, filler_weight(rows))
    return np.fromiter(found, np.int64, len(found)), np.fromiter(found.values(), float, len(found))


def weigh_request(hashes: Array, weights: Array, idf: Array) -> Array:
    """Apply the IDF to a request's weights, and give it length 1."""
    weights, parts = weights * idf, hashes & 1
    scales = _scales(np.bincount(parts, weights * weights, 2)[:, None])
    return weights.astype(np.float32) * scales.take(parts)


def pairwise_cosines(
    places: Array, numbers: Array, weights: Array, counts: Array, features: int
) -> Array:
    """The cosines between sparse rows, given end to end with each one's place in the result."""
    # Give each feature that occurs a column. Every occurrence writes its position, and the one
    # whose write remains stands for the feature. This avoids the sort in `np.unique`.
    column, order = np.empty(features, np.intp), np.arange(len(numbers))
    column[numbers] = order
    distinct = numbers[column.take(numbers) == order]
    width = len(distinct)
    column[distinct] = order[:width]
    cells = (places * width).repeat(counts)
    cells += column.take(numbers)
    dense = np.zeros((len(places), width), np.float32)
    dense.ravel()[cells] = weights
    cosines: Array = dense @ dense.T
    return cosines


def _extract_features(texts: list[str], among: int) -> tuple[Array, Array, Array]:
    """Extract the features of all texts, as the start of each row, the hashes and the weights."""
    hashes, weights, counts = array.array("I"), array.array("f"), []
    filler = filler_weight(among)
    for text in texts:
        found = features(terms(text), filler)
        hashes.fromlist(list(found))
        weights.fromlist(list(found.values()))
        counts.append(len(found))
    return starts_of(counts), np.frombuffer(hashes, np.uint32), np.frombuffer(weights, np.float32)


def _argsort(hashes: Array) -> Array:
    """A stable argsort, several times as fast by sorting each hash joined with its position."""
    both = hashes.astype(np.uint64)
    both <<= 32
    both |= np.arange(len(hashes), dtype=np.uint32)
    both.sort()
    return both.astype(np.uint32)


def _distinct(hashes: Array) -> tuple[Array, Array]:
    """Compute `keys` and `feature_starts` from sorted hashes."""
    starts = np.flatnonzero(changes(hashes))
    keys = np.concatenate([hashes[starts], [_UNKNOWN]], dtype=np.int64)
    return keys, np.concatenate([starts, [len(hashes)] * 2])


def _narrow(numbers: Array, most: int) -> Array:
    """Convert to the smallest integer type that can store `most`."""
    return numbers.astype(np.min_scalar_type(most), copy=False)


def _blocks(starts: Array) -> Iterator[tuple[slice, slice, Array]]:
    """Cut a ragged array between runs. Yields a block's runs, its positions and its own starts."""
    cuts = starts.searchsorted(np.arange(0, starts[-1], _BLOCK)).tolist()
    for first, last in pairwise([*cuts, len(starts) - 1]):
        if starts[first] < starts[last]:
            own = starts[first : last + 1]
            yield slice(first, last), slice(own[0], own[-1]), own - own[0]


def _group_starts(skills: Array, feature_starts: Array) -> Array:
    """The starts of the groups. A group is one skill's rows that have one feature."""
    is_new = np.append(changes(skills), True)
    is_new[feature_starts] = True
    return np.flatnonzero(is_new)


def _scales(squared_lengths: Array) -> Array:
    """What gives each part its share of length 1. The parts are the two lines of the array."""
    scales: Array = np.sqrt(_SHARES / (squared_lengths + 1e-12)).astype(np.float32)
    return scales
