"""Whether two words are forms of one word, without knowing their language.

N-grams find "test" inside "latest". This is the stricter check that a match has to pass.
"""

from collections import defaultdict
from collections.abc import Iterable

from intentmesh_core.matching.corpus import Entry
from intentmesh_core.text.filler import GENERAL, is_filler
from intentmesh_core.text.words import is_unspaced, spell_out, terms

_LONG = 6  # this many letters in common, at either end, are no accident
_SHORT_BYTES = 6
_ENDINGS = ("s", "es", "ed", "ing", "ment", "ments")
_ARABIC_ARTICLE = "ال"

# The words of a text that carry meaning, once each, with their `ends`.
Content = dict[str, tuple[str, str]]


def content(words: Iterable[str]) -> Content:
    kept = [word.removeprefix(_ARABIC_ARTICLE) or word for word in words if not is_filler(word)]
    return {word: ends(word) for word in kept}


def ends(word: str) -> tuple[str, str]:
    """Two forms of one word have at least one of these in common."""
    return word[:3], word[-_LONG:]


def related(one: str, other: str) -> bool:
    short, long = (one, other) if len(one) <= len(other) else (other, one)
    if short == long or (len(short) >= _LONG and long.endswith(short)):
        return True
    shared = 0
    while shared < len(short) and short[shared] == long[shared]:
        shared += 1
    if shared < 3 or short.isdigit() or is_unspaced(short):
        return False
    if shared == len(short) and long[shared:] in _ENDINGS:
        return True
    if shared == 3:
        return len(long) == 4 and not long.isascii()
    if shared >= _LONG:
        return len(short) - shared <= 4
    return len(short) - shared <= 2 and shared >= 0.55 * len(long)


class _Words:
    def __init__(self, words: Iterable[str]) -> None:
        self.exact = set(words)
        self.by_end: dict[str, list[str]] = defaultdict(list)
        for word in self.exact:
            start, end = ends(word)
            self.by_end[start].append(word)
            if end != start:
                self.by_end[end].append(word)

    def __contains__(self, word: str) -> bool:
        """Whether some form of `word` is among them."""
        if word in self.exact:
            return True
        for end in ends(word):
            for own in self.by_end.get(end, ()):
                if related(word, own):
                    return True
        return False


_GENERAL = _Words(GENERAL.split())


class Stems:
    """The content words of one skill's texts.

    Some are too weak to stand alone: the general words of a description ("Answer questions
    about"), and one word out of a keyword that the operator wrote as a phrase ("credit card").
    """

    def __init__(self, skill: Entry) -> None:
        name, phrases = spell_out(skill.id), {word.casefold() for word in skill.keywords}
        strong = [*content(set().union(*map(terms, skill.texts[: skill.examples])))]
        weak: list[str] = []
        for text in skill.keywords:
            words = content(terms(text))
            (weak if len(words) > 1 else strong).extend(words)
            weak += [word.strip(".+#") for word in words if word != word.strip(".+#")]
        parts = _Words(weak)
        for text in skill.texts[skill.examples :]:
            if text.casefold() not in phrases:
                words = content(terms(text))
                for word in words:
                    general = len(words) > 1 and word in _GENERAL
                    (weak if general or (text == name and word in parts) else strong).append(word)
        self._strong = _Words(strong)
        self._all = _Words(strong + weak) if weak else self._strong

    def shared(self, words: Content) -> float:
        """How many of `words` it has, counting short and weak ones for less. 0 for one weak one."""
        total, found, strong, known = 0.0, 0, False, self._all.by_end
        for word, (start, end) in words.items():
            if start in known or end in known:
                is_strong = word in self._strong.exact or word in self._strong
                if is_strong or (self._all is not self._strong and word in self._all):
                    size = len(word.encode()) / _SHORT_BYTES
                    total += (size if size < 1 else 1) * (1 if is_strong else 0.5)
                    found, strong = found + 1, strong or is_strong
        return total if strong or found > 1 else 0.0
