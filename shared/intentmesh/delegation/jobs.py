"""The worker's side of the queue: run a job, end an overdue record, or post a callback.

A message holds only a record's id. The record decides what happens, so a message may arrive twice,
late or out of order. Until a record needs nothing more, handling its message queues the next one.
"""

from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry.registry import Snapshot
from intentmesh.delegation.callbacks import call_back
from intentmesh.delegation.delegate import start_work
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.running.resume import take_over_task
from intentmesh.delegation.steps.plan import plan
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.record import LEASE_S, UNKNOWN_ADVICE, Job, Record
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import forbidden


async def work(mesh: Mesh, body: str, *, until: float | None = None) -> None:
    """Handle one message. If this raises, the message must be delivered again.

    `until` is when the host will stop this worker.
    """
    await mesh.ledger.save_pending()
    stored = await mesh.ledger.load(body[:64])
    if stored is None:
        return
    snapshot = await mesh.registry.current()  # this also gives the ledger its retention period
    was_final = stored.record.final
    stored = await mesh.ledger.expire_if_overdue(stored)
    if stored.record.final and not was_final:
        log_outcome(mesh, stored.record)
    taken: Work | StoredDelegation = stored
    if stored.record.can_be_resumed(mesh.clock.now()):
        taken = await take_over_task(mesh, snapshot.catalogue, stored, until)
    elif stored.record.job and stored.record.can_be_taken(mesh.clock.now()):
        taken = await _take(mesh, snapshot, stored, stored.record.job, until)
    stored = (await start_work(mesh, taken).outcome).stored if isinstance(taken, Work) else taken
    if stored.record.final:
        stored = await call_back(mesh, stored)
    await schedule(mesh, stored.record)


async def _take(
    mesh: Mesh, snapshot: Snapshot, stored: StoredDelegation, job: Job, until: float | None
) -> Work | StoredDelegation:
    """Become the job's owner. If that is not possible, return the record as it stands.

    The job keeps the skill that it was accepted for. Its peers are screened again, since policy
    may have changed while it waited.
    """
    catalogue, queued = snapshot.catalogue, stored.record
    envelope = await _load_envelope(mesh, stored, job)
    caller, refusal = catalogue.caller_by_id.get(queued.caller), None
    if caller is None:
        caller = Caller.model_construct(id=queued.caller)
        if job.listed_caller:
            refusal = forbidden("caller_removed", f"{queued.caller!r} is no longer a caller.")
    planned = await plan(mesh, snapshot, caller, envelope, refusal, job.details)
    repeatable = planned.is_repeatable(envelope)
    if queued.state == "running" and not repeatable:
        return await _end_as_unknown(mesh, stored)

    now = mesh.clock.now()
    taken, stored = await _become_owner(mesh, stored, now, repeatable, planned.peer_ids)
    if not taken:
        return stored
    return Work(
        catalogue=catalogue,
        caller=caller,
        envelope=envelope,
        plan=replace(planned, matched=queued.decision or planned.matched),
        stored=stored,
        origin=job,
        until=min(queued.deadline, until or queued.deadline),
        short_deadline=(queued.deadline - now) * 1000 < catalogue.router.default_timeout_ms,
        can_listen_late=until is None,
    )


async def _load_envelope(mesh: Mesh, stored: StoredDelegation, job: Job) -> Envelope:
    fields = load_json(await mesh.ledger.body(stored))
    fields["intent"] = stored.record.answer.intent
    if job.sealed_token:
        fields["auth"]["token"] = (await mesh.keys()).unseal(job.sealed_token, stored.record.id)
    return Envelope.model_validate(fields)


async def _become_owner(
    mesh: Mesh, stored: StoredDelegation, now: float, repeatable: bool, peers: list[str]
) -> tuple[bool, StoredDelegation]:
    owner = new_token()

    def take(current: Record) -> Record | None:
        if current.owner != stored.record.owner or not current.can_be_taken(now):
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
