"""The learned matcher: ranks the skills for a request, and says how sure it is of each."""

import math
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.grounding import SkillWords, content_words, word_weight
from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.matching.learned.confidence import Evidence, Weights, confidences, softmax
from intentmesh_core.matching.learned.ranking import CANDIDATES, EXACT, Closest, Cosines, Ranker
from intentmesh_core.matching.learned.view import IndexView
from intentmesh_core.matching.learned.weights import LEXICAL, SEMANTIC
from intentmesh_core.matching.verdict import CONFIDENT, KEYWORD_CEILING, MATCHES_SHOWN, Guess
from intentmesh_core.text.verbs import Action
from intentmesh_core.text.words import terms

# A text this close to an example needs no content word in common, so that an example made of
# filler can still be matched.
_ALMOST_AN_EXAMPLE = 0.8
_UNGROUNDED = 0.04  # scales the chances when none of the best few skills is grounded
_FULLY_TAUGHT = 5  # examples. With fewer, the weights for skills without examples are mixed in.
_LOW_SCORE = 0.05  # keeps scores near zero from being magnified
_SAME_SUBJECT = 0.75  # the share of a skill's BM25 score that another on its subject reaches
_CLEAR = 0.7  # a text's opening instruction wins at this confidence, however well the rest fits
# The model is skipped at this lexical confidence, if the runner-up is at most this share as close.
# Words alone are then right as often as words with the default model.
_SKIP_MODEL_CONFIDENCE, _SKIP_MODEL_RUNNER_UP = 0.95, 0.68


class Query(NamedTuple):
    """A request, or a part of one, compared with the catalogue by its words."""

    words: list[str]  # without filler
    action: Action
    lexical: Cosines
    bm25: Array
    excluded: Array | None  # for each skill, whether the request may not use it


class Candidates(NamedTuple):
    """The skills closest to a query, with all that is known of them before any weight applies."""

    query: Query
    closest: Closest
    signals: Array  # a row for each weight in `Weights.ranking`, and a column for each skill
    taught: float  # from 0 if none of them has examples, to 1 if each has enough


class Judgement(NamedTuple):
    """Candidates in order, best first."""

    skills: list[int]
    shares: list[float]
    evidence: Evidence


