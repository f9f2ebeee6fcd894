"""The semantic half of the index: every row's embedding, and what is known of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.text.filler import BY_LANGUAGE, looks_english

# Some models give any two texts a cosine of 0.8. Taking away part of the mean of these unrelated
# texts puts every model on one scale, where they have a cosine of `_USUAL_COSINE` at most.
_UNRELATED = """The kettle whistled twice|Granite is an igneous rock|Who painted that ceiling?|
    Her cousin keeps bees|Fold the paper along the line|Owls hunt after dark|It was a close vote|
    Why do violins have four strings?|Tighten the left bolt first|The tide went out early|
    Chess openings bore me|A prime has two divisors|We lost the match on penalties|
    My knee still aches|Knead until smooth|The empire split in two|Is that jacket wool?|
    Comets have long tails|They repainted the fence|I never liked poetry|Mind the step|
    Moss grows on the north side|The lecture ran late|How deep is the canyon?|lantern|
    copper wire|gentle slope|borrowed ladder|rehearse|sharpen pencils|old lighthouse|velvet"""
_USUAL_COSINE = 0.12
_PROBES_A_LANGUAGE = 4
_SAME_MEANING = 0.6
_STRANGE = 0.27  # the cosine with a probe above which a text is gibberish to the model
_BLOCK = 4096


def _gibberish(words: str) -> list[str]:
    listed = words.split()
    return [" ".join(listed[at::_PROBES_A_LANGUAGE][:7]) for at in range(_PROBES_A_LANGUAGE)]


_BACKGROUND = [text.strip() for text in _UNRELATED.split("|")]
# Filler words of each language but English. A model that cannot read a language puts all of its
# sentences close to these; one that can does not.
_PROBES = [
    text for code, words in BY_LANGUAGE.items() if code != "en" for text in _gibberish(words)
]
# One sentence in five languages. A model that brings them together needs no probes.
_TRANSLATIONS = [
    "The children are swimming in the lake",
    "Die Kinder schwimmen im See",
    "Los niños nadan en el lago",
    "Дети плавают в озере",
    "孩子们在湖里游泳",
]
SURVEY = _BACKGROUND + _TRANSLATIONS + _PROBES


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / (np.sqrt(np.vecdot(vectors, vectors))[..., None] + 1e-9)
    return scaled.astype(np.float32, copy=False)


def digests(texts: Sequence[str]) -> Array:
    joined = b"".join(
        blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts
    )
    return np.frombuffer(joined, np.uint64)


class Space(NamedTuple):
    """What one model makes of `SURVEY`."""

    centre: Array
    probes: Array

    @classmethod
    def survey(cls, vectors: Array) -> Self:
        cuts = np.cumsum([len(_BACKGROUND), len(_TRANSLATIONS)])
        background, translations, probes = np.split(unit(vectors), cuts)
        mean, size = background.mean(axis=0), len(background)
        usual = max(_USUAL_COSINE, (size * float(mean @ mean) - 1) / (size - 1))
        kept = max(0.0, _USUAL_COSINE * (1 - usual) / (usual * (1 - _USUAL_COSINE))) ** 0.5
        centre = (1 - kept) * mean
        english, *others = unit(translations - centre)
        if np.mean(np.array(others) @ english) > _SAME_MEANING:
            return cls(centre, np.zeros((1, len(centre)), np.float32))
        by_language = (probes - centre).reshape(-1, _PROBES_A_LANGUAGE, len(centre))
        return cls(centre, unit(by_language.mean(axis=1)))

    def place(self, vectors: Array) -> Array:
        return unit(unit(vectors) - self.centre)

    def pack(self, vectors: Array) -> Array:
        """Placed, at one byte a number."""
        placed = self.place(vectors)
        peak = np.abs(placed).max(axis=1, keepdims=True) + 1e-9
        packed: Array = np.rint(placed * (127 / peak)).astype(np.int8)
        return packed


@dataclass(frozen=True)
class Meaning:
    centre: Array
    probes: Array
    digests: Array  # of each row's text, so that the next index can reuse its vector
    packed: Array
    scales: Array  # give each packed row length 1
    sums: Array  # of each skill's rows
    mass: Array  # the squared length of each sum
    unread: Array  # for each skill, whether its language is gibberish to the model

    @classmethod
    def build(cls, space: Space, texts: list[str], packed: Array, skill_starts: Array) -> Self:
        scales = np.empty(len(texts), np.float32)
        strange = np.empty(len(texts), np.float32)
        for at in range(0, len(texts), _BLOCK):
            block = packed[at : at + _BLOCK].astype(np.float32)
            scales[at : at + _BLOCK] = 1 / (np.linalg.norm(block, axis=1) + 1e-9)
            strange[at : at + _BLOCK] = (block @ space.probes.T).max(axis=1)
        strange *= scales
        sums, unread = [], []
        for start, end in pairwise(skill_starts):
            sums.append(scales[start:end] @ packed[start:end])
            own = texts[start:end]
            strangeness = np.average(strange[start:end], weights=[len(text) for text in own])
            # English about languages comes close to the probes too.
            unread.append(strangeness > _STRANGE and not looks_english(" ".join(own)))
        if 2 * sum(unread) > len(unread):  # the others are most likely too short to tell
            unread = [True] * len(unread)
        mass = np.square(sums).sum(axis=1)
        return cls(*space, digests(texts), packed, scales, np.array(sums), mass, np.array(unread))

    @property
    def space(self) -> Space:
        return Space(self.centre, self.probes)

    def reuse(self, texts: list[str]) -> tuple[Array, list[int]]:
        """Packed vectors for `texts`, and the rows among them that still have to be encoded."""
        wanted, order = digests(texts), self.digests.argsort()
        found = order[self.digests[order].searchsorted(wanted) % len(order)]
        return self.packed[found], np.flatnonzero(self.digests[found] != wanted).tolist()

    def compare(self, rows: Array, vector: Array) -> Array:
        """The cosine of a placed vector with each of `rows`."""
        cosines: Array = self.packed.take(rows, axis=0).astype(np.float32) @ vector
        return cosines * self.scales[rows]

    def vectors(self, rows: Array | slice) -> Array:
        vectors = self.packed[rows].astype(np.float32)
        vectors *= self.scales[rows, None]
        return vectors
