"""Measuring conversations: whether each turn reaches its skill, given where the last ones went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from intentmesh.admin.evaluating.cases import Case
from intentmesh.admin.evaluating.evaluation import PAIRS_SHOWN, Confusion, Progress
from intentmesh.components.registry.matcher import Matcher
from intentmesh.delegation.steps.match import with_stand_in
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.matching.subject import choose_subject
from intentmesh_core.matching.subject_weights import WEIGHTS
from intentmesh_core.model.answer import Matched
from intentmesh_core.model.envelope import Envelope

Kind = Literal["first", "follow_up", "switch"]


class MatchedTurn(NamedTuple):
    case: Case
    matched: Matched  # its text alone


class TurnScore(BaseModel, defer_build=True):
    """Shares from 0 to 1, or None when there is no such turn."""

    turns: int
    accuracy: float | None
    wrong_skill: float | None  # the rest went to no skill


class DialogueReport(TurnScore):
    dialogues: int
    kinds: dict[Kind, TurnScore]
    out_of_scope_recall: float | None
    wrong_deliveries: float | None
    confused: list[Confusion]
    degraded: str | None


class _TurnTrial(NamedTuple):
    case: Case
    kind: Kind
    chosen: str | None

    @property
    def is_right(self) -> bool:
        return self.chosen in (self.case.skill, *self.case.accept)


async def match_dialogues(
    matcher: Matcher, catalogue: Catalogue, cases: Sequence[Case], progress: Progress
) -> list[list[MatchedTurn]]:
    """Match each text alone, and group the turns. A case with no `dialogue` is a first turn."""
    index = await matcher.prepare(catalogue, None)
    dialogues: dict[str | int, list[MatchedTurn]] = defaultdict(list)
    for done, case in enumerate(cases, 1):
        (verdict,), degraded = await matcher.verdicts(
            catalogue, index, case.text, None, [catalogue.matching.threshold]
        )
        matched = verdict.break_tie({})
        matched.degraded = degraded
        dialogues[case.dialogue or done].append(MatchedTurn(case, matched))
        progress(done, len(cases))
    return list(dialogues.values())


def score_dialogues(
    catalogue: Catalogue,
    dialogues: Sequence[Sequence[MatchedTurn]],
    weights: Mapping[str, float] = WEIGHTS,
) -> DialogueReport:
    trials = [trial for turns in dialogues for trial in _play(catalogue, turns, weights)]
    kinds: tuple[Kind, ...] = ("first", "follow_up", "switch")
    wrong = [trial for trial in trials if not trial.is_right]
    pairs = Counter((trial.case.skill, trial.chosen) for trial in wrong)
    examples = {(trial.case.skill, trial.chosen): trial.case.text[:200] for trial in wrong[::-1]}
    degraded = (turn.matched.degraded for turns in dialogues for turn in turns)
    return DialogueReport(
        **_score(trials).model_dump(),
        dialogues=len(dialogues),
        kinds={kind: _score([one for one in trials if one.kind == kind]) for kind in kinds},
        out_of_scope_recall=_share(one.is_right for one in trials if not one.case.skill),
        wrong_deliveries=_share(not one.is_right for one in trials if one.chosen),
        confused=[
            Confusion(expected=pair[0], matched=pair[1], count=count, example=examples[pair])
            for pair, count in pairs.most_common(PAIRS_SHOWN)
        ],
        degraded=next(filter(None, degraded), None),
    )


def _play(
    catalogue: Catalogue, turns: Sequence[MatchedTurn], weights: Mapping[str, float]
) -> Iterator[_TurnTrial]:
    """Route the turns in order. Each goes on from where the last one went, right or wrong."""
    anyone, no_recipient = Caller.model_construct(id="eval"), Envelope.model_construct()
    present, used, said, expected = None, set[str](), "", None
    for at, (case, matched) in enumerate(turns):
        chosen = None
        if present:
            earlier = used - {present}
            chosen, _ = choose_subject(
                catalogue, case.text, matched, present, earlier, said, weights
            )
        chosen = chosen or with_stand_in(catalogue, anyone, no_recipient, matched).intent
        later: Kind = "follow_up" if case.skill == expected else "switch"
        yield _TurnTrial(case, later if at else "first", chosen)
        if chosen:
            present = chosen
            used.add(chosen)
        said, expected = case.reply, case.skill or expected


def _score(trials: Sequence[_TurnTrial]) -> TurnScore:
    return TurnScore(
        turns=len(trials),
        accuracy=_share(one.is_right for one in trials),
        wrong_skill=_share(bool(one.chosen) and not one.is_right for one in trials),
    )


def _share(facts: Iterable[bool]) -> float | None:
    found = list(facts)
    return sum(found) / len(found) if found else None
