"""The order of the stages: override, accepted correction, keywords, learned matcher, tags."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from intentmesh_core.catalogue.matching_settings import LOWEST_THRESHOLD
from intentmesh_core.matching.rules import Findings, Hit
from intentmesh_core.model.answer import Match, Matched

CONFIDENT = 0.5
MATCHES_SHOWN = 5
# Gaps between scores, as in `Guess.gap`.
_TIE, _CLEAR_LEAD = 1e-6, 0.35
_MAX_TIED = 20  # a limit, because breaking a tie reads the health of each skill's peers


class Guess(NamedTuple):
    """One skill as the learned matcher sees it."""

    skill: str
    confidence: float
    method: str
    gap: float  # how far its score is below the best guess's, as a share of that
    near: bool  # it fits about as well as the best guess


class Verdict(NamedTuple):
    """The outcome of matching, before any tie is broken."""

    matches: list[Match]  # the most confident first
    # The skills that the deciding stage cannot tell apart, in order. Empty when nothing fits.
    winners: list[str]
    runner_up: str | None = None  # a skill that fits almost as well as the winner
    override_forbidden: bool = False

    def break_tie(self, success_rates: Mapping[str, float]) -> Matched:
        """Pick the winner with the highest success rate, or else the one listed first."""
        if not self.winners:
            shown = self.matches[:MATCHES_SHOWN]
            likely = [match for match in shown if match.confidence >= LOWEST_THRESHOLD]
            probable = len(likely) > 1 and sum(match.confidence for match in likely) >= CONFIDENT
            return Matched(
                matches=shown,
                reason=self._no_match_reason(),
                shortlist=[match.intent for match in likely if probable],
            )
        winner, runner_up = self.winners[0], self.runner_up
        if len(self.winners) > 1:
            winner = max(self.winners, key=lambda skill: success_rates.get(skill, 1.0))
            runner_up = next(skill for skill in self.winners if skill != winner)
        matches = self.matches
        if matches[0].intent != winner:
            matches = sorted(matches, key=lambda match: match.intent != winner)
            for match in matches:
                match.confidence = min(match.confidence, matches[0].confidence)
        reason = runner_up and (
            f"{winner!r} and {runner_up!r} fit almost equally well. Send `intent` to choose."
        )
        return Matched(intent=winner, matches=matches[:MATCHES_SHOWN], reason=reason)

    def _no_match_reason(self) -> str:
        if self.override_forbidden:
            return (
                "An operator's override reserves this text for a skill that policy or `recipient` "
                "keeps from this request. Ask an operator, or send `intent`."
            )
        fix = "Send `intent`, or add an example or a keyword to the skill that was meant."
        near = [match for match in self.matches[:2] if match.confidence >= LOWEST_THRESHOLD]
        if not near:
            return f"No skill fits the text. {fix}"
        closest = " and ".join(f"{m.intent!r} ({m.confidence:.2f})" for m in near)
        return f"No skill fits the text well enough. Closest: {closest}. {fix}"


def decide(
    findings: Findings,
    guesses: Sequence[Guess],
    *,
    rules_decide: bool,
    threshold: float,
    position: Mapping[str, int],
) -> Verdict:
    """Weigh what the rules found against the learned matcher's guesses, which come best first."""
    override, hits, by_tags, override_forbidden, accepted = findings
    if override_forbidden:
        return Verdict([], [], override_forbidden=True)
    learned = {guess.skill: guess for guess in guesses}
    deciding = hits if rules_decide else {}
    # An accepted correction comes before keywords and the learned matcher, because it is often
    # their mistake that was corrected.
    winners = [override] if override else [skill for skill in accepted if skill in learned]
    if not winners and deciding:
        with_keywords = {skill: hit for skill, hit in hits.items() if "keyword" in hit.methods}
        winners = _best_of(with_keywords, guesses, threshold, position)
    runner_up = None
    if not winners and guesses and guesses[0].confidence >= threshold:
        for guess in guesses:
            if guess.gap < _TIE:
                winners.append(guess.skill)
            elif guess.near and not runner_up:
                runner_up = guess.skill
    if not winners and deciding:
        winners = _best_of({skill: hits[skill] for skill in by_tags}, guesses, threshold, position)

    shown = [*winners, *list(learned)[:MATCHES_SHOWN]]
    if hits:
        shown += sorted(hits, key=lambda s: (-hits[s].score, position[s]))[:MATCHES_SHOWN]
    matches = []
    for skill in dict.fromkeys(shown):
        confidence, methods = 0.0, []
        if hit := hits.get(skill):
            confidence, methods = _rule_confidence(hit) if rules_decide else 0.0, [*hit.methods]
        if skill == override:
            confidence, methods = 1.0, ["override", *methods]
        if found := learned.get(skill):
            confidence = max(confidence, found.confidence)
            if found.confidence >= threshold or not methods:
                methods.append(found.method)
        confidence = round(confidence, 4)
        if confidence or skill in winners:
            matches.append(Match(intent=skill, confidence=confidence, methods=methods))
    matches.sort(key=attrgetter("confidence"), reverse=True)
    return Verdict(matches, winners, runner_up)


def _best_of(
    hits: Mapping[str, Hit], guesses: Sequence[Guess], threshold: float, position: Mapping[str, int]
) -> list[str]:
    """The skills with the top rule score, narrowed to any that the learned matcher prefers."""
    top = max((hit.score for hit in hits.values()), default=0)
    tied = sorted((s for s, hit in hits.items() if hit.score == top), key=position.__getitem__)
    close = {g.skill for g in guesses if g.gap < _CLEAR_LEAD and g.confidence >= threshold}
    return [skill for skill in tied if skill in close] or tied[:_MAX_TIED]


def _rule_confidence(hit: Hit) -> float:
    """Keywords give from 0.5 up to 1. Tags and types stay under 0.5, whatever their weights."""
    if "keyword" in hit.methods:
        return CONFIDENT + (1 - CONFIDENT) * hit.score / (1 + hit.score)
    return CONFIDENT * hit.score / (CONFIDENT / 2 + hit.score)