class LearnedMatcher:
    def __init__(
        self,
        skills: Sequence[SkillTexts],
        index: IndexView,
        weights: tuple[Weights, Weights] = (LEXICAL, SEMANTIC),
    ) -> None:
        self.index, self.weights = index, weights
        self._skills = skills
        self._number = {skill.id: at for at, skill in enumerate(skills)}
        self._skill_words = lru_cache(1024)(lambda skill: SkillWords(skills[skill]))
        self._action = cache(lambda skill: _action_of(skills[skill]))
        self._wording = cache(lambda skill: _wording_of(skills[skill]))
        self._taught = np.minimum(1, np.array([one.examples for one in skills]) / _FULLY_TAUGHT)
        self._ranker = Ranker(index, self._taught)

    def query(self, text: str, allowed: Collection[str] | None) -> Query:
        """Compare `text` with the catalogue by its words. `allowed` of None allows every skill."""
        excluded = None
        if allowed is not None:
            excluded = np.ones(len(self._skills), bool)
            excluded[[self._number[name] for name in allowed if name in self._number]] = False
        words = terms(text)
        lexical = self._ranker.compare(words, excluded)
        bm25 = self.index.bm25.scores(text)
        return Query(content_words(words), Action.of_request(words), lexical, bm25, excluded)

    def guess(self, queries: Sequence[Query], vectors: Array | None, count: int = 0) -> list[Guess]:
        """The guesses, best first, for whichever of a request's queries is the most confident.

        If two are both clear, the later one wins. That is the request's opening instruction, which
        says more than the material after it. `count` asks for more guesses than usual.
        """
        each = [
            self.guesses(self.candidates(query, None if vectors is None else vectors[at], count))
            for at, query in enumerate(queries)
        ]
        return max(
            reversed(each), key=lambda found: min(found[0].confidence, _CLEAR) if found else 0
        )

    def clear_lexical_guesses(self, queries: Sequence[Query]) -> list[Guess]:
        """The guesses by words alone, if they are too clear to need the model. Otherwise none."""
        if len(queries) > 1:
            return []
        closeness = queries[0].lexical.closeness
        if np.count_nonzero(closeness > _SKIP_MODEL_RUNNER_UP * closeness[closeness.argmax()]) != 1:
            return []
        guesses = self.guess(queries, None)
        return guesses if guesses[0].confidence >= _SKIP_MODEL_CONFIDENCE else []

    def candidates(self, query: Query, vector: Array | None, count: int = 0) -> Candidates | None:
        """The closest skills and their signals, or None if no skill is close at all."""
        lexical = query.lexical
        closest = self._ranker.closest(lexical, vector, query.excluded, max(count, CANDIDATES))
        skills = closest.skills
        if not len(skills):
            return None
        bm25, actions = query.bm25[skills], list(map(self._action, skills.tolist()))
        signals = np.array(
            [
                closest.separated,
                closest.separated / (abs(closest.separated).max() + _LOW_SCORE),
                lexical.centroid[skills],
                lexical.nearest[skills],
                closest.embedded_centroid,
                closest.nearest if closest.semantic else closest.embedded_centroid,
                bm25 / (bm25.max() or 1),
                [query.action.conflicts(action) for action in actions],
                _has_better_sibling(query.action, actions, bm25.tolist()),
            ]
        )
        # Each signal has one weight for skills with examples, and another for skills without.
        taught = float(self._taught[skills].sum()) / len(skills)
        with_examples = taught * signals
        if closest.semantic:  # with examples and a model, more signals only spoil the regression
            with_examples[2:] = 0
        signals = np.concatenate([with_examples, (1 - taught) * signals])
        return Candidates(query, closest, signals, taught)

    def judge(self, found: Candidates, passed_over: Collection[int] = ()) -> Judgement:
        """Put the candidates in order, but for `passed_over`, and weigh up the best."""
        closest = found.closest
        utilities = np.dot(self.weights[closest.semantic].ranking, found.signals)
        skills, order = closest.skills.tolist(), (-utilities).argsort(kind="stable").tolist()
        order = [at for at in order if skills[at] not in passed_over]
        twins = [at for at in order[1:] if self._are_twins(found, skills[order[0]], skills[at])]
        if twins:
            utilities[twins] = utilities[order[0]]
            order.sort(key=lambda at: -utilities[at])
        shares = softmax(utilities[order]).tolist()
        ranked = [skills[at] for at in order]
        return Judgement(ranked, shares, self._evidence(found, order, shares[0]))

    def guesses(self, found: Candidates | None) -> list[Guess]:
        """The candidates with their confidences, best first."""
        if not found:
            return []
        lexical, method = found.query.lexical, "semantic" if found.closest.semantic else "learned"
        if exact := self._with_example(lexical):  # no number of loose examples beats an exact one
            share, others = 1 / len(exact), found.closest.skills.tolist()
            return [
                *(Guess(self._skills[one].id, share, method, share) for one in exact),
                *(Guess(self._skills[one].id, 0, method, 0) for one in others if one not in exact),
            ]
        skills, shares, chances, grounded = self._grounded_first(found)
        if by_keyword := self._rests_on_keyword(skills[0], lexical):
            chances[0] = min(chances[0], KEYWORD_CEILING)
        return [
            Guess(self._skills[skill].id, chance, method, share, grounded, by_keyword)
            for skill, chance, share in zip(skills, chances, shares, strict=True)
        ]

    def _grounded_first(
        self, found: Candidates
    ) -> tuple[list[int], list[float], list[float], bool]:
        """The skills in order, their shares and chances, and whether the first is grounded.

        Leaders that are not grounded are passed over if the next skill is then confident, so that
        filler does not outrank a shared subject.
        """
        weights = self.weights[found.closest.semantic]
        skills, shares, evidence = self.judge(found)
        chances = confidences(evidence, shares, weights)
        if evidence.grounded:
            return skills, shares, chances, True
        leaders = list(takewhile(lambda s: not self._grounded(found, s), skills[:MATCHES_SHOWN]))
        if leaders == skills[:MATCHES_SHOWN]:
            return skills, shares, [chance * _UNGROUNDED for chance in chances], False
        rest = self.judge(found, leaders)
        raised = confidences(rest.evidence, rest.shares, weights)
        if raised[0] >= CONFIDENT:
            return rest.skills, rest.shares, raised, True
        return skills, shares, chances, False

    def _evidence(self, found: Candidates, order: list[int], share: float) -> Evidence:
        query, closest, best = found.query, found.closest, order[0]
        skills, count = closest.skills[order[:2]].tolist(), len(self._skills)
        # The zeros stand for missing candidates.
        centroids: list[float] = closest.centroid[order[:6]].tolist()
        centroid, runner_up, *crowd = *centroids, 0.0
        nearest = [*closest.nearest[order[:2]].tolist(), 0.0]
        overlap = [*(self._skill_words(skill).overlap(query.words) for skill in skills), 0.0]
        texts, squared = len(self._skills[skills[0]].texts), closest.squared_norms.item(best)
        others = closest.centroid_sum - centroid - runner_up
        return Evidence(
            centroid=centroid,
            nearest=nearest[0],
            embedded_centroid=closest.embedded_centroid.item(best),
            lexical_nearest=query.lexical.nearest.item(skills[0]),
            separated=closest.separated.item(best),
            overlap=math.log1p(overlap[0]),
            coverage=overlap[0] / (sum(map(word_weight, query.words)) or 1),
            grounded=overlap[0] > 0 or self._grounded(found, skills[0]),
            other_action=query.action.plainly_conflicts(self._action(skills[0])),
            runner_up_centroid=runner_up,
            runner_up_nearest=nearest[1],
            runner_up_overlap=math.log1p(overlap[1]),
            background=others / (count - 1) if count > 2 else 0.0,
            crowd=sum(crowd) / 4,
            share=share,
            cohesion=(squared - texts) / (texts * (texts - 1)) if squared > texts > 1 else 0.0,
            taught=found.taught,
            texts=texts,
            skills=count,
            words=len(query.words),
        )

    def _are_twins(self, found: Candidates, one: int, other: int) -> bool:
        """Whether two skills differ only in names, such as their ids, that the request omits."""
        if not self._wording(one) or self._wording(one) != self._wording(other):
            return False
        words = found.query.words
        same_words = self._skill_words(one).overlap(words) == self._skill_words(other).overlap(
            words
        )
        return same_words and self._action(one) == self._action(other)

    def _grounded(self, found: Candidates, skill: int) -> bool:
        """With the model, any content word will do. Without, the skill must have one of them."""
        words = found.query.words
        if words and (found.closest.semantic or self._skill_words(skill).overlap(words)):
            return True
        rows = self._rows(skill, found.query.lexical)[: self._skills[skill].examples or None]
        return bool(rows.max() > _ALMOST_AN_EXAMPLE)

    def _rows(self, skill: int, lexical: Cosines) -> Array:
        """The request's cosine with each text of a skill."""
        starts = self.index.skill_starts
        return lexical.rows[starts[skill] : starts[skill + 1]]

    def _with_example(self, lexical: Cosines) -> list[int]:
        """The skills that the request may use, and that have it as an example."""
        return [
            skill
            for skill in (lexical.nearest > EXACT).nonzero()[0].tolist()
            if lexical.closeness[skill]
            and (self._rows(skill, lexical)[: self._skills[skill].examples] > EXACT).any()
        ]

    def _rests_on_keyword(self, skill: int, lexical: Cosines) -> bool:
        """Whether the skill's text that is nearest to the request is one of its keywords."""
        own = self._skills[skill]
        nearest = own.texts[self._rows(skill, lexical).argmax()].casefold()
        return any(nearest == keyword.casefold() for keyword in own.keywords)


def _action_of(skill: SkillTexts) -> Action:
    return Action.of_skill(skill.id, "".join(skill.descriptions[:1]))


def _wording_of(skill: SkillTexts) -> set[str]:
    return {*skill.texts[: skill.examples], *skill.descriptions}


def _has_better_sibling(asked: Action, actions: list[Action], bm25: list[float]) -> list[bool]:
    """For each skill, whether its verb is wrong while a skill on its subject has the right one."""
    right = [
        score for action, score in zip(actions, bm25, strict=True) if action.kind == asked.kind
    ]
    ceiling = max(right, default=0) / _SAME_SUBJECT
    return [
        asked.plainly_conflicts(action) and score < ceiling
        for action, score in zip(actions, bm25, strict=True)
    ]
