"""Gives a key to a request that has none, if its skill changes something and it may be a retry.

Chat and MCP clients have no field for a key, and an HTTP library or a proxy may send their request
again. The first one's key is stored under a digest of the request, where any instance finds it.
"""

from dataclasses import replace

from pydantic_core import to_json

from intentmesh.delegation.request import AdmittedRequest, Arrival, RequestContext
from intentmesh.delegation.steps.plan import Plan
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, new_token
from intentmesh.ports.update import update
from intentmesh_core.delivery.record import REPLAY_S, record_id
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.policy.effects import effect_of
from intentmesh_core.policy.users import user_of

RETRY_WINDOW_S = 300  # after an outcome. It covers the longest back-off of common HTTP libraries.


async def with_turn_key(
    mesh: Mesh, caller_id: str, envelope: Envelope, context: RequestContext, arrival: Arrival
) -> Envelope:
    """Give a turn its key at once, whatever its skill, since the first try moves its conversation.

    Without one, a retry would count as a further turn, and a second "yes" as a request of its own.
    """
    if envelope.key or not (envelope.conversation_id or envelope.follows):
        return envelope
    key = await _key_for(mesh, caller_id, envelope, context, arrival)
    return envelope.model_copy(update={"idempotency_key": key})


async def with_retry_key(mesh: Mesh, request: AdmittedRequest, planned: Plan) -> AdmittedRequest:
    """The request with a key of its own, or with that of the request which it repeats."""
    envelope, context = request.envelope, request.context
    if envelope.key or planned.refusal:
        return request
    if effect_of(planned.offers) == "read" or planned.is_repeatable(envelope):
        return request
    context = replace(context, fingerprint=context.fingerprint or envelope.fingerprint())
    key = await _key_for(mesh, request.caller.id, envelope, context, request.arrival)
    if (held := context.held_turn) and held.pending:
        held.shares_key = True
        held.pending = held.pending.model_copy(
            update={"record_id": record_id(request.caller.id, key)}
        )
    return replace(
        request,
        envelope=envelope.model_copy(update={"idempotency_key": key}),
        context=context,
    )


async def _key_for(
    mesh: Mesh, caller_id: str, envelope: Envelope, context: RequestContext, arrival: Arrival
) -> str:
    """Raises `StoreUnavailable`, and nothing may be sent without a key."""
    fingerprint = context.fingerprint or envelope.fingerprint()
    same = [caller_id, user_of(envelope.auth.token), context.retry_scope, fingerprint]
    place = Key(f"resent#{short_digest(to_json(same))}")
    key = arrival.request_id

    async def choose(earlier: Item | None) -> Item | None:
        nonlocal key
        if earlier and await _may_be_retried(mesh, caller_id, earlier):
            key = earlier.labels["key"]
            return None
        key, now = arrival.request_id, mesh.clock.now()
        expires_at = arrival.limits.deadline + REPLAY_S
        return Item(place, b"", new_token(), expires_at, {"key": key, "at": str(now)})

    # The claim that follows is flushed to disk, which makes this write durable too.
    await update(mesh.store.table, place, choose, current=None, sync=False, resend=True)
    return key


async def _may_be_retried(mesh: Mesh, caller_id: str, earlier: Item) -> bool:
    """Whether the earlier request has no known outcome, or got it within `RETRY_WINDOW_S`."""
    stored = await mesh.ledger.load(record_id(caller_id, earlier.labels["key"]))
    if stored and (not stored.record.final or stored.record.can_heal):
        return True
    # With no record, the earlier request may be about to claim its key.
    since = (stored and stored.record.finished_at) or float(earlier.labels["at"])
    return mesh.clock.now() - since <= RETRY_WINDOW_S
