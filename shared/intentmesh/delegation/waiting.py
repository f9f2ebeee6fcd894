"""How a job enters and leaves its backlog, and whether it needs to wait at all."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from intentmesh.components.backlog.backlog import Backlog, Place
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.callbacks import call_back
from intentmesh.delegation.queueing import schedule
from intentmesh.mesh import Mesh
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.envelope import Envelope

HELD_TAKEOVER_S = 2  # how often a dead worker's job is looked at while an operator holds it
_LOST_RACE = ("at_capacity", "probing", "taken")


async def submit(mesh: Mesh, record: Record, envelope: Envelope) -> None:
    """Queue a new job for a worker, or put it straight into its backlog if it must wait.

    A flood of jobs thus puts nothing in the queue ahead of another caller's job.
    """
    needs_worker = record.is_held or (record.job and record.job.details.answers_question)
    if needs_worker or not await mesh.dispatcher.must_wait(Place.of(record)):
        await schedule(mesh, record)
        return
    await watch(mesh, record)  # first, so that no job in a backlog lacks a message
    await join_backlog(mesh, record, envelope.model_copy(update={"intent": record.answer.intent}))
    mesh.dispatcher.wake()


async def has_clear_run(
    mesh: Mesh, catalogue: Catalogue, job: Record, offers: Sequence[Offer]
) -> bool:
    """Whether a new job may skip the backlog: a peer has no limit, and no job waits for it."""
    unlimited = [Contender.of(offer) for offer in offers if offer.peer.max_concurrency is None]
    if not unlimited or await mesh.dispatcher.is_contended(job.peers):
        return False
    return bool(await mesh.health.room(unlimited, catalogue.router, job.caller))


@asynccontextmanager
async def worker_for(mesh: Mesh, record: Record, offers: Sequence[Offer]) -> AsyncIterator[bool]:
    """Count the job against its caller's share of the workers. False if that is used up."""
    share = mesh.dispatcher.share
    if pool := share.pool(record.caller, offers):
        async with mesh.health.slot_in(pool, share.size, until=record.deadline) as is_held:
            yield is_held
    else:
        yield True


async def join_backlog(mesh: Mesh, record: Record, envelope: Envelope) -> None:
    backlog = Backlog.of(record, envelope)
    await mesh.dispatcher.add(backlog, Place.of(record), deadline=record.deadline)


async def rejoin_backlog(mesh: Mesh, before: Record, after: Record, envelope: Envelope) -> None:
    """Give a job that did not start its old place. It backs off, unless it only lost a race."""
    excluded = after.decision.excluded if after.decision else []
    was_sent = after.answer.attempts != before.answer.attempts
    if after.job and (was_sent or not any(each.code in _LOST_RACE for each in excluded)):
        until = max(after.job.due_at, mesh.clock.now() + 0.001)
        await mesh.dispatcher.backlogs.back_off(Place.of(after), until=until)
    await join_backlog(mesh, after, envelope)


async def leave_backlog(mesh: Mesh, place: Place | None) -> None:
    """Remove a job that has had its turn."""
    if place is None:
        return
    await mesh.dispatcher.backlogs.remove(place)
    mesh.dispatcher.wake()


async def follow_up(mesh: Mesh, stored: StoredDelegation) -> None:
    """Post the record's callback if that is due, and queue its next message."""
    if stored.record.final:
        stored = await call_back(mesh, stored)
    await watch(mesh, stored.record)


async def watch(mesh: Mesh, record: Record) -> None:
    """Queue the record's next message. The dispatcher, not this message, starts a waiting job."""
    now = mesh.clock.now()
    if record.state == "queued":
        await mesh.store.queue.send(record.id, delay_s=max(0.0, record.deadline - now))
    elif record.job and record.can_be_taken(now):
        await mesh.store.queue.send(record.id, delay_s=HELD_TAKEOVER_S)
    else:
        await schedule(mesh, record)
