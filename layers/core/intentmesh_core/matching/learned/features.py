"""A text as weighted lexical features: word stems, pairs of them, and character n-grams.

A feature is a 32-bit hash, so an index needs no vocabulary. Its lowest bit says which of the two
parts it belongs to. Each part is scaled to its share of length 1 separately.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from zlib import crc32

from intentmesh_core.text.filler import is_filler

PART_SHARES = (0.3, 0.7)  # words and pairs; n-grams
STEM_CHARS = 5
WORD_CHARS = 32
START_BOOST = 1.7  # endings vary, so the start of a word says more


@lru_cache(maxsize=8)
def filler_weight(rows: int) -> float:
    """Filler misleads a small catalogue. A large one learns which of it tells skills apart."""
    return round(0.4 + 0.5 * rows / (rows + 200), 1)


@cache
def _places(length: int) -> list[slice]:
    """Where the n-grams of a padded word are."""
    return [slice(at, at + n) for n in (3, 4) for at in range(length - n + 1)]


@lru_cache(maxsize=4096)
def _of_word(word: str, filler: float) -> tuple[int, float, dict[int, float]]:
    weight = filler if is_filler(word) else 1.0
    padded = f" {word} "
    places = _places(len(padded))
    # Without this a long word would count for as much as several short ones.
    each = weight * len(places) ** -0.25
    found = {
        crc32(padded[place].encode()) | 1: each if place.start else each * START_BOOST
        for place in places
    }
    stem = crc32(word[:STEM_CHARS].encode()) & ~1
    found[stem] = weight
    return stem, weight, found


def features(terms: Sequence[str], filler: float) -> dict[int, float]:
    found: dict[int, float] = {}
    last_stem, last_weight = 0, 0.0
    for term in terms:
        stem, weight, own = _of_word(term[:WORD_CHARS], filler)
        found.update(own)
        if last_weight:
            found[(last_stem * 0x9E3779B1 + stem) & 0xFFFFFFFE] = (last_weight + weight) / 2
        last_stem, last_weight = stem, weight
    return found
