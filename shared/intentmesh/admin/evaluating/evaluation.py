"""Measuring how a config matches: on a user's cases, or by cross-validating its own examples."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from intentmesh.admin.evaluating.cases import Case
from intentmesh.components.registry.matcher import Matcher
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.calibration import Band, bands, calibration_error
from intentmesh_core.matching.corpus import distinct, skill_texts
from intentmesh_core.model.answer import Match
from intentmesh_core.model.errors import invalid

FOLDS = 5
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
PAIRS_SHOWN = 10

Progress = Callable[[int, int], None]  # cases done, and in all


class MemoryBlobs:
    """Lets a matcher run with no store. It keeps one blob, as the matcher caches its own index."""

    def __init__(self) -> None:
        self._blobs: dict[str, bytes] = {}

    async def put(
        self, name: str, data: bytes, *, expires_at: float | None = None, sync: bool = True
    ) -> None:
        self._blobs = {name: data}

    async def get(self, name: str) -> bytes | None:
        return self._blobs.get(name)

    async def delete(self, name: str) -> None:
        self._blobs.pop(name, None)


class Score(BaseModel, defer_build=True):
    """Shares from 0 to 1. One is None when no case bears on it."""

    threshold: float
    accuracy: float | None  # of the cases with a skill; a refusal counts as wrong
    wrong_skill: float | None  # of the same cases, those sent to another skill
    out_of_scope_recall: float | None  # of the cases with no skill, those refused
    wrong_deliveries: float | None  # of all cases that got a skill, those that got a wrong one


class Confusion(BaseModel, defer_build=True):
    expected: str | None
    matched: str | None
    count: int
    example: str


class EvaluationReport(Score):
    cross_validated: bool
    in_scope: int
    out_of_scope: int
    top1: float | None  # the best match is right, whether or not it was confident enough
    reached: float | None  # the right skill is chosen, or is among the choices that are offered
    calibration_error: float | None
    calibration: list[Band]
    confused: list[Confusion]
    thresholds: list[Score]
    degraded: str | None


class _Trial(NamedTuple):
    case: Case
    best: Match | None
    chosen: dict[float, str | None]  # at each threshold
    shortlist: list[str]
    degraded: str | None


async def evaluate(
    matcher: Matcher, catalogue: Catalogue, cases: Sequence[Case], progress: Progress
) -> EvaluationReport:
    index = await matcher.prepare(catalogue, None)
    trials = []
    for case in cases:
        trials.append(await _try(matcher, catalogue, index, case, None))
        progress(len(trials), len(cases))
    return _report(catalogue, trials, cross_validated=False)


async def cross_validate(
    matcher: Matcher, catalogue: Catalogue, progress: Progress
) -> EvaluationReport:
    """Match each example against a catalogue that lacks it.

    Each is also tried with its own skill excluded, to simulate a request that no skill fits.
    """
    skills = skill_texts(catalogue)
    examples = [Case(text, one.id) for one in skills for text in one.texts[: one.examples]]
    if not examples:
        message = "No skill has examples to cross-validate. Add some, or give a file of cases."
        raise invalid("no_examples", message)
    ids = {one.id for one in skills}
    trials, index, done = [], None, 0
    for fold in range(min(FOLDS, len(examples))):
        held_out = examples[fold::FOLDS]
        rest = _without(catalogue, {case.text.casefold() for case in held_out})
        index = await matcher.prepare(rest, index)
        for case in held_out:
            trials.append(await _try(matcher, rest, index, case, None))
            if others := ids - {case.skill}:
                trials.append(await _try(matcher, rest, index, Case(case.text, None), others))
            done += 1
            progress(done, len(examples))
    return _report(catalogue, trials, cross_validated=True)


def _without(catalogue: Catalogue, texts: Collection[str]) -> Catalogue:
    def kept(examples: list[str]) -> list[str]:
        return [text for text in distinct(examples) if text.casefold() not in texts]

    peers = []
    for peer in catalogue.peers:
        skills = [one.model_copy(update={"examples": kept(one.examples)}) for one in peer.skills]
        peers.append(peer.model_copy(update={"skills": skills}))
    learned = {name: kept(examples) for name, examples in catalogue.learned.items()}
    return catalogue.replace(peers=peers, learned=learned)


def _thresholds(catalogue: Catalogue) -> list[float]:
    return sorted({*THRESHOLDS, catalogue.matching.threshold})


async def _try(
    matcher: Matcher, catalogue: Catalogue, index: str, case: Case, among: set[str] | None
) -> _Trial:
    thresholds = _thresholds(catalogue)
    verdicts, degraded = await matcher.verdicts(
        catalogue, index, case.text, None, thresholds, among
    )
    chosen = {
        threshold: next(iter(one.winners), None)
        for threshold, one in zip(thresholds, verdicts, strict=True)
    }
    matched = verdicts[thresholds.index(catalogue.matching.threshold)].break_tie({})
    return _Trial(case, next(iter(matched.matches), None), chosen, matched.shortlist, degraded)


def _share(facts: list[bool]) -> float | None:
    return sum(facts) / len(facts) if facts else None


def _report(
    catalogue: Catalogue, trials: list[_Trial], *, cross_validated: bool
) -> EvaluationReport:
    inside = [trial for trial in trials if trial.case.skill]
    outside = [trial for trial in trials if not trial.case.skill]
    scores = {
        threshold: Score(
            threshold=threshold,
            accuracy=_share([one.chosen[threshold] == one.case.skill for one in inside]),
            wrong_skill=_share(
                [one.chosen[threshold] not in (None, one.case.skill) for one in inside]
            ),
            out_of_scope_recall=_share([one.chosen[threshold] is None for one in outside]),
            wrong_deliveries=_share(
                [one.chosen[threshold] != one.case.skill for one in trials if one.chosen[threshold]]
            ),
        )
        for threshold in _thresholds(catalogue)
    }
    threshold = catalogue.matching.threshold
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    examples = {}
    for case, _, chosen, _, _ in inside if cross_validated else trials:
        if chosen[threshold] != case.skill:
            pairs[case.skill, chosen[threshold]] += 1
            examples[case.skill, chosen[threshold]] = case.text[:200]
    # Work sent to the wrong agent is worse than work refused, so it is listed first.
    worst = sorted(pairs, key=lambda pair: (pair[1] is None, -pairs[pair]))[:PAIRS_SHOWN]
    by_band = bands(
        (one.best.confidence, one.best.intent == one.case.skill) for one in trials if one.best
    )
    return EvaluationReport(
        **scores[threshold].model_dump(),
        cross_validated=cross_validated,
        in_scope=len(inside),
        out_of_scope=len(outside),
        top1=_share([bool(one.best and one.best.intent == one.case.skill) for one in inside]),
        reached=_share(
            [one.case.skill in (one.chosen[threshold], *one.shortlist) for one in inside]
        ),
        calibration_error=calibration_error(by_band),
        calibration=by_band,
        confused=[
            Confusion(expected=pair[0], matched=pair[1], count=pairs[pair], example=examples[pair])
            for pair in worst
        ],
        thresholds=list(scores.values()),
        degraded=next((trial.degraded for trial in trials if trial.degraded), None),
    )
