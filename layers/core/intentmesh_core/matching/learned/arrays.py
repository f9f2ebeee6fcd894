"""Ragged arrays: runs of different lengths, stored end to end in one array.

As in a CSR sparse matrix, a second array, `starts`, gives the offset of each run.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

_SHORT_RUN = 150  # shorter runs are quicker to copy by element than one by one


def starts_of(counts: ArrayLike) -> Array:
    """Where each run starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def run_numbers(starts: Array) -> Array:
    """For each position, the number of its run."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(np.diff(starts))


def spans(starts: Array, runs: Array) -> tuple[Array, Array]:
    """The positions of all elements of `runs`, and the length of each run."""
    first, last = starts[runs], starts[1:][runs]
    counts = last - first
    positions = (last - counts.cumsum()).repeat(counts)
    positions += np.arange(len(positions))
    return positions, counts


def gathered(starts: Array, runs: Array, *arrays: Array) -> list[Array]:
    """The length of each of a few `runs`, and then their elements in each of `arrays`."""
    first, last = starts[runs], starts[1:][runs]
    counts = last - first
    if counts.sum() < _SHORT_RUN * len(runs):
        positions, _ = spans(starts, runs)
        return [counts, *(values.take(positions) for values in arrays)]
    # Joining bytes is about twice as fast as `np.concatenate`.
    slices = list(map(slice, first.tolist(), last.tolist()))
    joined = (b"".join(map(values.data.__getitem__, slices)) for values in arrays)
    return [counts, *map(np.frombuffer, joined, (values.dtype for values in arrays))]


def changes(values: Array) -> Array:
    """True wherever a value differs from the one before it."""
    found = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=found[1:])
    return found
