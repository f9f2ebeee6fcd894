"""Whether a turn of a conversation stays with the present skill, or moves to another.

Plain rules decide the clear cases. For the rest, a logistic model weighs the present skill against
one rival, the likeliest of the others.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.subject_weights import WEIGHTS
from intentmesh_core.matching.turn_wording import Wording, read_reply, read_turn, skill_names
from intentmesh_core.model.answer import Matched

# A text that names another skill moves at this confidence, if the present skill's is this low.
# So wide a gap needs no weighing of the turn's wording.
_NAMED_CONFIDENCE, _NO_FIT = 0.6, 0.05
_LEAST_CONFIDENCE = 0.15  # no wording moves a turn to a skill that fits worse than this
_RETURN_ODDS = 3  # how much a skill that the conversation was with before is preferred as the rival
_MAX_WORDS = 8  # a longer turn suggests a move, and the cap keeps length from deciding alone
_CAUSES_SHOWN = 2  # so that a reason stays one short sentence
# How a reason words the signals that are either true or false.
_CAUSES = {
    "names_rival": "it names that skill",
    "adds": "it adds a request",
    "seeks": "it asks for something new",
    "declines": "it declines the peer's offer",
    "offers_more": "the peer had asked what else it could do",
    "is_done": "the peer had finished",
    "refers": "it refers to something said before",
    "amends": "it amends the request",
    "asks": "the peer had asked a question",
}


class Subject(NamedTuple):
    # None: the turn is for none of the skills so far, and is handled as a first turn would be.
    intent: str | None
    reason: str  # a whole sentence, which the caller sees


class Contest(NamedTuple):
    """The present skill against its rival, before any weight applies."""

    rival: str
    share: float  # the rival's part of the confidence of all skills but the present one
    signals: dict[str, float]


def choose_subject(
    catalogue: Catalogue,
    text: str,
    matched: Matched,
    present: str,
    earlier: Collection[str],
    last_said: str,
    weights: Mapping[str, float] = WEIGHTS,
) -> Subject:
    """The skill for a turn that does not name one, and is not the answer to a peer's question.

    Args:
        catalogue: It gives the words that name each skill.
        text: The turn's text.
        matched: The match of that text alone, among all skills that the caller may use.
        present: The skill of the last turn.
        earlier: The conversation's other skills.
        last_said: The end of the peer's last reply, as text.
        weights: For each of `Contest.signals`.
    """
    if matched.intent == present:
        return Subject(present, f"The text is for {present!r}, as the last turn was.")
    wording = read_turn(text)
    if clear := _by_rule(catalogue, wording, matched, present):
        return clear
    found = contest(catalogue, wording, matched, present, earlier, last_said)
    if found is None or _confidence(matched, found.rival) < _LEAST_CONFIDENCE:
        return Subject(present, f"The text is not clearly for another skill than {present!r}.")
    if not (wording.length or found.signals["names_rival"]):
        return Subject(present, f"The text has no subject of its own, so it is for {present!r}.")

    parts = {name: weights[name] * value for name, value in found.signals.items()}
    chance = 0.5 + 0.5 * math.tanh(sum(parts.values()) / 2)
    fit = _fit(matched, found.rival, present)
    if chance <= 0.5:
        causes = _causes({name: -part for name, part in parts.items()})
        return Subject(present, f"The text is not clearly for {fit}{causes}.")
    is_sure = found.share > 0.5 and chance * found.share >= catalogue.matching.threshold
    if is_sure or found.rival == matched.intent:
        return Subject(found.rival, f"The text is for {fit}{_causes(parts)}.")
    return Subject(None, f"The text leaves {present!r}, but is not clearly for one other skill.")


def _by_rule(
    catalogue: Catalogue, wording: Wording, matched: Matched, present: str
) -> Subject | None:
    if present == catalogue.router.default_intent and (matched.intent or matched.shortlist):
        reason = f"The last turn was with the default skill, {present!r}, which takes only text"
        return Subject(None, f"{reason} that nothing else fits.")
    if matched.intent is None:
        if matched.barred and _names_only(catalogue, wording, matched.barred, present):
            return Subject(None, "The text is for a skill that this request may not use.")
        return None
    best = matched.matches[0]
    if "override" in best.methods or best.confidence == 1:
        return Subject(best.intent, f"The text is an override or an example of {best.intent!r}.")
    with_keyword = {match.intent for match in matched.matches if "keyword" in match.methods}
    if best.intent in with_keyword and present not in with_keyword:
        return Subject(best.intent, f"The text holds a keyword of {best.intent!r}.")
    is_clear = best.confidence >= _NAMED_CONFIDENCE and _confidence(matched, present) < _NO_FIT
    if is_clear and _names_only(catalogue, wording, best.intent, present):
        fit = _fit(matched, best.intent, present)
        return Subject(best.intent, f"The text is for {fit}: it names that skill.")
    return None


def _names_only(catalogue: Catalogue, wording: Wording, other: str, present: str) -> bool:
    """Whether the text names `other`, and neither names `present` nor asks about its work."""
    theirs, own = skill_names(catalogue, other), skill_names(catalogue, present)
    names_other, names_present = wording.stems & (theirs - own), wording.stems & (own - theirs)
    return bool(names_other) and not (names_present or wording.asks_about)


def contest(
    catalogue: Catalogue,
    wording: Wording,
    matched: Matched,
    present: str,
    earlier: Collection[str],
    last_said: str,
) -> Contest | None:
    """The rival and the model's inputs, or None if no other skill fits at all."""
    others = {
        match.intent: match.confidence * (_RETURN_ODDS if match.intent in earlier else 1)
        for match in matched.matches
        if match.intent != present and match.confidence
    }
    if not others:
        return None
    rival = max(others, key=others.__getitem__)
    confidence, reply = _confidence(matched, rival), read_reply(last_said)
    names = skill_names(catalogue, rival) - skill_names(catalogue, present)
    signals = {
        "intercept": 1,
        # The small numbers keep each logarithm finite.
        "rival_fit": math.log(confidence + 0.01),
        "rival_doubt": math.log(1.01 - confidence),
        "present_fit": math.log(_confidence(matched, present) + 0.002),
        "length": math.log1p(min(wording.length, _MAX_WORDS)),
        "names_rival": bool(names & wording.stems),
        "adds": wording.adds,
        "seeks": wording.seeks,
        "refers": wording.refers,
        "amends": wording.amends,
        "declines": wording.declines and reply.asks,
        **reply._asdict(),
    }
    return Contest(rival, others[rival] / sum(others.values()), signals)


def _confidence(matched: Matched, intent: str) -> float:
    return next((match.confidence for match in matched.matches if match.intent == intent), 0)


def _fit(matched: Matched, rival: str, present: str) -> str:
    theirs, own = _confidence(matched, rival), _confidence(matched, present)
    return f"{rival!r} ({theirs:.2f}, against {own:.2f} for {present!r})"


def _causes(parts: Mapping[str, float]) -> str:
    """The signals that added most, as the end of a sentence."""
    names = sorted((name for name in _CAUSES if parts[name] > 0), key=lambda name: -parts[name])
    causes = ", and ".join(_CAUSES[name] for name in names[:_CAUSES_SHOWN])
    return causes and f": {causes}"
