"""Starts a new job in the process that accepts it, if the host runs jobs and nothing holds it up.

The job's claim is then also its taking, which saves a write, a flush and a trip through the queue.
It is stored as a worker would have left it, so from then on the rules for any job apply.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.queueing import drop_reminder
from intentmesh.delegation.request import AdmittedRequest
from intentmesh.delegation.running.start import start_work
from intentmesh.delegation.steps.plan import Plan
from intentmesh.delegation.steps.work import Work
from intentmesh.delegation.waiting import follow_up, has_clear_run, rejoin_backlog, worker_for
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
    async with AsyncExitStack() as worker:
        if not await worker.enter_async_context(worker_for(mesh, queued, planned.offers)):
            return None
        # This message brings a worker if the process dies. The claim's flush makes it durable.
        now = mesh.clock.now()
        lapses_in_s = min(LEASE_S, queued.deadline - now)
        reminder = await mesh.store.queue.send(queued.id, delay_s=lapses_in_s, sync=False)
        taken = queued.after("take", instance=mesh.runs.instance, lease_until=now + LEASE_S)
        claimed = await claim_key(replace(job, record=taken))
        if isinstance(claimed, Answer):
            await drop_reminder(mesh, reminder)
            return claimed
        catalogue = request.arrival.snapshot.catalogue
        envelope = request.envelope.model_copy(update={"intent": queued.answer.intent})
        work = Work.of_job(catalogue, request.caller, envelope, planned, claimed, now=now)
        spawn(_run(mesh, work, worker.pop_all(), reminder))
    return await mesh.ledger.answer(claimed)


async def _may_start(mesh: Mesh, request: AdmittedRequest, planned: Plan, queued: Record) -> bool:
    # A job's plan offers the peers that are drained, if there are no others to wait for.
    is_drained = any(each.peer == planned.offers[0].peer.id for each in planned.excluded)
    if mesh.stopping or queued.is_held or is_drained:
        return False
    return await has_clear_run(mesh, request.arrival.snapshot.catalogue, queued, planned.offers)


async def _run(mesh: Mesh, work: Work, worker: AsyncExitStack, reminder: Message | None) -> None:
    async with worker:
        after = (await start_work(mesh, work).outcome).stored
        if after.record.state == "queued":
            await rejoin_backlog(mesh, work.stored.record, after.record, work.envelope)
    await follow_up(mesh, after)
    await drop_reminder(mesh, reminder)
