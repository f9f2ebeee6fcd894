"""The order of the stages: override, accepted correction, keywords, learned matcher, tags."""

import math
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from intentmesh_core.catalogue.matching_settings import LOWEST_THRESHOLD
from intentmesh_core.matching.rules import Findings, Hit
from intentmesh_core.model.answer import Match, Matched

CONFIDENT = 0.5  # likelier right than wrong. It is what a keyword alone gives.
KEYWORD_CEILING = 0.9  # the most that a skill gets when a keyword is its best evidence
MATCHES_SHOWN = 5
# The best few skills are offered as choices if their confidences add up to this. It is low because
# a needless question costs much less than a refusal of something that the mesh can do.
_WORTH_ASKING = 0.2
_LEAST_CHOICE = 0.01  # the part of that sum below which a skill is not offered
_MAJORITY = 0.5  # the share that a learned match needs: likelier than all other skills together
# Shares as a fraction of the best guess's. A skill above the first fits almost as well, and is
# named as the runner-up. One below the second is clearly worse, and loses a tie between keywords.
_NEAR, _CONTENDING = 0.5, 0.1
_MAX_TIED = 20  # a limit, because breaking a tie reads the health of each skill's peers


class Guess(NamedTuple):
    """One skill as the learned matcher sees it."""

    skill: str
    confidence: float
    method: str
    share: float  # its confidence if one of the guesses is sure to be right
    # These two are about the best guess.
    grounded: bool = True  # if it is not, no guess is chosen
    by_keyword: bool = False  # its closest text is a keyword, so it tells the rules nothing new


class Estimate(NamedTuple):
    """What the stages give one skill, before the confidences are made to add up."""

    skill: str
    confidence: float
    methods: list[str]


class Verdict(NamedTuple):
    """The outcome of matching, before any tie is broken."""

    estimates: list[Estimate]  # the most confident first
    # The skills that the deciding stage cannot tell apart, in order. Empty when nothing fits.
    winners: list[str]
    runner_up: str | None = None  # a skill that fits almost as well as the winner
    shortlist: Sequence[str] = ()  # as in `Matched`
    barred: str | None = None  # as in `Matched`

    def matches(self, winner: str | None, limit: int) -> list[Match]:
        """The best skills, with `winner` first. The rest divide what confidence it leaves."""
        ordered = sorted(self.estimates, key=lambda estimate: estimate.skill != winner)
        if not ordered:
            return []
        best, rest = ordered[0].confidence, sum(one.confidence for one in ordered[1:])
        scale = (1 - best) / rest if best + rest > 1 else 1
        return [
            Match(
                intent=skill,
                confidence=_rounded_down(min(best, confidence * scale) if at else best),
                methods=methods,
            )
            for at, (skill, confidence, methods) in enumerate(ordered[:limit])
        ]

    def break_tie(self, success_rates: Mapping[str, float]) -> Matched:
        """Pick the winner with the highest success rate, or else the one listed first."""
        winner = max(self.winners, key=lambda skill: success_rates.get(skill, 1.0), default=None)
        matches = self.matches(winner, MATCHES_SHOWN)
        if not winner:
            shortlist = [match.intent for match in matches if match.intent in self.shortlist]
            reason = self._no_match_reason(matches)
            return Matched(matches=matches, reason=reason, shortlist=shortlist, barred=self.barred)
        runner_up = next((skill for skill in self.winners if skill != winner), self.runner_up)
        almost = runner_up and (
            f"{winner!r} and {runner_up!r} fit almost equally well. Send `intent` to choose."
        )
        return Matched(intent=winner, matches=matches, reason=almost)

    def _no_match_reason(self, matches: list[Match]) -> str:
        if self.barred:
            return (
                "The text is for a skill that policy or `recipient` keeps from this request. "
                "Ask an operator, or send `intent`."
            )
        fix = "Send `intent`, or add an example or a keyword to the skill that was meant."
        near = [match for match in matches[:2] if match.confidence >= LOWEST_THRESHOLD]
        if not near:
            return f"No skill fits the text. {fix}"
        closest = " and ".join(f"{m.intent!r} ({m.confidence:.2f})" for m in near)
        return f"No skill fits the text well enough. Closest: {closest}. {fix}"


def contends(guesses: Sequence[Guess], allowed: Collection[str]) -> bool:
    """Whether a skill in `allowed` fits about as well as the best of all."""
    return any(skill in allowed for skill in _within(guesses, _NEAR))


def _within(guesses: Sequence[Guess], fraction: float) -> list[str]:
    """The skills whose share is at least `fraction` of the best one's."""
    return [guess.skill for guess in guesses if guess.share >= fraction * guesses[0].share]


