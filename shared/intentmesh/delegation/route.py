"""The dry run: where a request would go now, and why. It plans exactly as a delegation does."""

from contextlib import suppress
from dataclasses import replace

from intentmesh.delegation.conversations.addressing import address
from intentmesh.delegation.conversations.joining import join
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.steps.plan import (
    Plan,
    contenders,
    fit_payload,
    in_order_of_preference,
    plan_or_raise,
)
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.balancing.explanation import traffic_note
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.answer import Choice, Decision, Exclusion, Matched, Problem
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.policy import trust
from intentmesh_core.policy.confirmation import approved_entry, choice_of
from intentmesh_core.policy.effects import needs_approval


def _is_local(catalogue: Catalogue, sender: str, envelope: Envelope, matched: Matched) -> bool:
    """Whether the sender offers the skill itself, and so need not delegate."""
    if not matched.intent or envelope.recipient not in (None, sender):
        return False
    if envelope.candidates is not None and sender not in envelope.candidates:
        return False
    if needs_approval(catalogue.offers[matched.intent]):  # only the mesh can hold a call
        return False
    confidence = next(m.confidence for m in matched.matches if m.intent == matched.intent)
    return confidence >= catalogue.router.local_confidence_threshold and any(
        peer.id == sender for peer, _ in catalogue.offers.get(matched.intent, ())
    )


async def route(
    mesh: Mesh, caller: Caller, envelope: Envelope, *, with_limits: bool = True
) -> Decision:
    """Explain what delegating would do. Nothing is sent, counted or stored.

    Without `with_limits`, the caller's rate and budgets leave no peer out.
    """
    snapshot = await mesh.registry.current()
    catalogue = snapshot.catalogue
    asked_by_operator = caller.is_operator
    caller = trust.acting_caller(catalogue, caller, envelope.sender)
    envelope, context = await join(mesh, catalogue, caller.id, envelope, RequestContext())
    if not envelope.auth.token:  # a dry run needs no user's token to show a `forward` peer
        auth = envelope.auth.model_copy(update={"token": "-"})
        envelope = envelope.model_copy(update={"auth": auth})
    if context.turn:
        envelope, context, _ = await address(
            mesh, snapshot, caller, envelope, context, context.turn
        )
    planned = await plan_or_raise(mesh, snapshot, caller, envelope, context)
    local = _is_local(catalogue, caller.id, envelope, planned.matched)
    if not local:
        # A payload may be written once its schema is known, so only one that is given is checked.
        if envelope.payload_to_write is not None:
            planned = await fit_payload(mesh, caller, envelope, context.origin.details, planned)
        if with_limits:
            with suppress(StoreUnavailable):  # the rest of a dry run needs no store
                planned = await _within_limits(mesh, catalogue, caller, planned)
    if asked_by_operator and planned.refusal and (barred := planned.matched.barred):
        planned = replace(planned, refusal=_barred(caller, envelope, barred))
    return await _explain(mesh, catalogue, caller, context, planned, local=local)


def _barred(caller: Caller, envelope: Envelope, intent: str) -> MeshError:
    if caller.may_use(intent):
        message = f"The text is for {intent!r}, which {envelope.recipient!r} does not offer."
        return forbidden("not_offered", message)
    message = f"The text is for {intent!r}, which {caller.id!r} may not use."
    return forbidden("intent_not_allowed", f"{message} Add it to that caller's `allow`.")


async def _within_limits(mesh: Mesh, catalogue: Catalogue, caller: Caller, planned: Plan) -> Plan:
    """The plan without the peers that the caller cannot pay for, or refused if it may not call."""
    if past_rate := await mesh.budgets.foresee_rate(caller):
        return replace(planned, offers=[], refusal=past_rate)
    refusals = await mesh.budgets.foresee_spend(caller, catalogue.policy, planned.offers)
    if not refusals:
        return planned
    offers = [offer for offer in planned.offers if offer.peer.id not in refusals]
    unpaid = [
        Exclusion(peer=peer, code=why.code, reason=why.message) for peer, why in refusals.items()
    ]
    cheapest = min(planned.offers, key=lambda offer: offer.skill.cost_usd)
    refusal = planned.refusal if offers else refusals[cheapest.peer.id]
    return replace(planned, offers=offers, excluded=[*planned.excluded, *unpaid], refusal=refusal)


async def _explain(
    mesh: Mesh,
    catalogue: Catalogue,
    caller: Caller,
    context: RequestContext,
    planned: Plan,
    *,
    local: bool,
) -> Decision:
    for offers in in_order_of_preference(planned.offers, context.origin.details):
        ranking = await mesh.health.rank(contenders(offers), catalogue.router, caller.id)
        if ranking.candidates:
            break
    matched, refusal = planned.matched, None if local else planned.refusal
    asking = planned.confirmation if local or (refusal and refusal.status == "confirm") else None
    if asking:
        refusal = None
    return planned.decision(
        decision="local" if local else "peer" if ranking.candidates else "none",
        candidates=ranking.candidates,
        traffic_note=traffic_note(ranking.candidates),
        weights=vars(catalogue.router.weights),
        excluded=[*planned.excluded, *ranking.excluded],
        reason=asking.error.message if asking else refusal.message if refusal else matched.reason,
        refusal=refusal and Problem(code=refusal.code, message=refusal.message),
        turn=context.turn and context.turn.report,
        confirm=asking is not None,
        choices=asking.choices if asking else [],
        needs_approval=planned.needs_approval,
        skill=_chosen_skill(catalogue, matched),
    )


def _chosen_skill(catalogue: Catalogue, matched: Matched) -> Choice | None:
    for match in matched.matches:
        if match.intent == matched.intent:
            return choice_of(catalogue, approved_entry(catalogue, match.intent), match.confidence)
    return None
