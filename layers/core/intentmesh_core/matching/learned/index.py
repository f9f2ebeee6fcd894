"""The compiled index of a catalogue's texts. Its size is linear in theirs."""

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.learned.arrays import Array, starts_of
from intentmesh_core.matching.learned.bm25 import Postings
from intentmesh_core.matching.learned.embeddings import Calibration, EmbeddingIndex
from intentmesh_core.matching.learned.lexicon import Lexicon
from intentmesh_core.matching.learned.npz import dump_arrays, load_arrays

# The embedding's share of the kernel: where the model reads the language, where it does not, and
# where the catalogue's own examples show that it only adds noise.
BLENDS = (0.7, 0.2, 0.0)
_TRIALS = 192  # the most examples that are tried to choose a blend, which bounds the time it takes
_DEVIATIONS = 1.5  # a blend is dropped only if it loses by this much, so that chance seldom does it
_BLOCK = 8192
_PREFIXES = {Lexicon: "lexicon", EmbeddingIndex: "meaning", Postings: "bm25"}
# The fields whose arrays have another name in a stored index.
_STORED_AS = {
    "idf": "rarity",
    "squared_norms": "mass",
    "quantised": "packed",
    "unsupported": "unread",
}


class Rows(NamedTuple):
    """Every text that the learned matcher knows, grouped by skill. One text is one row."""

    texts: list[str]
    skill_starts: Array
    examples: Array  # the rows that are requests

    @classmethod
    def of(cls, skills: Sequence[SkillTexts]) -> Self:
        starts = starts_of([len(skill.texts) for skill in skills])
        is_example = [at < skill.examples for skill in skills for at in range(len(skill.texts))]
        return cls(
            [text for skill in skills for text in skill.texts], starts, np.flatnonzero(is_example)
        )


class Index(NamedTuple):
    skill_starts: Array
    lexicon: Lexicon
    embeddings: EmbeddingIndex | None
    blend: float  # the embeddings' largest share that does no harm on this catalogue's examples
    # These two are empty in an index of an earlier release, until `with_skills` fills them.
    digests: Array  # of its skills
    postings: Postings

    @classmethod
    def build(
        cls,
        skills: Sequence[SkillTexts],
        embedded: tuple[Calibration, Array] | None = None,
        base: "Index | None" = None,
    ) -> Self:
        """Index a whole catalogue, or the skills that are added to `base`."""
        rows, embeddings, blend = Rows.of(skills), None, 0.0
        lexicon = Lexicon.build(rows.texts, rows.skill_starts, base.rows if base else 0)
        if embedded:
            calibration, quantised = embedded
            embeddings = EmbeddingIndex.build(calibration, rows.texts, quantised, rows.skill_starts)
            blend = base.blend if base else _choose_blend(rows, lexicon, embeddings)
        named = digests_of(skills), Postings.build(skills)
        return cls(rows.skill_starts, lexicon, embeddings, blend, *named)

    @property
    def rows(self) -> int:
        return int(self.skill_starts[-1])

    def with_skills(self, skills: Sequence[SkillTexts]) -> Self:
        """Complete an earlier release's index, given the skills whose texts it has."""
        return self._replace(digests=digests_of(skills), postings=Postings.build(skills))

    def dump(self) -> bytes:
        arrays = {"skill_starts": self.skill_starts, "blend": np.array(self.blend)}
        arrays["digests"] = self.digests
        for part in (self.lexicon, self.embeddings, self.postings):
            if part:
                names = _stored_names(type(part))
                arrays |= {stored: getattr(part, field) for field, stored in names.items()}
        return dump_arrays(arrays)

    @classmethod
    def load(cls, data: bytes) -> Self:
        arrays, nothing = load_arrays(data), np.empty(0, np.uint64)
        lexicon = Lexicon(*(arrays[name] for name in _stored_names(Lexicon).values()))
        embeddings = None
        names = _stored_names(EmbeddingIndex)
        if names["quantised"] in arrays:
            embeddings = EmbeddingIndex(*(arrays[name] for name in names.values()))
        postings = Postings(*(arrays.get(one, nothing) for one in _stored_names(Postings).values()))
        named = arrays.get("digests", nothing), postings
        return cls(arrays["skill_starts"], lexicon, embeddings, float(arrays["blend"]), *named)


def digests_of(skills: Sequence[SkillTexts]) -> Array:
    return np.frombuffer(b"".join([skill.digest for skill in skills]), np.uint64)


def _stored_names(part: type[Lexicon | EmbeddingIndex | Postings]) -> dict[str, str]:
    """Map each field of `part` to the name of its array in a stored index."""
    return {f.name: f"{_PREFIXES[part]}.{_STORED_AS.get(f.name, f.name)}" for f in fields(part)}


def _choose_blend(rows: Rows, lexicon: Lexicon, embeddings: EmbeddingIndex) -> float:
    """The largest blend that does not do clearly worse than none on the catalogue's examples.

    An example counts as right when the nearest other row belongs to its own skill.
    """
    starts = rows.skill_starts
    trials = rows.examples[:: len(rows.examples) // _TRIALS + 1]
    trial_vectors = embeddings.vectors(trials)
    blocks = range(0, len(rows.texts), _BLOCK)
    embedding_cosines = np.hstack(
        [trial_vectors @ embeddings.vectors(slice(at, at + _BLOCK)).T for at in blocks]
    )
    blends = np.array(BLENDS)[:, None]
    right = np.zeros((len(trials), len(BLENDS)), int)
    for at, row in enumerate(trials):
        cosines = (1 - blends) * lexicon.compare_row(row) + blends * embedding_cosines[at]
        cosines[:, row] = -1
        skills = starts.searchsorted([row, *cosines.argmax(axis=1)], "right")
        right[at] = skills[1:] == skills[0]
    # A sign test, so that a few examples cannot overturn the model by chance.
    gains = right - right[:, -1:]
    harmless = gains.sum(axis=0) >= -_DEVIATIONS * np.sqrt(np.abs(gains).sum(axis=0))
    return BLENDS[int(harmless.argmax())]
