"""The one rule for when a skill that the mesh chose may run, and when the caller must confirm it.

It applies whenever the caller did not name the skill, however the mesh arrived at it.
"""

from typing import NamedTuple

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller, Skill
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.answer import Choice, Matched
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.model.values import EFFECT_RANK
from intentmesh_core.policy import trust
from intentmesh_core.policy.doubts import Doubt, doubt_about
from intentmesh_core.policy.effects import effect_of, needs_approval
from intentmesh_core.policy.picks import meant_by_yes

WORTH_OFFERING = 0.05  # the confidence at which another skill is offered beside the best

_DOUBTS: dict[Doubt, str] = {
    "negation": "may say not to do it",
    "question": "may only ask about it",
    "second_request": "may ask for a second thing too",
}


class Confirmation(NamedTuple):
    """What the caller is asked."""

    choices: list[Choice]  # best first
    cause: str
    request: str  # its text

    @property
    def error(self) -> MeshError:
        meant = meant_by_yes(self.choices, self.request)
        asked = f"Run {meant!r}?" if meant else "Which should run?"
        if len(self.choices) > 1 or not meant:
            listed = (
                f"{place}. {one.intent!r} ({one.effect})"
                for place, one in enumerate(self.choices, 1)
            )
            asked += f" The choices are: {'; '.join(listed)}."
        advice = "To go ahead, send the request again with `intent`."
        return MeshError("confirm", "confirm", f"Nothing ran: {self.cause}. {asked} {advice}")


def confirmation_for(
    catalogue: Catalogue, caller: Caller, envelope: Envelope, matched: Matched
) -> Confirmation | None:
    """What to ask before acting on `matched`. None if it may run, or there is nothing to offer."""
    confidences = {match.intent: match.confidence for match in matched.matches}
    if winner := matched.intent:
        cause = why_not_run(catalogue, winner, confidences.get(winner, 0), envelope.text or "")
        if cause is None:
            return None
        others = [name for name in confidences if confidences[name] >= WORTH_OFFERING]
    else:
        cause, others = "no single skill fits the text well enough", matched.shortlist

    def is_usable(intent: str) -> bool:
        offers = catalogue.offers.get(intent, [])
        return caller.may_use(intent) and any(
            trust.screen(catalogue, caller.id, envelope, offers)[0]
        )

    names = dict.fromkeys([*([winner] if winner else []), *filter(is_usable, others)])
    choices = [
        choice_of(catalogue, approved_entry(catalogue, name), confidences.get(name, 0))
        for name in names
    ]
    # Of two that are as likely, the one that changes less comes first.
    choices.sort(key=lambda choice: (-choice.confidence, EFFECT_RANK[choice.effect]))
    return Confirmation(choices, cause, envelope.text or "") if choices else None


def why_not_run(catalogue: Catalogue, intent: str, confidence: float, text: str) -> str | None:
    """Why a skill that the caller did not name must be confirmed. None if it may run."""
    offers = catalogue.offers.get(intent, [])
    effect = effect_of(offers)
    if effect == "read":
        return None
    doubt = doubt_about(text, [skill for _, skill in offers])
    if doubt:
        kind = "counts as destructive" if effect == "destructive" else "changes something"
        return f"{intent!r} {kind}, and the text {_DOUBTS[doubt]}"
    if effect == "destructive":
        return f"{intent!r} counts as destructive, so text alone never starts it"
    if confidence < catalogue.matching.write_threshold:
        return f"{intent!r} changes something, and the match is not sure enough ({confidence:.2f})"
    return None


def job_refusal(catalogue: Catalogue, job: Record) -> MeshError | None:
    """Why a job may not start, if its skill became stricter while it waited."""
    intent = job.answer.intent or ""
    offers = catalogue.offers.get(intent)
    if not offers or job.state != "queued" or job.approval:
        return None
    if needs_approval(offers):
        message = f"{intent!r} now needs an operator's approval, so nothing ran. Send it again."
        return forbidden("approval_required", message)
    if job.guessed and effect_of(offers) == "destructive":
        message = f"{intent!r} is now destructive, so nothing ran. Send it again with `intent`."
        return forbidden("effect_changed", message)
    return None


def approved_entry(catalogue: Catalogue, intent: str) -> Skill:
    """The skill as a peer that gets work describes it. An unapproved peer's words are unchecked."""
    offers, anyone = catalogue.offers[intent], Envelope(intent=intent, classification="public")
    return (trust.screen(catalogue, "", anyone, offers)[0] or offers)[0].skill


def input_schema_of(catalogue: Catalogue, skill: Skill) -> dict[str, object]:
    """The skill's own schema, or else one that another peer has for the same id."""
    others = (offer.skill.input_schema for offer in catalogue.offers[skill.id])
    return skill.input_schema or next(filter(None, others), {})


def choice_of(catalogue: Catalogue, skill: Skill, confidence: float) -> Choice:
    return Choice(
        intent=skill.id,
        confidence=confidence,
        description=skill.description,
        effect=effect_of(catalogue.offers[skill.id]),
        input_schema=input_schema_of(catalogue, skill),
    )
