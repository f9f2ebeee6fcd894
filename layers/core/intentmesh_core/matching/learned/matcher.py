"""The learned matcher: ranks the skills for a request, and says how sure it is of each."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from intentmesh_core.catalogue.matching_settings import LOWEST_THRESHOLD
from intentmesh_core.matching.corpus import SkillTexts
from intentmesh_core.matching.grounding import SkillWords, content_words
from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.matching.learned.confidence import ConfidenceInputs, confidence
from intentmesh_core.matching.learned.index import Index
from intentmesh_core.matching.learned.ranking import Cosines, RankedSkill, Ranker
from intentmesh_core.matching.verdict import CONFIDENT, Guess
from intentmesh_core.text.words import terms

_ALMOST_AN_EXAMPLE = 0.8
_NEAR_TIE = 0.07
_CLEAR = 0.9
# The model is skipped at this lexical confidence, if the runner-up is at most this share as close.
# Words alone are then right as often as words with the default model.
_SKIP_MODEL_CONFIDENCE, _SKIP_MODEL_RUNNER_UP = 0.97, 0.68


class Query(NamedTuple):
    """A request, or a part of one, compared with the catalogue by its words."""

    words: list[str]  # without filler
    lexical: Cosines
    excluded: Array | None  # for each skill, whether the request may not use it


class ScoredSkill(NamedTuple):
    """A ranked skill with its confidence."""

    ranked: RankedSkill
    evidence: ConfidenceInputs
    # False if all that it shares with the request is filler, a weak word, or parts of words.
    grounded: bool
    confidence: float


class LearnedMatcher:
    def __init__(self, skills: Sequence[SkillTexts], index: Index) -> None:
        self.index = index
        self._ranker = Ranker(index)
        self._skills = skills
        self._number = {skill.id: at for at, skill in enumerate(skills)}
        self._skill_words = lru_cache(1024)(lambda skill: SkillWords(skills[skill]))

    def query(self, text: str, allowed: Collection[str] | None) -> Query:
        """Compare `text` with the catalogue by its words. `allowed` of None allows every skill."""
        excluded = None
        if allowed is not None:
            excluded = np.ones(len(self._skills), bool)
            excluded[[self._number[name] for name in allowed if name in self._number]] = False
        words = terms(text)
        return Query(content_words(words), self._ranker.compare(words, excluded), excluded)

    def guess(self, queries: Sequence[Query], vectors: Array | None) -> list[Guess]:
        """The guesses, best first, for whichever of a request's queries is the most confident.

        If two are both clear, the later one wins. That is the request's opening instruction, which
        says more than the material after it.
        """
        each = [
            self._guesses(*self.score(query, None if vectors is None else vectors[at]))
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

    def score(self, query: Query, vector: Array | None) -> tuple[list[ScoredSkill], bool]:
        """The closest skills, best first, and whether the model could be relied on."""
        best, background, semantic = self._ranker.rank(query.lexical, vector, query.excluded)
        candidates, skill_count = [], len(self._skills)
        for ranked in best:
            skill, _, closeness, centroid, nearest, by_words, by_model, squared_norm = ranked
            if semantic:
                support, grounded = by_model, bool(query.words)
            else:
                overlap = self._skill_words(skill).overlap(query.words)
                support, grounded = math.log1p(overlap), overlap > 0
            grounded = grounded or by_words > _ALMOST_AN_EXAMPLE
            texts = len(self._skills[skill].texts)
            pairs = texts * (texts - 1)
            cohesion = (squared_norm - texts) / pairs if squared_norm > texts > 1 else 0.0
            evidence = ConfidenceInputs(
                centroid, nearest, background, cohesion, support, texts, skill_count
            )
            probability = 1.0 if closeness == math.inf else confidence(evidence, semantic=semantic)
            probability = probability if grounded else probability * LOWEST_THRESHOLD
            candidates.append(ScoredSkill(ranked, evidence, grounded, probability))
        return candidates, semantic

    def _guesses(self, candidates: list[ScoredSkill], semantic: bool) -> list[Guess]:
        if not candidates:
            return []
        # Put grounded skills first if the best of them is confident. A skill that leads on filler
        # alone would otherwise cap their confidence.
        if next((one.confidence for one in candidates if one.grounded), 0) >= CONFIDENT:
            candidates.sort(key=lambda one: not one.grounded)
        best, method = candidates[0].ranked, "semantic" if semantic else "learned"
        scale, almost = abs(best.score) + 1e-9, (1 - _NEAR_TIE) * best.closeness
        guesses, ceiling = [], 1.0
        for ranked, _, grounded, probability in candidates:
            ceiling = min(ceiling, probability)
            gap = (best.score - ranked.score) / scale if grounded else 1.0
            near = gap < _NEAR_TIE or (ceiling >= CONFIDENT and ranked.closeness > almost)
            guesses.append(Guess(self._skills[ranked.skill].id, ceiling, method, gap, near))
        return guesses
