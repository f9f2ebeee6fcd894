"""The lexical half of the index: a sparse TF-IDF matrix of rows (texts) by features.

It is stored both by row and by feature, so that either can be looked up quickly.
"""

import array
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from intentmesh_core.matching.learned.arrays import (
    Array,
    changes,
    joined,
    run_numbers,
    spans,
    starts_of,
)
from intentmesh_core.matching.learned.features import PART_SHARES, features, filler_weight
from intentmesh_core.text.words import terms

_SHARES = np.array(PART_SHARES)
_UNKNOWN = 2**32  # a feature that no text has
# A feature in this share of the rows, and this many, is quicker to add as a whole column.
_COMMON_SHARE, _COMMON_ROWS = 1 / 6, 2048
_BLOCK = 1024  # rows weighted at a time, which bounds the memory that it takes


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
    def build(cls, texts: list[str], skill_starts: Array) -> Self:
        row_starts, row_features, row_weights = _extract_features(texts)
        order = _argsort(row_features)
        keys, feature_starts = _distinct(row_features[order])
        row_features[order] = run_numbers(feature_starts)  # each hash becomes its place in `keys`
        row_features = _narrow(row_features, len(keys))
        feature_rows = _narrow(run_numbers(row_starts), len(texts))[order]

        # A group is one skill's rows that have one feature.
        group_starts, group_skills = _groups(
            run_numbers(skill_starts)[feature_rows], feature_starts
        )
        skills, skills_with = len(skill_starts) - 1, group_starts.searchsorted(feature_starts)
        # Count skills, not rows, so that a word which only one skill repeats keeps a high weight.
        idf = (1 + np.log((1 + skills) / (1 + np.diff(skills_with)))).astype(np.float32)
        for at in range(0, len(texts), _BLOCK):
            starts = row_starts[at : at + _BLOCK + 1]
            block = slice(starts[0], starts[-1])
            numbers, weights = row_features[block], row_weights[block]
            weights *= idf[numbers]
            _scale(weights, 2 * run_numbers(starts) + (keys[numbers] & 1), len(starts) - 1)
        feature_weights = row_weights[order]
        del order
        sums = np.add.reduceat(feature_weights, group_starts)
        squared_norms = np.zeros(skills)
        np.add.at(squared_norms, group_skills, np.square(sums, dtype=float))
        by_row = row_starts, row_features, row_weights
        return cls(keys, idf, *by_row, feature_starts, feature_rows, feature_weights, squared_norms)

    def compare(self, words: list[str]) -> Array:
        """The cosine of a request with every row. Words that no row has lower it."""
        found = features(words, filler_weight(len(self.row_starts) - 1))
        hashes = np.fromiter(found, np.int64, len(found))
        numbers = self.keys.searchsorted(hashes)
        numbers[self.keys[numbers] != hashes] = len(self.keys) - 1
        weights = np.fromiter(found.values(), float, len(found))
        weights *= self.idf[numbers]
        _scale(weights, hashes & 1, 1)
        return self._dot(numbers, weights.astype(np.float32))

    def compare_row(self, row: int) -> Array:
        own = slice(self.row_starts[row], self.row_starts[row + 1])
        return self._dot(self.row_features[own], self.row_weights[own])

    def _dot(self, numbers: Array, weights: Array) -> Array:
        """The dot product of a sparse vector with every row."""
        cosines = np.zeros(len(self.row_starts) - 1, np.float32)
        if columns := self._common_columns:
            common = np.array([number in columns for number in numbers.tolist()], bool)
            for number, weight in zip(numbers[common], weights[common], strict=True):
                cosines += weight * columns[number]
            numbers, weights = numbers[~common], weights[~common]
        first, last = self.feature_starts[numbers], self.feature_starts[1:][numbers]
        runs = list(map(slice, first.tolist(), last.tolist()))
        products = weights.repeat(last - first)
        products *= joined(self.feature_weights, runs)
        np.add.at(cosines, joined(self.feature_rows, runs), products)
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
        numbers, order = self.row_features.take(at).astype(np.intp), np.arange(len(at))
        # Give each feature that occurs a column. Every occurrence writes its position, and the one
        # whose write remains stands for the feature. This avoids the sort in `np.unique`.
        column = np.empty(len(self.keys), np.intp)
        column[numbers] = order
        distinct = numbers[column.take(numbers) == order]
        width = len(distinct)
        column[distinct] = order[:width]
        cells = (np.arange(len(rows)) * width).repeat(counts)
        cells += column.take(numbers)
        dense = np.zeros((len(rows), width), np.float32)
        dense.ravel()[cells] = self.row_weights.take(at)
        cosines: Array = dense @ dense.T
        return cosines


def _extract_features(texts: list[str]) -> tuple[Array, Array, Array]:
    """Extract the features of all texts, as the start of each row, the hashes and the weights."""
    hashes, weights, counts = array.array("I"), array.array("f"), []
    filler = filler_weight(len(texts))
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


def _groups(skills: Array, feature_starts: Array) -> tuple[Array, Array]:
    """Where the skill or the feature changes, and the skill there."""
    is_new = changes(skills)
    is_new[feature_starts[:-2]] = True
    return np.flatnonzero(is_new), skills[is_new]


def _scale(weights: Array, parts: Array, texts: int) -> None:
    """Give each text length 1. `parts` is twice the text's number, plus the feature's part."""
    lengths = np.bincount(parts, weights * weights, 2 * texts).reshape(-1, 2)
    weights *= np.sqrt(_SHARES / (lengths + 1e-12)).take(parts)
