"""Whether a request and a skill have real words in common. A match that does is grounded.

Character n-grams find "test" inside "latest", so a match by words must also pass this check.
"""

from collections.abc import Collection, Iterable

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.text.filler import GENERAL, is_filler
from intentmesh_core.text.stems import WordForms
from intentmesh_core.text.words import is_unspaced, spell_out, terms

_FULL_WEIGHT_BYTES = 6  # a shorter word counts in proportion to its length
_WEAK_WEIGHT = 0.5
_ARABIC_ARTICLE = "ال"
_GENERAL = WordForms(GENERAL.split())


def content_words(words: Iterable[str]) -> list[str]:
    """The words that are not filler, once each and in order."""
    kept = (word.removeprefix(_ARABIC_ARTICLE) or word for word in words if not is_filler(word))
    return list(dict.fromkeys(kept))


def word_weight(word: str) -> float:
    """What a word counts for: 1, or less if it is short."""
    return min(1, len(word.encode()) / _FULL_WEIGHT_BYTES)


class SkillWords:
    """The content words of one skill's texts, each either strong or weak.

    A weak word cannot ground a match alone. Weak are the general words of a description ("Answer
    questions about"), one word out of a keyword that is a phrase ("credit card"), and the names of
    its arguments and peers.
    """

    def __init__(self, skill: SkillTexts) -> None:
        name, phrases = spell_out(skill.id), {word.casefold() for word in skill.keywords}
        strong = content_words(set().union(*map(terms, skill.texts[: skill.examples])))
        weak: list[str] = []
        for text in skill.keywords:
            words = content_words(terms(text))
            (weak if len(words) > 1 else strong).extend(words)
            weak += [word.strip(".+#") for word in words if word != word.strip(".+#")]
        keyword_parts = WordForms(weak)
        weak += content_words(terms(spell_out(" ".join([*skill.arguments, *skill.peers]))))
        for text in [*skill.descriptions, name]:
            if text.casefold() not in phrases:
                words = content_words(terms(text))
                for word in words:
                    is_general = len(words) > 1 and word in _GENERAL
                    is_keyword_part = text == name and word in keyword_parts
                    (weak if is_general or is_keyword_part else strong).append(word)
        self._strong, self._weak = WordForms(strong), WordForms(weak)

    def overlap(self, words: Collection[str]) -> float:
        """Count the `words` that the skill has. Short and weak ones count for less than 1.

        The result is 0 if all that is shared is one weak word.
        """
        total, found, any_strong = 0.0, 0, False
        for word in words:
            is_strong = word in self._strong
            if is_strong or word in self._weak:
                # One Han character of a longer request is most likely a part of another word.
                is_strong = is_strong and (
                    len(word) > 1 or len(words) == 1 or not is_unspaced(word)
                )
                total += word_weight(word) * (1 if is_strong else _WEAK_WEIGHT)
                found, any_strong = found + 1, any_strong or is_strong
        return total if any_strong or found > 1 else 0.0
