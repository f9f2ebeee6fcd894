"""The dry run: where a request would go now, and why. It plans exactly as a delegation does."""

from intentmesh.delegation.conversations.addressing import address
from intentmesh.delegation.conversations.joining import join
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.steps.plan import contenders, in_order_of_preference, plan_or_raise
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.answer import Decision, Matched
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.policy import trust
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


async def route(mesh: Mesh, caller: Caller, envelope: Envelope) -> Decision:
    """Explain what delegating would do. Nothing is sent, counted or stored."""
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
    for offers in in_order_of_preference(planned.offers, context.origin.details):
        ranking = await mesh.health.rank(contenders(offers), catalogue.router, caller.id)
        if ranking.candidates:
            break
    local = _is_local(catalogue, caller.id, envelope, planned.matched)
    reason = planned.refusal.message if planned.refusal and not local else planned.matched.reason
    if asked_by_operator and (barred := planned.matched.barred):
        reason = (
            f"The text is for {barred!r}, which is barred: `allow` of {caller.id!r}, or "
            "`recipient`, leaves it out."
        )
    is_asked = local or (planned.refusal and planned.refusal.status == "confirm")
    asking = planned.confirmation if is_asked else None
    return planned.decision(
        decision="local" if local else "peer" if ranking.candidates else "none",
        candidates=ranking.candidates,
        weights=vars(catalogue.router.weights),
        excluded=[*planned.excluded, *ranking.excluded],
        reason=asking.error.message if asking else reason,
        turn=context.turn and context.turn.report,
        confirm=asking is not None,
        choices=asking.choices if asking else [],
    )
