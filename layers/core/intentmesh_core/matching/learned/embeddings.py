"""The semantic half of the index: every row's embedding, and the model's calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.matching.learned.npz import dump_arrays, load_arrays
from intentmesh_core.text.filler import BY_LANGUAGE, looks_english

# Part of the mean vector of these unrelated texts is subtracted from every vector, until their
# usual cosine is `_USUAL_COSINE` at most. Without that, some models give any two texts 0.8.
_UNRELATED = """The kettle whistled twice|Granite is an igneous rock|Who painted that ceiling?|
    Her cousin keeps bees|Fold the paper along the line|Owls hunt after dark|It was a close vote|
    Why do violins have four strings?|Tighten the left bolt first|The tide went out early|
    Chess openings bore me|A prime has two divisors|We lost the match on penalties|
    My knee still aches|Knead until smooth|The empire split in two|Is that jacket wool?|
    Comets have long tails|They repainted the fence|I never liked poetry|Mind the step|
    Moss grows on the north side|The lecture ran late|How deep is the canyon?|lantern|
    copper wire|gentle slope|borrowed ladder|rehearse|sharpen pencils|old lighthouse|velvet"""
_USUAL_COSINE = 0.12
_PROBES_PER_LANGUAGE = 4
_MULTILINGUAL_COSINE = 0.6  # the cosine between translations above which a model is multilingual
_UNSUPPORTED_COSINE = 0.27  # the cosine with a probe above which a text is gibberish to the model
_BLOCK = 4096


def _probe_texts(words: str) -> list[str]:
    listed = words.split()
    return [" ".join(listed[at::_PROBES_PER_LANGUAGE][:7]) for at in range(_PROBES_PER_LANGUAGE)]


_BACKGROUND = [text.strip() for text in _UNRELATED.split("|")]
# Filler words of each language but English. A model that cannot read a language puts all of its
# sentences close to these; one that can does not.
_PROBES = [
    text for code, words in BY_LANGUAGE.items() if code != "en" for text in _probe_texts(words)
]
# One sentence in five languages. A model that brings them together needs no probes.
_TRANSLATIONS = [
    "The children are swimming in the lake",
    "Die Kinder schwimmen im See",
    "Los niños nadan en el lago",
    "Дети плавают в озере",
    "孩子们在湖里游泳",
]
CALIBRATION_TEXTS = _BACKGROUND + _TRANSLATIONS + _PROBES


def unit(vectors: Array) -> Array:
    """Scale each vector to length 1."""
    scaled: Array = vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-9)
    return scaled.astype(np.float32, copy=False)


def digests(texts: Sequence[str]) -> Array:
    joined = b"".join(
        blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts
    )
    return np.frombuffer(joined, np.uint64)


class Calibration(NamedTuple):
    """What is measured of a model from `CALIBRATION_TEXTS`, to put all models on one scale."""

    centre: Array  # subtracted from every vector
    probes: Array  # one for each language that the model may not support

    @classmethod
    def measure(cls, vectors: Array) -> Self:
        """Calibrate from the model's vectors for `CALIBRATION_TEXTS`."""
        cuts = np.cumsum([len(_BACKGROUND), len(_TRANSLATIONS)])
        background, translations, probes = np.split(unit(vectors), cuts)
        mean, size = background.mean(axis=0), len(background)
        usual = max(_USUAL_COSINE, (size * float(mean @ mean) - 1) / (size - 1))
        kept = max(0.0, _USUAL_COSINE * (1 - usual) / (usual * (1 - _USUAL_COSINE))) ** 0.5
        centre = (1 - kept) * mean
        english, *others = unit(translations - centre)
        if np.mean(np.array(others) @ english) > _MULTILINGUAL_COSINE:
            return cls(centre, np.zeros((1, len(centre)), np.float32))
        by_language = (probes - centre).reshape(-1, _PROBES_PER_LANGUAGE, len(centre))
        return cls(centre, unit(by_language.mean(axis=1)))

    def normalise(self, vectors: Array) -> Array:
        """Centre raw vectors, and scale them to length 1."""
        return unit(unit(vectors) - self.centre)

    def quantise(self, vectors: Array) -> Array:
        """Normalise raw vectors, and store each number in one byte."""
        normalised = self.normalise(vectors)
        peak = np.abs(normalised).max(axis=1, keepdims=True) + 1e-9
        quantised: Array = np.rint(normalised * (127 / peak)).astype(np.int8)
        return quantised


