"""Ragged arrays: runs of different lengths, stored end to end in one array.

As in a CSR sparse matrix, a second array, `starts`, gives the offset of each run.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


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


def joined(values: Array, runs: list[slice]) -> Array:
    """Concatenate a few runs into a read-only array, about twice as fast as `np.concatenate`."""
    view = values.data
    return np.frombuffer(b"".join([view[run] for run in runs]), values.dtype)


def changes(values: Array) -> Array:
    """True wherever a value differs from the one before it."""
    found = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=found[1:])
    return found
