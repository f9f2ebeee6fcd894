"""Text as whole tokens, in any script."""

import itertools
import re
import unicodedata

from intentmesh_core.model import limits

_FOLDED_CHARS = 2 * limits.TEXT_CHARS  # folding turns some single characters into eighteen

# Scripts that put no space between words, or join endings on as Korean does. Each character is a
# token there, so a phrase matches wherever its characters stand in a row. Katakana is left out:
# a run of it is one word.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u3005\u3040-\u309f\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"  # kana, Han, Hangul
)
_KATAKANA = "\u30a1-\u30fa\u30fc-\u30ff"
_VOWELS_BEFORE = "\u0e40-\u0e44\u0ec0-\u0ec4"  # Thai and Lao write these ahead of the consonant
_VOWELS_AFTER = "\u0e30\u0e32\u0eb0\u0eb2"
_SYMBOLS = "\u2600-\u27bf\U0001f300-\U0001faff"

# After `_Separators`, whatever is neither a letter, a digit, a symbol nor one of " .+#" is a mark.
_MARK = rf"[^\w .+#{_SYMBOLS}]"
_TOKEN = re.compile(
    rf"(?:(?<![^ ])\.(?=[a-z]))?[^ .+#{_UNSPACED}{_KATAKANA}{_SYMBOLS}]+"
    r"(?:(?<=[a-z])(?:\+\+|#)(?![a-z]))?"
    rf"|[{_VOWELS_BEFORE}]?[{_UNSPACED}](?:{_MARK}|[{_VOWELS_AFTER}])*"
    rf"|[{_KATAKANA}]+|[{_SYMBOLS}]"
)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_IS_HAN = re.compile("[\u3400-\u9fff\U00020000-\U0003ffff]")
_ACCENT = re.compile("[\u0300-\u036f\u064b-\u0655]")
_IS_SYMBOL = re.compile(f"[.+#{_SYMBOLS}]")
# A run of combining marks is cut to 30, Unicode's own limit, because normalising sorts each run in
# quadratic time.
_MAYBE_MARK = r"(?:[^\w\s\x00-\x7f]|[\uff9e\uff9f])"
_LONG_MARK_RUN = re.compile(f"({_MAYBE_MARK}{{30}}){_MAYBE_MARK}+")
_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# These characters are dropped. The first is the dot that case-folding leaves from the Turkish
# capital I. The rest only change how text looks.
_IGNORED = "\u0307\u00ad\u0640\u200c\u200d\ufe0e\ufe0f"


class _Separators(dict[int, str]):
    """A `str.translate` table that turns separators into spaces.

    A regular expression cannot do this, because `re` has no class for combining marks.
    """

    def __missing__(self, point: int) -> str:
        char = chr(point)
        if char in _IGNORED:
            char = ""
        elif unicodedata.category(char)[0] not in "LMN" and not _IS_SYMBOL.match(char):
            char = " "
        if point <= 0xFFFF:
            self[point] = char
        return char


_SEPARATORS = _Separators()


def fold(text: str) -> str:
    """Normalise to NFKC and case-fold, so that variants of one text compare equal."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _LONG_MARK_RUN.sub(r"\1", text))
    return text.casefold()


def tokens(text: str) -> list[str]:
    """Case-folded words. `.net`, `c++` and `c#` keep their signs, and letters their marks."""
    return _TOKEN.findall(fold(text)[:_FOLDED_CHARS].translate(_SEPARATORS))


def is_unspaced(token: str) -> bool:
    """Whether the token is in a script that puts no space between words."""
    return _IS_UNSPACED.match(token) is not None


def terms(text: str) -> list[str]:
    """The units that the learned matcher counts: words without accents, which people often drop.

    Where words are not marked, each pair of neighbours stands for one. A single character counts
    as well if it is Han, and so is a word in itself, or if it stands alone.
    """
    if text.isascii():
        return tokens(text)
    found: list[str] = []
    for chunk in text.split():
        for unspaced, group in itertools.groupby(tokens(chunk), is_unspaced):
            run = list(group)
            if not unspaced:
                found += filter(None, map(_unaccented, run))
                continue
            for at, char in enumerate(run):
                if at:
                    found.append(run[at - 1] + char)
                if len(run) == 1 or _IS_HAN.match(char):
                    found.append(char)
    return found


def _unaccented(word: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", word)))


def split_camel_case(text: str) -> str:
    return _CAMEL_BOUNDARY.sub(" ", text)


def spell_out(name: str) -> str:
    """An id as words: `getWeather` and `get_weather` both give "get weather"."""
    return " ".join(re.split(r"[\s._:/-]+", split_camel_case(name))).strip().lower()
