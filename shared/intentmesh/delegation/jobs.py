"""The worker's side of the queue: run a job, end an overdue record, or post a callback.

A message only names a record. The record decides what happens, so a message may arrive twice,
late or out of order. Until a record needs nothing more, handling its message queues the next one.

A job that cannot start waits in a backlog, and holds no worker. The dispatcher sends a further
message when it is that job's turn.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from intentmesh.components.backlog.backlog import TURN, Backlog, Place
from intentmesh.components.backlog.dispatcher import TICK
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry.registry import Snapshot
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.running.resume import take_over_task
from intentmesh.delegation.running.start import start_work
from intentmesh.delegation.steps.plan import plan
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.delegation.steps.work import Work
from intentmesh.delegation.waiting import (
    follow_up,
    has_clear_run,
    join_backlog,
    leave_backlog,
    rejoin_backlog,
    worker_for,
)
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.delivery.record import LEASE_S, UNKNOWN_ADVICE, Job, Record
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.payloads.unparsed import load_around
from intentmesh_core.policy.confirmation import job_refusal
from intentmesh_core.policy.sign_in import recorded_caller


async def work(mesh: Mesh, body: str, *, until: float | None = None) -> None:
    """Handle one message. If this raises, the message must be delivered again.

    `until` is when the host will stop this worker.
    """
    if body.startswith(TICK):
        await mesh.dispatcher.tick(body.removeprefix(TICK))
        return
    turn = Place.in_message(body) if body.startswith(TURN) else None
    await mesh.ledger.save_pending()
    stored = await mesh.ledger.load(turn.record_id if turn else body[:64])
    if stored is None:
        await leave_backlog(mesh, turn)
        return
    snapshot = await mesh.registry.current()  # this also gives the ledger its retention period
    was_final = stored.record.final
    stored = await mesh.ledger.expire_if_overdue(stored)
    if stored.record.final and not was_final:
        log_outcome(mesh, stored.record)
    job, now = stored.record.job, mesh.clock.now()
    if job and _needs_worker(stored.record, now):
        stored = await _start_or_wait(mesh, snapshot, stored, job, turn, until)
    else:
        await leave_backlog(mesh, turn)
        if stored.record.can_be_resumed(now):
            taken = await take_over_task(mesh, snapshot.catalogue, stored, until)
            stored = (
                (await start_work(mesh, taken).outcome).stored if isinstance(taken, Work) else taken
            )
    if turn is None or stored.record.state != "queued":  # else its own message is still queued
        await follow_up(mesh, stored)
    await mesh.dispatcher.settled()


def _needs_worker(job: Record, now: float) -> bool:
    """Whether it waits to start, whether or not it is due, or has lost its worker."""
    is_waiting = job.state == "queued" and not (job.is_held or job.is_overdue(now))
    return is_waiting or job.can_be_taken(now)


async def _start_or_wait(
    mesh: Mesh,
    snapshot: Snapshot,
    stored: StoredDelegation,
    job: Job,
    turn: Place | None,
    until: float | None,
) -> StoredDelegation:
    """Run the job if it may start now, and otherwise leave it in its backlog."""
    try:
        envelope = await _load_envelope(mesh, stored, job)
    except MeshError as error:
        return await _end_unsent(mesh, stored, error, turn)
    queued = stored.record
    offers, hold = Backlog.of(queued, envelope).screen(snapshot.catalogue)
    if hold == "drained" and job.details.answers_question:  # a drained peer finishes its tasks
        hold = None
    run = partial(_run, mesh, snapshot, stored, job, envelope, turn, until)
    if queued.state == "running":  # its worker died, and it has had its turn
        return stored if hold or mesh.stopping else await run()
    if not (hold or mesh.stopping):
        if not offers:  # policy now refuses it, or its peer is drained, so it needs no room
            return await run()
        is_due = job.due_at <= mesh.clock.now()
        if turn or (is_due and await has_clear_run(mesh, snapshot.catalogue, queued, offers)):
            async with worker_for(mesh, queued, offers) as has_worker:
                if has_worker:
                    return await run()
    if turn:
        await mesh.dispatcher.backlogs.hand_back(turn)
    else:
        await join_backlog(mesh, queued, envelope)
        mesh.dispatcher.wake()
    return stored


async def _run(
    mesh: Mesh,
    snapshot: Snapshot,
    stored: StoredDelegation,
    job: Job,
    envelope: Envelope,
    turn: Place | None,
    until: float | None,
) -> StoredDelegation:
    taken = await _take(mesh, snapshot, stored, job, envelope, until)
    if not isinstance(taken, Work):
        await leave_backlog(mesh, turn)
        return taken
    # The job leaves its backlog while it is being sent, so that its peer does not wait for that.
    leaving = mesh.background.spawn(leave_backlog(mesh, turn))
    after = (await start_work(mesh, taken).outcome).stored
    with suppress(StoreUnavailable):  # it is then handed out again, and leaves at that time
        await leaving
    if after.record.state == "queued":
        await rejoin_backlog(mesh, stored.record, after.record, envelope)
    return after


async def _end_unsent(
    mesh: Mesh, stored: StoredDelegation, error: MeshError, turn: Place | None
) -> StoredDelegation:
    now = mesh.clock.now()

    def end(current: Record) -> Record | None:
        if current.state != "queued" and not current.lease_lapsed(now):
            return None
        return current.finish("free", current.answer_for(error), now)

    ended, stored = await mesh.ledger.update(stored, end, b"")
    if ended:
        log_outcome(mesh, stored.record)
    await leave_backlog(mesh, turn)
    return stored


async def _take(
    mesh: Mesh,
    snapshot: Snapshot,
    stored: StoredDelegation,
    job: Job,
    envelope: Envelope,
    until: float | None,
) -> Work | StoredDelegation:
    """Become the job's owner. If that is not possible, return the record as it stands.

    The job keeps the skill that it was accepted for. Its peers are screened again, since policy
    may have changed while it waited.
    """
    catalogue, queued = snapshot.catalogue, stored.record
    caller = recorded_caller(catalogue, queued.caller, queued.rule)
    planned = await plan(
        mesh, snapshot, caller, envelope, job_refusal(catalogue, queued), RequestContext(origin=job)
    )
    repeatable = planned.is_repeatable(envelope)
    if queued.state == "running" and not repeatable:
        return await _end_as_unknown(mesh, stored)

    now = mesh.clock.now()
    taken, stored = await _become_owner(mesh, stored, now, repeatable, planned.peer_ids)
    if not taken:
        return stored
    planned = replace(planned, matched=queued.decision or planned.matched)
    return Work.of_job(catalogue, caller, envelope, planned, stored, now=now, host_until=until)


async def _load_envelope(mesh: Mesh, stored: StoredDelegation, job: Job) -> Envelope:
    fields = load_around(await mesh.ledger.body(stored), ["payload"])
    fields["intent"] = stored.record.answer.intent
    if job.sealed_token:
        fields["auth"]["token"] = (await mesh.keys()).unseal(job.sealed_token, stored.record.id)
    return Envelope.model_validate(fields)


async def _become_owner(
    mesh: Mesh, stored: StoredDelegation, now: float, repeatable: bool, peers: list[str]
) -> tuple[bool, StoredDelegation]:
    owner = new_token()

    def take(current: Record) -> Record | None:
        if current.owner != stored.record.owner or not _needs_worker(current, now):
            return None
        return current.after(
            "take",
            owner=owner,
            instance=mesh.runs.instance,
            lease_until=now + LEASE_S,
            repeatable=repeatable,
            peers=peers,
        )

    try:
        return await mesh.ledger.update(stored, take)
    except StoreUnavailable:
        # The write may have applied, and nothing will be sent. Undo it when the store is back.
        put_back = stored.record.model_copy(update={"owner": owner})
        mesh.ledger.save_later(replace(stored, record=put_back, version=new_token()))
        raise


async def _end_as_unknown(mesh: Mesh, stored: StoredDelegation) -> StoredDelegation:
    """End a job whose dead worker may have sent work that is no longer safe to repeat."""
    now = mesh.clock.now()
    message = f"Its worker died, and its skill is no longer idempotent. {UNKNOWN_ADVICE}"

    def end(current: Record) -> Record | None:
        if not current.lease_lapsed(now):
            return None
        answer = current.answer_with("unknown", "not_repeatable", message)
        return current.finish("store", answer, now, repeatable=False)

    ended, stored = await mesh.ledger.update(stored, end, b"")
    if ended:
        log_outcome(mesh, stored.record)
    return stored
