"""The ways a delegation ends outside its steps: a posted result, a cancel, or a settlement."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from intentmesh.components.budgets.charges import charge_for
from intentmesh.components.budgets.meters import Hold
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry import audit
from intentmesh.delegation.queueing import end_queued, schedule
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.delegation.steps.send import check_result
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import Failure, still_running
from intentmesh_core.delivery.record import Event, Record
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import ResponseSchema
from intentmesh_core.model.errors import MeshError, forbidden, invalid, wrong_state
from intentmesh_core.model.values import to_usd


async def _announce_end(mesh: Mesh, stored: StoredDelegation) -> Answer:
    """Log the outcome, queue its callback, and return its answer."""
    log_outcome(mesh, stored.record)
    with suppress(StoreUnavailable):  # the message that watches its deadline will call back
        await schedule(mesh, stored.record)
    return await mesh.ledger.answer(stored)


async def post_result(mesh: Mesh, caller: Caller, key: str, data: Any) -> bool:
    """Take the result of a peer that answered `accepted`. False when it already had an outcome."""
    stored = await mesh.ledger.load(key[:32]) if key.isascii() and key.isalnum() else None
    if stored and stored.record.peer_key == key:
        stored = await mesh.ledger.expire_if_overdue(stored)
        if stored.record.state == "running":  # its `accepted` has not been recorded yet
            raise still_running()
    if not (stored and stored.record.peer_key == key and stored.record.answer.peer):
        message = "No delegation awaits a result under this key."
        # A call without a key has no record until its `accepted` arrives, which this may overtake.
        wait_s = None if stored else 1
        raise MeshError("invalid", "no_delegation", message, http=404, retry_after_s=wait_s)
    record, peer = stored.record, stored.record.answer.peer
    if caller.id != peer and not caller.is_operator:
        raise forbidden("not_yours", "Only the peer that accepted the work may post its result.")
    known = (await mesh.registry.current()).catalogue.peer_by_id.get(peer)
    credentials = await mesh.transports.peer_http.credentials.static_secrets(known) if known else ()
    reply = read_envelope_reply(data, credentials)
    if reply.outcome not in ("ok", "error", "rejected"):
        message = 'Post {"status": "ok", "result": ...} or {"status": "error", "error": ...}.'
        raise invalid("bad_result", message)
    if record.state != "awaiting" or not record.charge:
        if record.answer.status in ("unknown", "timeout"):
            raise wrong_state("too_late", "The deadline has passed. Tell the mesh's operator.")
        return False
    schema = from_json(await mesh.ledger.body(stored))
    reply = await check_result(
        mesh, record.caller, schema and ResponseSchema.model_validate(schema), reply
    )
    charged, meters = record.charge
    refund = charged - charge_for(mesh.telemetry, known, reply, charged)  # negative if it cost more
    # Once a peer has accepted the work, a rejection no longer proves that nothing ran.
    outcome = "error" if reply.outcome == "rejected" else reply.outcome
    failure = Failure(peer, outcome, reply.message, record.repeatable)
    answer = record.answer.model_copy(update={"status": "ok", "http": 200})
    answer = answer if outcome == "ok" else record.answer_for(failure.error())
    answer = answer.model_copy(update={"cost_usd": answer.cost_usd - to_usd(refund)})
    event: Event = "store" if outcome == "ok" or failure.binds_key else "free"
    now = mesh.clock.now()
    applied, stored = await mesh.ledger.update(
        stored,
        lambda current: current.finish(event, answer, now) if current.state == "awaiting" else None,
        write_json(reply.result) if outcome == "ok" else b"",
    )
    if applied:
        for pk, expires_at in meters.items() if refund else ():
            await mesh.budgets.meters.settle(Hold(pk, None, expires_at), refund)
        await _announce_end(mesh, stored)
    return applied


async def cancel(mesh: Mesh, stored: StoredDelegation) -> Answer:
    """End a job that no worker has started."""
    error = forbidden("cancelled", "The job was cancelled before it started.")
    cancelled, stored = await end_queued(mesh, stored, error)
    if not cancelled:
        raise wrong_state("not_cancellable", "Only a job that has not started can be cancelled.")
    return await _announce_end(mesh, stored)


async def settle(mesh: Mesh, operator: Caller, stored: StoredDelegation, *, done: bool) -> Answer:
    """Record what an operator found out about an `unknown`. "Not done" frees its key."""
    now = mesh.clock.now()

    def edit(current: Record) -> Record | None:
        if current.answer.status != "unknown":
            return None
        if done:
            answer = current.answer.model_copy(update={"status": "ok", "error": None, "http": 200})
            return current.finish("settle_done", answer, now, settled_by=operator.id)
        message = "An operator found that it did not run. It is safe to send it again."
        answer = current.answer_with("timeout", "settled_not_done", message)
        return current.finish("settle_not_done", answer, now, settled_by=operator.id)

    settled, stored = await mesh.ledger.update(stored, edit, b"")
    if not settled:
        raise wrong_state("not_unknown", "Only an `unknown` outcome can be settled.")
    await audit.record(
        mesh.store.table,
        mesh.clock,
        actor=operator.id,
        action="settle",
        target=stored.record.answer.request_id or "",
        detail={"done": done},
    )
    return await mesh.ledger.answer(stored)
