"""Storing a result that comes after its attempt has ended: posted, or read from a task."""

from contextlib import suppress
from dataclasses import replace

from intentmesh.components.budgets.charges import charge_for, with_likely_cost
from intentmesh.components.ledger.ledger import StoredDelegation, result_body
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.steps.record import after_late_result, log_outcome, settle_again
from intentmesh.delegation.steps.send import check_result
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.ports.transport import Reply
from intentmesh_core.catalogue.catalogue import Offer, Peer
from intentmesh_core.delivery.failures import Failure
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import ResponseSchema
from intentmesh_core.model.values import to_usd


async def store_result(
    mesh: Mesh, stored: StoredDelegation, peer_id: str | None, peer: Peer | None, reply: Reply
) -> tuple[bool, StoredDelegation]:
    """End a record that is `awaiting` or `unknown`. `peer` is None if it has left the catalogue."""
    record, schema = stored.record, await mesh.ledger.result_schema(stored)
    reply = await check_result(
        mesh, record.caller, ResponseSchema.model_validate_json(schema) if schema else None, reply
    )
    # Once a peer has had the work, a rejection no longer proves that nothing ran.
    reply = replace(reply, outcome="error") if reply.outcome == "rejected" else reply
    for skill in peer.skills if peer else ():
        if peer and skill.id == record.answer.intent:
            reply = with_likely_cost(mesh.reported_costs, Offer(peer, skill), reply)
    refund = 0  # after a crash the charge is not known, and the reservation stands
    if record.charge:
        refund = record.charge[0] - charge_for(mesh.telemetry, peer, reply, record.charge[0])
    is_repeatable = record.repeatable and not record.can_heal
    failure = Failure(peer_id or "The peer", reply.outcome, reply.message, is_repeatable)
    answer = record.answer.model_copy(update={"status": "ok", "error": None, "http": 200})
    answer = answer if reply.outcome == "ok" else record.answer_for(failure.error())
    cost_usd, details = answer.cost_usd - to_usd(refund), reply.details or record.reply_details
    answer = answer.model_copy(
        update={"peer": peer_id, "cost_usd": cost_usd, "result": reply.result}
    )
    now, is_late = mesh.clock.now(), False

    def end(current: Record) -> Record | None:
        nonlocal is_late
        if is_late := current.can_heal:
            return current.healed(answer, now, reply_details=details)
        if current.state != "awaiting":
            return None
        binds_key = reply.outcome == "ok" or failure.binds_key
        return current.finish("store" if binds_key else "free", answer, now)

    body = result_body(answer) if reply.outcome == "ok" else b""
    applied, stored = await mesh.ledger.update(stored, end, body)
    if applied and is_late:
        await after_late_result(mesh, stored.record, record.charge, refund)
    elif applied:
        await settle_again(mesh, record.charge, refund)
        await announce_end(mesh, stored)
    return applied, stored


async def announce_end(mesh: Mesh, stored: StoredDelegation) -> Answer:
    """Log the outcome, queue its callback, and return its answer."""
    log_outcome(mesh, stored.record)
    with suppress(StoreUnavailable):  # the message that watches its deadline will call back
        await schedule(mesh, stored.record)
    return await mesh.ledger.answer(stored)
