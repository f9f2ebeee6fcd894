"""Overrides, and the keyword, tag and type rules. Phrases match whole tokens only."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from intentmesh_core.catalogue.matching_settings import Matching
from intentmesh_core.matching import vocabulary
from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.text.words import tokens

Phrase = tuple[str, ...]

# Tags decide only with one tag for this many words, because a long text has some tag by chance.
_WORDS_PER_TAG = 40


class Hit(NamedTuple):
    """What the rules found for one skill."""

    score: float  # the weighted sum of the keyword count, the tag share and the type share
    methods: list[str]


class Findings(NamedTuple):
    """What the rules found in one request."""

    override: str | None
    hits: dict[str, Hit]
    by_tags: set[str]  # the skills whose tags are enough to deliver on
    accepted: Sequence[str] = ()  # the skills that an operator accepted this very text for
    # A skill that the request may not use, and that an override or keywords would have chosen.
    barred_override: str | None = None
    barred_keyword: str | None = None


class _Phrases:
    """A set of phrases that can be searched for in a list of tokens."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self.known = set(phrases) - {()}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in self.known:
            self._lengths[phrase[0]].add(len(phrase))

    def find_in(self, words: Sequence[str]) -> set[Phrase]:
        return {
            phrase
            for at, word in enumerate(words)
            for length in self._lengths.get(word, ())
            if (phrase := tuple(words[at : at + length])) in self.known
        }


def _phrase(text: str) -> Phrase:
    return tuple(tokens(text))


class Rules:
    """The rules of one catalogue, compiled for searching."""

    def __init__(
        self,
        skills: Sequence[SkillTexts],
        settings: Matching,
        accepted: Mapping[str, list[str]],
        earlier: "Rules | None" = None,
    ) -> None:
        """A text that `earlier` has split into tokens is not split again."""
        known = earlier._phrase_of if earlier else {}
        self._phrase_of: dict[str, Phrase] = {}

        def skills_by_phrase(declared: Iterable[tuple[str, list[str]]]) -> dict[Phrase, list[str]]:
            """Map each phrase to the skills that declare it."""
            found: dict[Phrase, list[str]] = {}
            for skill, texts in declared:
                for text in texts:
                    phrase = self._phrase_of[text] = known.get(text) or _phrase(text)
                    skills = found.setdefault(phrase, [])
                    if not skills or skills[-1] != skill:
                        skills.append(skill)
            return found

        self._accepted = skills_by_phrase(accepted.items())
        self._weights = settings.weights
        offered = {skill.id for skill in skills}
        self._overrides = [
            (_phrase(rule.phrase), rule.intent)
            for rule in settings.overrides
            if rule.intent in offered
        ]
        tagged = skills if settings.enable_tag_matching and settings.weights.tag else []
        typed = skills if settings.enable_input_type_matching and settings.weights.type else []
        with_keywords = skills if settings.weights.keyword else []
        self._keywords = skills_by_phrase((skill.id, skill.keywords) for skill in with_keywords)
        self._tags = skills_by_phrase((skill.id, skill.tags) for skill in tagged)
        self._types = skills_by_phrase((skill.id, skill.input_types) for skill in typed)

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

    def apply(
        self, text: str, allowed: Collection[str] | None, among: Collection[str] | None
    ) -> Findings:
        """Run every rule on `text`. Only skills in `allowed`, a part of `among`, can be hit.

        None stands for every skill.
        """
        words = tokens(text) if self._phrases.known or self._accepted else []
        found = self._phrases.find_in(words)
        accepted = self._accepted.get(tuple(words), ())
        if not found:
            return Findings(None, {}, set(), accepted=accepted)
        override = next((intent for phrase, intent in self._overrides if phrase in found), None)
        barred_override = None
        if override and allowed is not None and override not in allowed:
            override, barred_override = None, override

        def count(
            skills_by_phrase: dict[Phrase, list[str]],
            phrases: Iterable[Phrase],
            within: Collection[str] | None = allowed,
        ) -> Counter[str]:
            skills = (skill for phrase in phrases for skill in skills_by_phrase.get(phrase, ()))
            return Counter(skill for skill in skills if within is None or skill in within)

        keywords = count(self._keywords, found)
        # A skill with more keywords than any allowed one is what the request is for.
        outranking = count(self._keywords, sorted(found), among).most_common(1)
        most = max(keywords.values(), default=0)
        barred_keyword = next((skill for skill, times in outranking if times > most), None)
        tags = [tag for tag in found if tag in self._known_tags or count(self._tags, [tag])]
        types = {kind for phrase in found for kind in self._type_words.get(phrase, ())}
        tagged = count(self._tags, tags)
        by_tags = {skill for skill, times in tagged.items() if times * _WORDS_PER_TAG >= len(words)}
        hits: dict[str, Hit] = {}
        for method, weight, counts in [
            ("keyword", self._weights.keyword, keywords),
            ("tag", self._weights.tag / (len(tags) or 1), tagged),
            ("type", self._weights.type / (len(types) or 1), count(self._types, types)),
        ]:
            for skill, times in counts.items():
                score, methods = hits.get(skill, Hit(0, []))
                hits[skill] = Hit(round(score + weight * times, 9), [*methods, method])
        return Findings(override, hits, by_tags, accepted, barred_override, barred_keyword)
