"""The learned matcher: ranks the skills for a request, and says how sure it is of each."""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from intentmesh_core.catalogue.matching_settings import LOWEST_THRESHOLD
from intentmesh_core.matching.corpus import Entry
from intentmesh_core.matching.learned.arrays import Array
from intentmesh_core.matching.learned.confidence import Evidence, confidence
from intentmesh_core.matching.learned.index import Index
from intentmesh_core.matching.learned.ranking import Cosines, Ranked, Ranker
from intentmesh_core.matching.stems import Content, Stems, content
from intentmesh_core.matching.verdict import CONFIDENT, Guess
from intentmesh_core.text.words import terms

_ALMOST_AN_EXAMPLE = 0.8
_NEAR_TIE = 0.07
_CLEAR = 0.9
# With this confidence, and a runner-up at most this share as close, words alone are right as often
# as words with the default model.
_PLAIN_CONFIDENCE, _PLAIN_RUNNER_UP = 0.97, 0.68


class Reading(NamedTuple):
    """A request, or a part of one, compared with the catalogue by its words."""

    content: Content
    lexical: Cosines
    barred: Array | None  # for each skill, whether the request may not use it


class Candidate(NamedTuple):
    ranked: Ranked
    evidence: Evidence
    # False if all that it shares with the request is filler, a weak word, or parts of words.
    grounded: bool
    confidence: float


class Learned:
    def __init__(self, entries: Sequence[Entry], index: Index) -> None:
        self.index = index
        self._ranker = Ranker(index)
        self._entries = entries
        self._number = {entry.id: at for at, entry in enumerate(entries)}
        self._stems = lru_cache(1024)(lambda skill: Stems(entries[skill]))

    def read(self, text: str, allowed: Collection[str] | None) -> Reading:
        barred = None
        if allowed is not None:
            barred = np.ones(len(self._entries), bool)
            barred[[self._number[name] for name in allowed if name in self._number]] = False
        words = terms(text)
        return Reading(content(words), self._ranker.compare(words, barred), barred)

    def guess(self, readings: Sequence[Reading], vectors: Array | None) -> list[Guess]:
        """The guesses, best first, for whichever reading of a request is the clearest.

        Of two that are both clear the later counts: the opening, not the material.
        """
        each = [
            self._guesses(*self.weigh(reading, None if vectors is None else vectors[at]))
            for at, reading in enumerate(readings)
        ]
        return max(
            reversed(each), key=lambda found: min(found[0].confidence, _CLEAR) if found else 0
        )

    def plain_guesses(self, readings: Sequence[Reading]) -> list[Guess]:
        """The guesses by words alone if they leave nothing for a model to add. Otherwise none."""
        if len(readings) > 1:
            return []
        closeness = readings[0].lexical.closeness
        if np.count_nonzero(closeness > _PLAIN_RUNNER_UP * closeness[closeness.argmax()]) != 1:
            return []
        guesses = self.guess(readings, None)
        return guesses if guesses[0].confidence >= _PLAIN_CONFIDENCE else []

    def weigh(self, reading: Reading, vector: Array | None) -> tuple[list[Candidate], bool]:
        """The closest skills, best first, and whether the model could be relied on."""
        best, background, semantic = self._ranker.rank(reading.lexical, vector, reading.barred)
        candidates, skills = [], len(self._entries)
        for ranked in best:
            skill, _, closeness, centroid, nearest, by_words, by_model, mass = ranked
            if semantic:
                support, grounded = by_model, bool(reading.content)
            else:
                shared = self._stems(skill).shared(reading.content)
                support, grounded = math.log1p(shared), shared > 0
            grounded = grounded or by_words > _ALMOST_AN_EXAMPLE
            texts = len(self._entries[skill].texts)
            cohesion = (mass - texts) / (texts * (texts - 1)) if mass > texts > 1 else 0.0
            evidence = Evidence(centroid, nearest, background, cohesion, support, texts, skills)
            sure = 1.0 if closeness == math.inf else confidence(evidence, semantic=semantic)
            sure = sure if grounded else sure * LOWEST_THRESHOLD
            candidates.append(Candidate(ranked, evidence, grounded, sure))
        return candidates, semantic

    def _guesses(self, candidates: list[Candidate], semantic: bool) -> list[Guess]:
        if not candidates:
            return []
        # One that leads on filler alone must not hold back a confident one.
        if next((one.confidence for one in candidates if one.grounded), 0) >= CONFIDENT:
            candidates.sort(key=lambda one: not one.grounded)
        best, method = candidates[0].ranked, "semantic" if semantic else "learned"
        scale, almost = abs(best.score) + 1e-9, (1 - _NEAR_TIE) * best.closeness
        guesses, ceiling = [], 1.0
        for ranked, _, grounded, sure in candidates:
            ceiling = sure if sure < ceiling else ceiling
            behind = (best.score - ranked.score) / scale if grounded else 1.0
            near = behind < _NEAR_TIE or (ceiling >= CONFIDENT and ranked.closeness > almost)
            guesses.append(Guess(self._entries[ranked.skill].id, ceiling, method, behind, near))
        return guesses
