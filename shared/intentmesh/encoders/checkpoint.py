"""The vectors that a hosted model has already returned for a catalogue that is not yet encoded.

A quota or a function's time limit can stop the encoding part of the way. The next round goes on
from here, so that it finishes in the end and no text is paid for twice.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from intentmesh.ports.storage import Blobs, StoreUnavailable
from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.matching.learned.embeddings import digests
from intentmesh_core.model.limits import DAY_S

_DIGEST_BYTES = 8


class Checkpoint:
    """Stored as the vectors' length in four bytes, then each text's digest and vector."""

    def __init__(self, blobs: Blobs, model_tag: str) -> None:
        self._blobs, self._name = blobs, f"results/vectors-{model_tag}"
        self._vectors: dict[bytes, bytes] = {}  # one byte for each number, as in the index
        self._has_changed = False

    async def load(self) -> Self:
        with suppress(StoreUnavailable):
            data = await self._blobs.get(self._name) or b""
            size = _DIGEST_BYTES + int.from_bytes(data[:4])
            rows = (data[at : at + size] for at in range(4, len(data), size))
            self._vectors = {row[:_DIGEST_BYTES]: row[_DIGEST_BYTES:] for row in rows}
        return self

    async def save(self, now: float) -> None:
        if self._has_changed:
            head = self._width.to_bytes(4)
            data = b"".join([head, *(key + row for key, row in self._vectors.items())])
            with suppress(StoreUnavailable):
                await self._blobs.put(self._name, data, expires_at=now + DAY_S)

    @property
    def _width(self) -> int:
        return next(map(len, self._vectors.values()), 0)

    def fill(self, vectors: Array, texts: Sequence[str]) -> list[int]:
        """Copy the known texts' vectors into their rows. Returns the rows that are still empty."""
        missing = []
        for row, digest in enumerate(digests(texts)):
            known = self._vectors.get(digest.tobytes(), b"")
            if len(known) == vectors.shape[1]:
                vectors[row] = np.frombuffer(known, np.int8)
            else:
                missing.append(row)
        return missing

    def add(self, texts: Sequence[str], vectors: Array) -> None:
        """Keep each vector's direction, which is all that the index uses."""
        if self._width != vectors.shape[1]:
            self._vectors.clear()
        peaks = np.abs(vectors).max(axis=1, keepdims=True) + 1e-9
        rows = np.rint(vectors * (127 / peaks)).astype(np.int8)
        for digest, row in zip(digests(texts), rows, strict=True):
            self._vectors[digest.tobytes()] = row.tobytes()
        self._has_changed = True
