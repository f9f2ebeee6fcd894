"""Step 2, plan: match the request to a skill, and find the peers that policy lets have it."""

from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any

from intentmesh.components.registry.registry import Snapshot
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.steps.match import (
    match_by_name,
    match_by_text,
    unhandled_parts,
    with_skill,
    with_stand_in,
)
from intentmesh.delegation.steps.payload import unfit_offers
from intentmesh.mesh import Mesh
from intentmesh.ports.immutable import immutable
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import none_permitted
from intentmesh_core.delivery.record import PEERS_NAMED
from intentmesh_core.model.answer import Decision, Exclusion, Matched
from intentmesh_core.model.conversation import RequestDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.policy import trust
from intentmesh_core.policy.abilities import describe_abilities
from intentmesh_core.policy.confirmation import Confirmation, confirmation_for
from intentmesh_core.policy.effects import effect_of, needs_approval

REASONS_KEPT = 20  # candidates, and exclusions, in a stored decision


@immutable
class Plan:
    matched: Matched
    offers: list[Offer] = field(default_factory=list)  # those that policy permits
    excluded: list[Exclusion] = field(default_factory=list)
    refusal: MeshError | None = None  # the answer, if nothing may be sent
    input_schema: dict[str, Any] | None = None  # if the refusal is that the payload breaks it
    confirmation: Confirmation | None = None  # what to ask, if the skill may not run on a guess
    needs_approval: bool = False

    @property
    def peer_ids(self) -> list[str]:
        """The first few peers, with one more than a message names to show that there are more."""
        return [peer.id for peer, _ in self.offers[: PEERS_NAMED + 1]]

    def is_repeatable(self, envelope: Envelope) -> bool:
        """Whether it is safe to run twice, whichever peer is chosen."""
        return envelope.retry_safe or all(skill.idempotent for _, skill in self.offers)

    def decision(self, **fields: object) -> Decision:
        return Decision.model_validate(
            {**self.matched.__dict__, "excluded": self.excluded} | fields
        )


def contenders(offers: Iterable[Offer]) -> list[Contender]:
    return [Contender.of(offer) for offer in offers]


def in_order_of_preference(offers: list[Offer], details: RequestDetails) -> list[list[Offer]]:
    """The groups to choose from in turn: the conversation's own peer, and then the others."""
    own = [offer for offer in offers if offer.peer.id == details.peer] if details.peer else []
    if not own or len(own) == len(offers):
        return [offers]
    return [own, [offer for offer in offers if offer.peer.id != details.peer]]


def _no_route(code: str, message: str) -> MeshError:
    return MeshError("no_route", code, message, http=404)


async def plan(
    mesh: Mesh,
    snapshot: Snapshot,
    caller: Caller,
    envelope: Envelope,
    refusal: MeshError | None,
    context: RequestContext,
) -> Plan:
    """Plan a delegation. A refusal, this step's or an earlier one's, is part of the plan."""
    if refusal is None:
        try:
            planned = await plan_or_raise(mesh, snapshot, caller, envelope, context)
            return await fit_payload(mesh, caller, envelope, context.origin.details, planned)
        except MeshError as error:
            refusal = error
    return Plan(Matched(intent=None), refusal=refusal)


async def fit_payload(
    mesh: Mesh, caller: Caller, envelope: Envelope, details: RequestDetails, planned: Plan
) -> Plan:
    """Exclude each peer whose input schema the payload breaks, and refuse it if it fits none."""
    if details.task_id or details.answers_question:  # an answer is not the skill's input
        return planned
    declared = [offer for offer in planned.offers if offer.skill.input_schema]
    unfit = (
        declared and not planned.refusal and await unfit_offers(mesh, caller.id, envelope, declared)
    )
    if not unfit:
        return planned
    excluded, ids = [*planned.excluded, *unfit], {each.peer for each in unfit}
    if len(unfit) < len(declared):
        offers = [offer for offer in planned.offers if offer.peer.id not in ids]
        return replace(planned, offers=offers, excluded=excluded)
    message = f"{unfit[0].reason} Nothing was sent. Make it fit `input_schema`."
    refusal, schema = invalid("bad_payload", message), declared[0].skill.input_schema
    return replace(planned, offers=[], excluded=excluded, refusal=refusal, input_schema=schema)


async def plan_or_raise(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope, context: RequestContext
) -> Plan:
    """Match, screen by policy, and ask to confirm a skill that may not run on a guess.

    Raises `MeshError` when the caller may not ask at all.
    """
    planned = await _match_and_screen(mesh, snapshot, caller, envelope, context)
    is_guess = not envelope.intent or context.intent_assumed
    if is_guess:
        planned = await _confirm_if_needed(mesh, snapshot, caller, envelope, planned)
    if planned.refusal or not (is_guess or context.picked):
        return planned
    if unhandled := await unhandled_parts(mesh, snapshot, caller, envelope, planned.offers):
        return replace(planned, matched=planned.matched.model_copy(update={"unhandled": unhandled}))
    return planned


