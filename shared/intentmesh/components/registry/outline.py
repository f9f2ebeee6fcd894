"""An outline says which skills a whole index has, so that a change need not load that index."""

import struct
from typing import NamedTuple, Self

from intentmesh_core.matching.corpus import DIGEST_BYTES, Corpus, SkillTexts
from intentmesh_core.matching.learned.features import filler_weight

# An index of fewer texts is built in under 30 ms. It has no deltas, and without a model it is not
# stored either, so that a mesh which matches no text never loads numpy.
SMALL_TEXTS = 1_000
# The share of an index that a delta may add or remove. Each instance indexes the added skills
# itself, and keeps the removed ones in memory.
_DELTA_SHARE = 1 / 10
_COUNTS = struct.Struct("<II")


class Outline(NamedTuple):
    texts: int
    skills: frozenset[bytes]  # their digests
    encoded: bytes = b""  # with a model, a stored `Vectors` that lists the texts without vectors

    @classmethod
    def of(cls, texts: int, digests: bytes, encoded: bytes = b"") -> Self:
        """`digests` has those of the skills, end to end."""
        starts = range(0, len(digests), DIGEST_BYTES)
        return cls(texts, frozenset(digests[at : at + DIGEST_BYTES] for at in starts), encoded)

    def dump(self) -> bytes:
        return b"".join([_COUNTS.pack(self.texts, len(self.skills)), *self.skills, self.encoded])

    @classmethod
    def load(cls, data: bytes) -> Self:
        """Raises `ValueError` if it is cut short."""
        texts, skills = _COUNTS.unpack(data[: _COUNTS.size].ljust(_COUNTS.size, b"\xff"))
        end = _COUNTS.size + skills * DIGEST_BYTES
        if len(data) < end:
            raise ValueError("The outline is cut short.")
        return cls.of(texts, data[_COUNTS.size : end], data[end:])

    def added(self, corpus: Corpus) -> list[SkillTexts] | None:
        """The skills that the index lacks, or None if a delta will not do for `corpus`."""
        added = [skill for skill in corpus.skills if skill.digest not in self.skills]
        removed = len(self.skills) - (len(corpus.skills) - len(added))
        fits = (
            sum(len(skill.texts) for skill in added) <= _DELTA_SHARE * self.texts
            and removed <= _DELTA_SHARE * len(self.skills)
            and filler_weight(corpus.texts) == filler_weight(self.texts)
        )
        return added if fits else None