def is_chosen(guesses: Sequence[Guess], threshold: float) -> bool:
    """Whether the best guess is good enough to act on."""
    return any(
        best.grounded and best.confidence >= threshold and best.share > _MAJORITY
        for best in guesses[:1]
    )


def decide(
    findings: Findings,
    guesses: Sequence[Guess],
    *,
    allowed: Collection[str] | None,
    rules_decide: bool,
    threshold: float,
    position: Mapping[str, int],
) -> Verdict:
    """Weigh what the rules found against the learned matcher's guesses, which come best first.

    A guess outside `allowed` is never shown. If it is the best one, no lesser guess or tag decides.
    """
    if findings.barred_override:
        return Verdict([], [], barred=findings.barred_override)
    barred = findings.barred_keyword if rules_decide else None
    if allowed is not None:
        if guesses and guesses[0].skill not in allowed:
            barred = guesses[0].skill if guesses[0].confidence >= LOWEST_THRESHOLD else barred
        guesses = [guess for guess in guesses if guess.skill in allowed]
    hits = findings.hits if rules_decide else {}
    # An accepted correction comes before keywords and the learned matcher, because it is often
    # their mistake that was corrected.
    certain = (
        [findings.override]
        if findings.override
        else [guess.skill for guess in guesses if guess.skill in findings.accepted]
    )
    winners, runner_up = certain, None
    if not winners and hits and not findings.barred_keyword:
        with_keywords = {skill: hit for skill, hit in hits.items() if "keyword" in hit.methods}
        winners = _best_of(with_keywords, guesses, threshold, position)
    if not winners and is_chosen(guesses, threshold):
        winners, runner_up = [guesses[0].skill], next(iter(_within(guesses, _NEAR)[1:]), None)
    if not winners and hits and not barred:
        tagged = {skill: hits[skill] for skill in findings.by_tags}
        winners = _best_of(tagged, guesses, threshold, position)

    estimates = _estimates(findings, guesses, certain, rules_decide, threshold, position)
    if winners:
        return Verdict(estimates, winners, runner_up)
    shortlist = () if barred else _shortlist(guesses)
    return Verdict(estimates, [], shortlist=shortlist, barred=barred)


def _shortlist(guesses: Sequence[Guess]) -> list[str]:
    """The best few skills, if together they are likely enough to be worth a question."""
    few = guesses[:MATCHES_SHOWN]
    total = sum(guess.confidence for guess in few)
    if total < _WORTH_ASKING:
        return []
    return [guess.skill for guess in few if guess.confidence >= _LEAST_CHOICE * total]


def _estimates(
    findings: Findings,
    guesses: Sequence[Guess],
    certain: list[str],
    rules_decide: bool,
    threshold: float,
    position: Mapping[str, int],
) -> list[Estimate]:
    """Give each skill the most that any stage gives it, and list the stages that found it."""
    hits, learned = findings.hits, {guess.skill: guess for guess in guesses}
    by_score = sorted(hits, key=lambda skill: (-hits[skill].score, position[skill]))
    estimates = []
    for skill in dict.fromkeys([*certain, *learned, *by_score]):
        confidence, methods = 0.0, ["override"] if skill == findings.override else []
        if hit := hits.get(skill):
            confidence = _rule_confidence(hit) if rules_decide else 0.0
            methods += hit.methods
        if guess := learned.get(skill):
            confidence = max(confidence, guess.confidence)
            if guess.confidence >= threshold or not methods:
                methods.append(guess.method)
        if skill in certain:
            confidence = 1 / len(certain)
        estimates.append(Estimate(skill, confidence, methods))
    estimates.sort(key=attrgetter("confidence"), reverse=True)
    return estimates


def _best_of(
    hits: Mapping[str, Hit], guesses: Sequence[Guess], threshold: float, position: Mapping[str, int]
) -> list[str]:
    """The skills with the top rule score, narrowed to any that the learned matcher prefers."""
    top = max((hit.score for hit in hits.values()), default=0)
    tied = sorted((s for s, hit in hits.items() if hit.score == top), key=position.__getitem__)
    prefers = is_chosen(guesses, threshold) and not guesses[0].by_keyword
    close = _within(guesses, _CONTENDING) if prefers else []
    return [skill for skill in tied if skill in close] or tied[:_MAX_TIED]


def _rule_confidence(hit: Hit) -> float:
    """Keywords give 0.5, however many. Tags and types give less, whatever their weights.

    A rule sees a word, not what is asked about it, so only the learned matcher can give more.
    """
    return CONFIDENT if "keyword" in hit.methods else CONFIDENT * hit.score / (1 + hit.score)


def _rounded_down(confidence: float) -> float:
    """Cut to four places, so that rounding lifts no sum above 1 and nothing over a threshold."""
    return math.floor(confidence * 10_000) / 10_000