async def _confirm_if_needed(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope, planned: Plan
) -> Plan:
    matched = planned.matched
    if envelope.intent and matched.intent:  # the mesh filled it in, so only the text counts
        if effect_of(snapshot.catalogue.offers[matched.intent]) == "read":
            return planned
        unpinned = envelope.model_copy(update={"recipient": None})
        by_text = await match_by_text(mesh, snapshot, caller, unpinned)
        matched = with_skill(by_text, matched.intent, "intent")
    confirmation = confirmation_for(snapshot.catalogue, caller, envelope, matched)
    if confirmation is None:
        return planned
    # A refusal by policy comes first, as there is no use in confirming what cannot run.
    barred = planned.refusal and planned.refusal.code != "no_match"
    refusal = planned.refusal if barred else confirmation.error
    return replace(planned, matched=matched, refusal=refusal, confirmation=confirmation)


async def _match_and_screen(
    mesh: Mesh, snapshot: Snapshot, caller: Caller, envelope: Envelope, context: RequestContext
) -> Plan:
    catalogue, recipient = snapshot.catalogue, envelope.recipient
    trust.check_not_denied(catalogue, caller)
    await _check_depth(mesh, catalogue, caller.id, envelope)
    if recipient and recipient not in catalogue.peer_by_id:
        reason = f"recipient: no peer has the id {recipient!r}. Leave it out, or register the peer."
        return Plan(Matched(intent=None, reason=reason), refusal=_no_route("no_recipient", reason))
    if envelope.intent:
        matched = match_by_name(catalogue, caller, envelope.intent)
    elif context.matched:
        matched = context.matched
        if matched.intent:
            trust.check_intent(caller, matched.intent)
    else:
        matched = await match_by_text(mesh, snapshot, caller, envelope)
        matched = with_stand_in(catalogue, caller, envelope, matched)
    offers = catalogue.offers.get(matched.intent or "", [])

    def exclude_all(refusal: MeshError) -> Plan:
        reason = refusal.message
        excluded = [Exclusion(peer=peer.id, code=refusal.code, reason=reason) for peer, _ in offers]
        return Plan(matched, [], excluded, refusal)

    if not catalogue.router.enabled:
        message = "The router is switched off. Set router.enabled to true."
        return exclude_all(MeshError("no_route", "router_disabled", message))
    if not matched.intent:
        reason = matched.reason or "No skill fits this text. Name an `intent`, or add examples."
        if (context.turn or context.thread) and not envelope.intent:  # a person is asking
            reason = describe_abilities(trust.usable_offers(catalogue, caller))
        return Plan(matched, refusal=_no_route("no_match", reason))
    if not (recipient or catalogue.router.fallback_to_peer):
        message = "router.fallback_to_peer is false, so the request must name a `recipient`."
        return exclude_all(_no_route("no_fallback", message))
    permitted, excluded = trust.screen(catalogue, caller.id, envelope, offers)
    details = context.origin.details
    if details.answers_question:  # a drained peer still finishes the task that it has open
        lifted = [one for one in excluded if (one.peer, one.code) == (details.peer, "drained")]
        permitted += [offer for offer in offers if lifted and offer.peer.id == details.peer]
        excluded = [one for one in excluded if one not in lifted]
    if envelope.respond_async and not permitted:  # a job waits in its backlog for a drain to end
        drained = {exclusion.peer for exclusion in excluded if exclusion.code == "drained"}
        permitted = [offer for offer in offers if offer.peer.id in drained]
    if permitted:
        return Plan(matched, permitted, excluded, needs_approval=needs_approval(offers))
    if recipient and all(peer.id != recipient for peer, _ in offers):
        # Leaving `recipient` out would send a call for staging's tool to production's.
        own = f"{recipient}.{matched.intent}"
        fix = f"Its skill is {own!r}." if own in catalogue.offers else "Leave `recipient` out."
        message = f"{recipient!r} does not offer {matched.intent!r}. {fix}"
        return Plan(matched, [], excluded, _no_route("not_offered", message))
    return Plan(matched, [], excluded, none_permitted(matched.intent, excluded, recipient))


async def _check_depth(mesh: Mesh, catalogue: Catalogue, sender: str, envelope: Envelope) -> None:
    depth, limit = envelope.auth.delegation_depth, catalogue.policy.max_depth
    if depth >= limit:
        chain = await mesh.budgets.chain(
            envelope.auth.root_request_id, depth, trust.chain_to(sender, envelope)
        )
        raise MeshError(
            "rejected",
            "too_deep",
            f"The request is at delegation depth {depth}, and policy.max_depth is {limit}. "
            f"Chain: {chain}. Stop delegating onward, or raise the limit.",
        )
