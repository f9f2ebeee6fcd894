"""A text as weighted lexical features: word stems, pairs of them, and character n-grams.

A feature is a 32-bit hash, so an index needs no vocabulary. Its lowest bit says which of the two
parts it belongs to. Each part is scaled to its share of length 1 separately.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from zlib import crc32

from intentmesh_core.text.filler import is_filler
from intentmesh_core.text.stems import stem

PART_SHARES = (0.3, 0.7)  # words and pairs; n-grams
WORD_CHARS = 32
START_BOOST = 1.7  # extra weight for a word's first n-grams, because endings vary


def filler_weight(rows: int) -> float:
    """The weight of filler words, which grows with the number of texts in the catalogue.

    Filler misleads a small catalogue, while a large one learns which of it tells skills apart.
    """
    return round(0.4 + 0.5 * rows / (rows + 200), 1)


@cache
def _ngram_slices(length: int) -> list[slice]:
    """Where the n-grams of a padded word are."""
    return [slice(at, at + n) for n in (3, 4) for at in range(length - n + 1)]


@lru_cache(maxsize=4096)
def _word_features(word: str, filler: float) -> tuple[int, float, dict[int, float]]:
    """The hash of a word's stem, the word's weight, and all its features."""
    weight = filler if is_filler(word) else 1.0
    padded = f" {word} "
    ngrams = _ngram_slices(len(padded))
    # Weigh each n-gram less in a long word, which would otherwise count as several short ones.
    each = weight * len(ngrams) ** -0.25
    found = {
        crc32(padded[ngram].encode()) | 1: each if ngram.start else each * START_BOOST
        for ngram in ngrams
    }
    stem_hash = crc32(stem(word).encode()) & ~1
    found[stem_hash] = weight
    return stem_hash, weight, found


def features(terms: Sequence[str], filler: float) -> dict[int, float]:
    """Map the hash of each feature of `terms` to its weight. `filler` weighs filler words."""
    found: dict[int, float] = {}
    last_hash, last_weight = 0, 0.0
    for term in terms:
        stem_hash, weight, own = _word_features(term[:WORD_CHARS], filler)
        found.update(own)
        if last_weight:
            found[(last_hash * 0x9E3779B1 + stem_hash) & 0xFFFFFFFE] = (last_weight + weight) / 2
        last_hash, last_weight = stem_hash, weight
    return found
