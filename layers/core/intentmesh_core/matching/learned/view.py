"""A stored index as it applies to today's skills, which may differ from those that it was built of.

The skills that it lacks get a small index of their own, and the two are read as one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.learned.arrays import Array, spans, starts_of
from intentmesh_core.matching.learned.bm25 import Bm25
from intentmesh_core.matching.learned.embeddings import EmbeddingIndex
from intentmesh_core.matching.learned.index import Index, digests_of
from intentmesh_core.matching.learned.lexicon import Lexicon
from intentmesh_core.matching.learned.reweighting import JoinedLexicon, Segment


class IndexView(NamedTuple):
    """Its skills and rows are numbered in the catalogue's order."""

    skill_starts: Array
    lexicon: Lexicon | JoinedLexicon
    bm25: Bm25
    embeddings: EmbeddingIndex | None
    blend: float

    @classmethod
    def of(cls, skills: Sequence[SkillTexts], base: Index, added: Index | None = None) -> Self:
        """Each of `skills` must be in just one of the two indexes."""
        indexes = [base, added] if added else [base]
        stored = np.concatenate([index.digests for index in indexes])
        by_digest = stored.argsort()
        order = by_digest[stored[by_digest].searchsorted(digests_of(skills))]
        place = np.full(len(stored), len(skills))  # a removed skill's is past the end
        place[order] = np.arange(len(skills))
        places = np.split(place, [len(base.digests)])[: len(indexes)]
        bm25 = Bm25([index.postings for index in indexes], places, len(skills))
        if np.array_equal(order, np.arange(len(base.digests))):
            return cls(base.skill_starts, base.lexicon, bm25, base.embeddings, base.blend)

        starts = starts_of(np.concatenate([np.diff(index.skill_starts) for index in indexes]))
        rows, counts = spans(starts, order)
        segments = [
            Segment(index.lexicon, index.skill_starts, np.flatnonzero(own == len(skills)))
            for index, own in zip(indexes, places, strict=True)
        ]
        halves = [index.embeddings for index in indexes if index.embeddings]
        embeddings = _joined(halves, order, rows) if len(halves) == len(indexes) else None
        lexicon = JoinedLexicon(segments, order, rows)
        return cls(starts_of(counts), lexicon, bm25, embeddings, base.blend)


def _joined(halves: list[EmbeddingIndex], skills: Array, rows: Array) -> EmbeddingIndex:
    def gather(name: str, order: Array) -> Array:
        base, *added = (getattr(half, name) for half in halves)
        gathered: Array = base.take(order, axis=0, mode="clip")
        for array in added:
            is_added = order >= len(base)
            gathered[is_added] = array[order[is_added] - len(base)]
        return gathered

    by_row = {name: gather(name, rows) for name in ("digests", "quantised", "scales")}
    by_skill = {name: gather(name, skills) for name in ("sums", "squared_norms", "unsupported")}
    return replace(halves[0], **by_row, **by_skill)
