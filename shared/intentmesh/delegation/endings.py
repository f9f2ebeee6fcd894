"""The ways a delegation ends outside its steps: a posted result, a cancel, or a settlement."""

from contextlib import suppress
from typing import Any

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry import audit
from intentmesh.delegation.queueing import end_queued
from intentmesh.delegation.running.late_results import announce_end, store_result
from intentmesh.delegation.running.restored import after_settling
from intentmesh.delegation.running.waiting import until_final
from intentmesh.delegation.steps.record import after_late_result
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.ports.transport import STOP_S
from intentmesh.protocols.envelope_reply import read_envelope_reply
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import cancelled, still_running
from intentmesh_core.delivery.record import UNKNOWN_ADVICE, Record, Unsettled
from intentmesh_core.model.answer import Answer, Problem
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.errors import MeshError, forbidden, invalid, wrong_state

CANCEL_WAIT_S = STOP_S + 2  # for the owner of running work to stop it


async def post_result(mesh: Mesh, caller: Caller, key: str, data: Any) -> bool:
    """Take a result for work that is `accepted` or `unknown`. False if it has an outcome."""
    stored = await _posted_to(mesh, key)
    record = stored.record
    peers = [record.answer.peer] if record.answer.peer else record.peers
    if caller.id not in peers and not caller.is_operator:
        raise forbidden("not_yours", "Only the peer that accepted the work may post its result.")
    peer = caller.id if caller.id in peers else record.answer.peer
    known = (await mesh.registry.current()).catalogue.peer_by_id.get(peer or "")
    credentials = await mesh.transports.peer_http.credentials.static_secrets(known) if known else ()
    reply = read_envelope_reply(data, credentials)
    if reply.outcome not in ("ok", "error", "rejected"):
        message = 'Post {"status": "ok", "result": ...} or {"status": "error", "error": ...}.'
        raise invalid("bad_result", message)
    if record.state != "awaiting" and not record.can_heal:
        if record.answer.status == "timeout":
            raise wrong_state("too_late", "The deadline has passed. Tell the mesh's operator.")
        return False
    return (await store_result(mesh, stored, peer, known, reply))[0]


async def _posted_to(mesh: Mesh, key: str) -> StoredDelegation:
    stored = await mesh.ledger.load(key[:32]) if key.isascii() and key.isalnum() else None
    if stored and stored.record.peer_key == key:
        stored = await mesh.ledger.expire_if_overdue(stored)
        if stored.record.state == "running":  # its `accepted` has not been recorded yet
            raise still_running()
        if stored.record.answer.peer or stored.record.can_heal:
            return stored
    message = "No delegation awaits a result under this key."
    # A call without a key has no record until its `accepted` arrives, which this may overtake.
    wait_s = None if stored else 1
    raise MeshError("invalid", "no_delegation", message, http=404, retry_after_s=wait_s)


async def cancel(mesh: Mesh, stored: StoredDelegation) -> Answer:
    """Stop a delegation, wherever it is. Raises `MeshError` if it ends before it can be stopped."""
    record, now = stored.record, mesh.clock.now()
    if not (record.final or record.state == "running" or record.shows_a_start):
        ended, stored = await end_queued(mesh, stored, cancelled(started=False))
        if ended:
            return await announce_end(mesh, stored)
    if stored.record.state == "running" and (
        now < stored.record.lease_until or mesh.runs.get(stored.record)
    ):
        # Only its owner can close the connection, and knows whether a peer has started.
        await mesh.runs.signal(stored.record, "cancel")
        stored = await until_final(mesh, stored, now + CANCEL_WAIT_S)
    if not stored.record.final or stored.record.is_listened_to(now):
        stored = await _cancel_without_owner(mesh, stored)
    if (status := stored.record.answer.status) != "cancelled" or record.answer.status == status:
        raise wrong_state("not_cancellable", f"It has already ended, with the status {status}.")
    return await mesh.ledger.answer(stored)


async def _cancel_without_owner(mesh: Mesh, stored: StoredDelegation) -> StoredDelegation:
    """End work that is accepted or past its deadline, or whose owner is silent and so is fenced."""
    now, before = mesh.clock.now(), stored.record

    def end(current: Record) -> Record | None:
        if current.final and not current.is_listened_to(now):
            return None
        started = current.state != "queued" or current.shows_a_start
        answer = current.abandoned().answer_for(cancelled(started=started))
        answer.started = started
        if current.final:
            return current.healed(answer, now)
        return current.finish("store" if started else "free", answer, now)

    ended, stored = await mesh.ledger.update(stored, end, b"")
    if ended:
        if before.final:
            await after_late_result(mesh, stored.record, None, 0)
        else:
            await announce_end(mesh, stored)
        with suppress(StoreUnavailable):  # it is cancelled, even if its instance never hears
            await mesh.runs.signal(before, "cancel")
        if task := before.task:
            await _tell_peer(mesh, task.peer, task.ids)
        elif (details := stored.record.reply_details) and details.takes_cancel:
            await _tell_peer(mesh, stored.record.answer.peer, PeerIds(task_id=before.peer_key))
    return stored


async def _tell_peer(mesh: Mesh, peer_id: str | None, ids: PeerIds) -> None:
    catalogue = (await mesh.registry.current()).catalogue
    peer = catalogue.peer_by_id.get(peer_id or "")
    if peer and peer.protocol_spec.can_cancel and peer.trust != "denied":
        transport = mesh.transports.get(peer.protocol)
        await transport.cancel(peer, catalogue, ids, mesh.clock.now() + STOP_S)


async def settle(mesh: Mesh, operator: Caller, stored: StoredDelegation, *, done: bool) -> Answer:
    """Record what an operator found out about an `unknown`. "Not done" frees its key."""
    now = mesh.clock.now()

    def edit(current: Record) -> Record | None:
        if current.answer.status != "unknown":
            return None
        error = current.answer.error
        cause = error and Problem(
            code=error.code, message=error.message.removesuffix(f" {UNKNOWN_ADVICE}")
        )
        before = Unsettled(error=cause, duration_ms=current.duration_ms)
        current = current.model_copy(update={"settled_by": operator.id, "unsettled": before})
        if done:
            answer = current.answer.model_copy(update={"status": "ok", "error": None, "http": 200})
            return current.finish("settle_done", answer, now)
        message = "An operator found that it did not run. It is safe to send it again."
        answer = current.answer_with("timeout", "settled_not_done", message)
        return current.finish("settle_not_done", answer, now)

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
    await after_settling(mesh, stored.record)
    return await mesh.ledger.answer(stored)