class Vectors(NamedTuple):
    """Quantised vectors, to be found by their text."""

    centre: Array
    probes: Array
    digests: Array  # of each one's text
    quantised: Array

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.centre, self.probes)

    def find(self, texts: Sequence[str]) -> Array:
        """The row of each text, or -1."""
        if not len(self.digests):
            return np.full(len(texts), -1)
        wanted, order = digests(texts), self.digests.argsort()
        found = order[self.digests[order].searchsorted(wanted) % len(order)]
        return np.where(self.digests[found] == wanted, found, -1)

    def dump(self) -> bytes:
        return dump_arrays(self._asdict())

    @classmethod
    def load(cls, data: bytes) -> Self:
        arrays = load_arrays(data)
        return cls(*(arrays[name] for name in cls._fields))


def reuse(known: Sequence[Vectors], texts: list[str]) -> tuple[Array, list[int]]:
    """Quantised vectors for `texts`, and the rows among them that still have to be encoded."""
    quantised = np.empty((len(texts), len(known[0].centre)), np.int8)
    missing = np.arange(len(texts))
    for vectors in known:
        rows = vectors.find([texts[at] for at in missing.tolist()])
        quantised[missing[rows >= 0]] = vectors.quantised[rows[rows >= 0]]
        missing = missing[rows < 0]
    return quantised, missing.tolist()


@dataclass(frozen=True)
class EmbeddingIndex:
    """The quantised embedding of every row, with sums for each skill."""

    centre: Array
    probes: Array
    digests: Array  # of each row's text, so that the next index can reuse its vector
    quantised: Array
    scales: Array  # give each quantised row length 1
    sums: Array  # of each skill's rows
    squared_norms: Array  # the squared length of each sum
    unsupported: Array  # for each skill, whether its texts seem to be gibberish to the model

    @classmethod
    def build(
        cls, calibration: Calibration, texts: list[str], quantised: Array, skill_starts: Array
    ) -> Self:
        scales = np.empty(len(texts), np.float32)
        probe_cosines = np.empty(len(texts), np.float32)
        for at in range(0, len(texts), _BLOCK):
            block = quantised[at : at + _BLOCK].astype(np.float32)
            scales[at : at + _BLOCK] = 1 / (np.linalg.norm(block, axis=1) + 1e-9)
            probe_cosines[at : at + _BLOCK] = (block @ calibration.probes.T).max(axis=1)
        probe_cosines *= scales
        sums, unsupported = [], []
        for start, end in pairwise(skill_starts):
            sums.append(scales[start:end] @ quantised[start:end])
            own = texts[start:end]
            probe_cosine = np.average(probe_cosines[start:end], weights=[len(text) for text in own])
            # English is exempt, because English text about languages is near the probes too.
            unsupported.append(
                probe_cosine > _UNSUPPORTED_COSINE and not looks_english(" ".join(own))
            )
        squared_norms = np.square(sums).sum(axis=1)
        return cls(
            *calibration,
            digests(texts),
            quantised,
            scales,
            np.array(sums),
            squared_norms,
            np.array(unsupported),
        )

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.centre, self.probes)

    @property
    def by_text(self) -> Vectors:
        return Vectors(self.centre, self.probes, self.digests, self.quantised)

    def unsupported_skills(self) -> Array:
        """For each skill, whether the model does not support its language.

        If most skills are unsupported, all are: the rest are most likely too short to tell.
        """
        unsupported: Array = self.unsupported | (self.unsupported.mean() > 0.5)
        return unsupported

    def compare(self, rows: Array, vector: Array) -> Array:
        """The cosine of a normalised vector with each of `rows`."""
        cosines: Array = self.quantised.take(rows, axis=0).astype(np.float32) @ vector
        return cosines * self.scales[rows]

    def vectors(self, rows: Array | slice) -> Array:
        vectors = self.quantised[rows].astype(np.float32)
        vectors *= self.scales[rows, None]
        return vectors
