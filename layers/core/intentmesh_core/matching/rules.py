"""Overrides, and the keyword, tag and type rules. Phrases match whole tokens only."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from intentmesh_core.catalogue.matching_settings import Matching
from intentmesh_core.matching import vocabulary
from intentmesh_core.matching.corpus import Entry
from intentmesh_core.text.words import tokens

Phrase = tuple[str, ...]

_WORDS_A_TAG = 40  # a long text holds some tag by chance


class Hit(NamedTuple):
    """What the rules found for one skill."""

    score: float  # the weighted sum of the keyword count, the tag share and the type share
    methods: list[str]


class Findings(NamedTuple):
    override: str | None
    hits: dict[str, Hit]
    by_tags: set[str]  # the skills whose tags are enough to deliver on
    barred: bool = False  # the override names a skill that the request may not use
    accepted: Sequence[str] = ()  # the skills that an operator accepted this very text for


class _Phrases:
    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self.known = set(phrases) - {()}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in self.known:
            self._lengths[phrase[0]].add(len(phrase))

    def within(self, words: Sequence[str]) -> set[Phrase]:
        return {
            phrase
            for at, word in enumerate(words)
            for length in self._lengths.get(word, ())
            if (phrase := tuple(words[at : at + length])) in self.known
        }


def _phrase(text: str) -> Phrase:
    return tuple(tokens(text))


def _owners(declared: Iterable[tuple[str, list[str]]]) -> dict[Phrase, list[str]]:
    owners = defaultdict(list)
    for skill, texts in declared:
        for phrase in {_phrase(text) for text in texts}:
            owners[phrase].append(skill)
    return dict(owners)


class Rules:
    def __init__(
        self, entries: Sequence[Entry], settings: Matching, accepted: Mapping[str, list[str]]
    ) -> None:
        self._accepted = _owners(accepted.items())
        self._weights = settings.weights
        offered = {entry.id for entry in entries}
        self._overrides = [
            (_phrase(rule.phrase), rule.intent)
            for rule in settings.overrides
            if rule.intent in offered
        ]
        tagged = entries if settings.enable_tag_matching and settings.weights.tag else []
        typed = entries if settings.enable_input_type_matching and settings.weights.type else []
        worded = entries if settings.weights.keyword else []
        self._keywords = _owners((entry.id, entry.keywords) for entry in worded)
        self._tags = _owners((entry.id, entry.tags) for entry in tagged)
        self._types = _owners((entry.id, entry.input_types) for entry in typed)

        extra = settings.vocabulary
        self._known_tags = {_phrase(tag) for tag in [*vocabulary.TAGS.split(), *extra.tags]}
        self._type_words: dict[Phrase, set[Phrase]] = defaultdict(set)
        built_in = {name: words.split() for name, words in vocabulary.TYPES.items()}
        for name, words in [*built_in.items(), *extra.types.items()]:
            for word in [name, *words]:
                self._type_words[_phrase(word)].add(_phrase(name))
        for kind in self._types:
            self._type_words[kind].add(kind)
        self._phrases = _Phrases(
            [
                *(phrase for phrase, _ in self._overrides),
                *self._keywords,
                *([*self._tags, *self._known_tags] if self._tags else []),
                *(self._type_words if self._types else []),
            ]
        )

    def apply(self, text: str, allowed: Collection[str] | None) -> Findings:
        words = tokens(text) if self._phrases.known or self._accepted else []
        found = self._phrases.within(words)
        accepted = self._accepted.get(tuple(words), ())
        if not found:
            return Findings(None, {}, set(), accepted=accepted)
        override = next((intent for phrase, intent in self._overrides if phrase in found), None)
        if override and allowed is not None and override not in allowed:
            return Findings(None, {}, set(), barred=True)

        def count(owners: dict[Phrase, list[str]], phrases: Iterable[Phrase]) -> Counter[str]:
            skills = (skill for phrase in phrases for skill in owners.get(phrase, ()))
            return Counter(skill for skill in skills if allowed is None or skill in allowed)

        tags = [tag for tag in found if tag in self._known_tags or count(self._tags, [tag])]
        types = {kind for phrase in found for kind in self._type_words.get(phrase, ())}
        tagged = count(self._tags, tags)
        by_tags = {skill for skill, times in tagged.items() if times * _WORDS_A_TAG >= len(words)}
        hits: dict[str, Hit] = {}
        for method, worth, counts in [
            ("keyword", self._weights.keyword, count(self._keywords, found)),
            ("tag", self._weights.tag / (len(tags) or 1), tagged),
            ("type", self._weights.type / (len(types) or 1), count(self._types, types)),
        ]:
            for skill, times in counts.items():
                score, methods = hits.get(skill, Hit(0, []))
                hits[skill] = Hit(round(score + worth * times, 9), [*methods, method])
        return Findings(override, hits, by_tags, accepted=accepted)
