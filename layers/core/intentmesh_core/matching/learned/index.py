"""The compiled index of a catalogue's texts. Its size is linear in theirs."""

import io
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from intentmesh_core.matching.corpus import Entry
from intentmesh_core.matching.learned.arrays import Array, starts_of
from intentmesh_core.matching.learned.embeddings import Meaning, Space
from intentmesh_core.matching.learned.lexicon import Lexicon

# The embedding's share of the kernel: where the model reads the language, where it does not, and
# where the catalogue's own examples show that it only adds noise.
BLENDS = (0.7, 0.2, 0.0)
_TRIALS = 192
_DEVIATIONS = 1.5
_BLOCK = 8192
DAMAGED = (BadZipFile, EOFError, KeyError, ValueError)


class Rows(NamedTuple):
    """Every text that the learned matcher knows, skill after skill."""

    texts: list[str]
    skill_starts: Array
    examples: Array  # the rows that are requests

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        starts = starts_of([len(entry.texts) for entry in entries])
        is_example = [at < entry.examples for entry in entries for at in range(len(entry.texts))]
        return cls(
            [text for entry in entries for text in entry.texts], starts, np.flatnonzero(is_example)
        )


class Index(NamedTuple):
    skill_starts: Array
    lexicon: Lexicon
    meaning: Meaning | None
    blend: float  # the most that this catalogue's examples allow

    @classmethod
    def build(cls, rows: Rows, embedded: tuple[Space, Array] | None = None) -> Self:
        lexicon = Lexicon.build(rows.texts, rows.skill_starts)
        if not embedded:
            return cls(rows.skill_starts, lexicon, None, 0.0)
        space, packed = embedded
        meaning = Meaning.build(space, rows.texts, packed, rows.skill_starts)
        return cls(rows.skill_starts, lexicon, meaning, _choose_blend(rows, lexicon, meaning))

    def dump(self) -> bytes:
        arrays = {"skill_starts": self.skill_starts, "blend": np.array(self.blend)}
        for name, part in {"lexicon": self.lexicon, "meaning": self.meaning}.items():
            if part:
                arrays |= {f"{name}.{one.name}": getattr(part, one.name) for one in fields(part)}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def load(cls, data: bytes) -> Self:
        """Raises one of `DAMAGED` for anything that `dump` did not write."""
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            lexicon = Lexicon(*(arrays[f"lexicon.{one.name}"] for one in fields(Lexicon)))
            meaning = None
            if "meaning.packed" in arrays:
                meaning = Meaning(*(arrays[f"meaning.{one.name}"] for one in fields(Meaning)))
            return cls(arrays["skill_starts"], lexicon, meaning, float(arrays["blend"]))


def _choose_blend(rows: Rows, lexicon: Lexicon, meaning: Meaning) -> float:
    """The largest blend that does not do clearly worse than none on the catalogue's examples.

    An example counts as right when the nearest other row belongs to its own skill.
    """
    starts = rows.skill_starts
    trials = rows.examples[:: len(rows.examples) // _TRIALS + 1]
    asked = meaning.vectors(trials)
    blocks = range(0, len(rows.texts), _BLOCK)
    alike = np.hstack([asked @ meaning.vectors(slice(at, at + _BLOCK)).T for at in blocks])
    blends = np.array(BLENDS)[:, None]
    right = np.zeros((len(trials), len(BLENDS)), int)
    for at, row in enumerate(trials):
        cosines = (1 - blends) * lexicon.compare_row(row) + blends * alike[at]
        cosines[:, row] = -1
        owners = starts.searchsorted([row, *cosines.argmax(axis=1)], "right")
        right[at] = owners[1:] == owners[0]
    # A sign test, so that a few examples cannot overturn the model by chance.
    gains = right - right[:, -1:]
    harmless = gains.sum(axis=0) >= -_DEVIATIONS * np.sqrt(np.abs(gains).sum(axis=0))
    return BLENDS[int(harmless.argmax())]
