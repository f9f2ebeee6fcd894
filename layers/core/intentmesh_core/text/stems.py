"""Stemming: which words are forms of one word, without knowing their language.

`stem` cuts a word to a key that can be hashed and indexed. It is quick and loose, so it suits
ranking. `english_stem` also joins the forms of short English words, such as "list" and "lists".
`same_word` compares two words letter by letter, for checks that must be strict.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from intentmesh_core.text.words import is_unspaced

# Stored indexes hold hashes of stems, so a change here needs a new `INDEX_FORMAT`.
_STEM_CHARS = 5
_MIN_PREFIX = 3  # words that share fewer first letters are different words
_LONG_MATCH = 6  # this many shared letters, at either end, are unlikely to be chance
_SUFFIXES = ("s", "es", "ed", "ing", "ment", "ments")
_ENGLISH_ENDING = re.compile(r"(?<=...)(?:ings?|ed|es|e|(?<!s)s)$")
_ENGLISH_STEM_CHARS = 7


def stem(word: str) -> str:
    """The start of a word, which most of its inflected forms share."""
    return word[:_STEM_CHARS]


@lru_cache(maxsize=4096)
def english_stem(word: str) -> str:
    """A word without its English ending. A long word of any language is cut short as well."""
    singular = word.removesuffix("ies") + "y" if word.endswith("ies") else word
    return _ENGLISH_ENDING.sub("", singular)[:_ENGLISH_STEM_CHARS]


def same_word(one: str, other: str) -> bool:
    """Whether two words are forms of one word, as "test" and "tests" are and "latest" is not."""
    short, long = sorted((one, other), key=len)
    # A compound that ends in the shorter word counts, as German "Wettervorhersage" does.
    if short == long or (len(short) >= _LONG_MATCH and long.endswith(short)):
        return True
    prefix = 0
    while prefix < len(short) and short[prefix] == long[prefix]:
        prefix += 1
    if prefix < _MIN_PREFIX or short.isdigit() or is_unspaced(short):
        return False
    if prefix == len(short) and long[prefix:] in _SUFFIXES:
        return True
    # Otherwise the longer the shared prefix is, the more the endings may differ.
    if prefix == _MIN_PREFIX:
        return len(long) == 4 and not long.isascii()
    if prefix >= _LONG_MATCH:
        return len(short) - prefix <= 4
    return len(short) - prefix <= 2 and prefix >= 0.55 * len(long)


class WordForms:
    """A set of words that also contains every form of them, as `same_word` decides."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = set(words)
        self._by_affix: dict[str, list[str]] = defaultdict(list)
        for word in self._words:
            for affix in set(_affixes(word)):
                self._by_affix[affix].append(word)

    def __contains__(self, word: str) -> bool:
        if word in self._words:
            return True
        for affix in _affixes(word):
            for known in self._by_affix.get(affix, ()):
                if same_word(word, known):
                    return True
        return False


def _affixes(word: str) -> tuple[str, str]:
    """A word's prefix and suffix. Two forms of one word share at least one of them."""
    return word[:_MIN_PREFIX], word[-_LONG_MATCH:]
