"""The order of the stages: override, accepted correction, keywords, learned matcher, tags."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from intentmesh_core.catalogue.matching_settings import LOWEST_THRESHOLD
from intentmesh_core.matching.rules import Findings, Hit
from intentmesh_core.model.answer import Match, Matched

CONFIDENT = 0.5
MATCHES_SHOWN = 5
_TIE, _CLEAR_LEAD = 1e-6, 0.35
_MOST_TIED = 20  # each costs a read of its peers' health


class Guess(NamedTuple):
    """One skill as the learned matcher sees it."""

    skill: str
    confidence: float
    method: str
    behind: float  # how far its score is below the best guess's, as a share of that
    near: bool  # it fits about as well as the best guess


class Verdict(NamedTuple):
    matches: list[Match]  # the most confident first
    # The skills that the deciding stage cannot tell apart, in order. Empty when nothing fits.
    winners: list[str]
    rival: str | None = None
    barred: bool = False

    def settle(self, success_rates: Mapping[str, float]) -> Matched:
        """A tie goes to the higher success rate, then to the skill listed first."""
        if not self.winners:
            return Matched(
                intent=None, matches=self.matches[:MATCHES_SHOWN], reason=self._why_not()
            )
        winner, rival = self.winners[0], self.rival
        if len(self.winners) > 1:
            winner = max(self.winners, key=lambda skill: success_rates.get(skill, 1.0))
            rival = next(skill for skill in self.winners if skill != winner)
        matches = self.matches
        if matches[0].intent != winner:
            matches = sorted(matches, key=lambda match: match.intent != winner)
            for match in matches:
                match.confidence = min(match.confidence, matches[0].confidence)
        reason = rival and (
            f"{winner!r} and {rival!r} fit almost equally well. Send `intent` to choose."
        )
        return Matched(intent=winner, matches=matches[:MATCHES_SHOWN], reason=reason)

    def _why_not(self) -> str:
        if self.barred:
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
    override, hits, by_tags, barred, accepted = findings
    if barred:
        return Verdict([], [], barred=True)
    learned = {guess.skill: guess for guess in guesses}
    deciding = hits if rules_decide else {}
    # What was corrected is often a keyword's doing, or another skill's example.
    winners = [override] if override else [skill for skill in accepted if skill in learned]
    if not winners and deciding:
        worded = {skill: hit for skill, hit in hits.items() if "keyword" in hit.methods}
        winners = _best_of(worded, guesses, threshold, position)
    rival = None
    if not winners and guesses and guesses[0].confidence >= threshold:
        for guess in guesses:
            if guess.behind < _TIE:
                winners.append(guess.skill)
            elif guess.near and not rival:
                rival = guess.skill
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
            confidence = found.confidence if found.confidence > confidence else confidence
            if found.confidence >= threshold or not methods:
                methods.append(found.method)
        confidence = round(confidence * 1e4) / 1e4  # several times as fast as round(x, 4)
        if confidence or skill in winners:
            matches.append(Match(intent=skill, confidence=confidence, methods=methods))
    matches.sort(key=attrgetter("confidence"), reverse=True)
    return Verdict(matches, winners, rival)


def _best_of(
    hits: Mapping[str, Hit], guesses: Sequence[Guess], threshold: float, position: Mapping[str, int]
) -> list[str]:
    """Those with the top score; of them, any that the learned matcher clearly prefers."""
    top = max((hit.score for hit in hits.values()), default=0)
    tied = sorted((s for s, hit in hits.items() if hit.score == top), key=position.__getitem__)
    close = {g.skill for g in guesses if g.behind < _CLEAR_LEAD and g.confidence >= threshold}
    return [skill for skill in tied if skill in close] or tied[:_MOST_TIED]


def _rule_confidence(hit: Hit) -> float:
    """Keywords give from 0.5 up to 1. Tags and types stay under 0.5, whatever their weights."""
    if "keyword" in hit.methods:
        return CONFIDENT + (1 - CONFIDENT) * hit.score / (1 + hit.score)
    return CONFIDENT * hit.score / (CONFIDENT / 2 + hit.score)
