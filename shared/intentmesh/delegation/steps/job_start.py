"""Starts a new job in the process that accepts it, if the host runs jobs and nothing holds it up.

The job's claim is then also its taking, which saves a write, a flush and a trip through the queue.
It is stored as a worker would have left it, so from then on the rules for any job apply.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.queueing import drop_reminder
from intentmesh.delegation.request import AdmittedRequest
from intentmesh.delegation.running.start import start_work
from intentmesh.delegation.steps.plan import Plan
from intentmesh.delegation.steps.work import Work
from intentmesh.delegation.waiting import follow_up, has_clear_run, rejoin_backlog
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Message
from intentmesh_core.delivery.record import LEASE_S, Record
from intentmesh_core.model.answer import Answer

ClaimKey = Callable[[StoredDelegation], Awaitable[StoredDelegation | Answer]]


async def start_at_once(
    mesh: Mesh, request: AdmittedRequest, planned: Plan, job: StoredDelegation, claim_key: ClaimKey
) -> Answer | None:
    """Claim the job and start it. None if it must be queued, and then nothing has been stored."""
    spawn, queued = mesh.dispatcher.spawn_worker, job.record
    if not (spawn and await _may_start(mesh, request, planned, queued)):
        return None
    share, slots = mesh.dispatcher.share, mesh.dispatcher.slots
    pool = share.pool(queued.caller, planned.offers)
    slot = await slots.take(pool, share.size) if pool else None
    if pool and not slot:
        return None

    def leave_slot() -> None:
        if pool and slot:
            spawn(slots.give_back(pool, share.size, slot))

    try:
        claimed, reminder = await _claim_as_taken(mesh, job, claim_key)
    except BaseException:
        leave_slot()
        raise
    if isinstance(claimed, Answer):
        leave_slot()
        await drop_reminder(mesh, reminder)
        return claimed
    catalogue = request.arrival.snapshot.catalogue
    envelope = request.envelope.model_copy(update={"intent": queued.answer.intent})
    work = Work.of_job(catalogue, request.caller, envelope, planned, claimed, now=mesh.clock.now())
    spawn(_run(mesh, work, leave_slot, reminder))
    return await mesh.ledger.answer(claimed)


async def _claim_as_taken(
    mesh: Mesh, job: StoredDelegation, claim_key: ClaimKey
) -> tuple[StoredDelegation | Answer, Message | None]:
    """Also gives the message that brings a worker if this process dies. The claim flushes both."""
    queued, now = job.record, mesh.clock.now()
    lapses_in_s = min(LEASE_S, queued.deadline - now)
    reminder = await mesh.store.queue.send(queued.id, delay_s=lapses_in_s, sync=False)
    taken = queued.after("take", instance=mesh.runs.instance, lease_until=now + LEASE_S)
    return await claim_key(replace(job, record=taken)), reminder


async def _may_start(mesh: Mesh, request: AdmittedRequest, planned: Plan, queued: Record) -> bool:
    # A job's plan offers the peers that are drained, if there are no others to wait for.
    is_drained = any(each.peer == planned.offers[0].peer.id for each in planned.excluded)
    if mesh.stopping or queued.is_held or is_drained:
        return False
    return await has_clear_run(mesh, request.arrival.snapshot.catalogue, queued, planned.offers)


async def _run(
    mesh: Mesh, work: Work, leave_slot: Callable[[], None], reminder: Message | None
) -> None:
    try:
        after = (await start_work(mesh, work).outcome).stored
        if after.record.state == "queued":
            await rejoin_backlog(mesh, work.stored.record, after.record, work.envelope)
    finally:
        leave_slot()
    await follow_up(mesh, after)
    await drop_reminder(mesh, reminder)
