"""Work that outlives a request. A queue message names a record, and only says "look at this now".

The record decides what happens, so a message may arrive twice, late or out of order. Until a
record needs nothing more, handling its message queues the next one.
"""

from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.attempts import Delivery
from intentmesh.delegation.callbacks import call_back
from intentmesh.delegation.owner import carry_out, end_unsent, observe, refused
from intentmesh.delegation.route import Plan, plan
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.delivery.record import LEASE_S, UNKNOWN_ADVICE, Job, Record
from intentmesh_core.model.answer import Answer, Matched
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, forbidden


async def schedule(mesh: Mesh, record: Record) -> None:
    """Queue a message for the next moment at which the record may need a worker."""
    if (due_at := record.due_at()) is not None:
        await mesh.store.queue.send(record.id, delay_s=max(0.0, due_at - mesh.clock.now()))


async def submit(mesh: Mesh, entry: StoredDelegation, *, keyed: bool) -> Answer:
    """Queue a job that has been claimed."""
    record = entry.record
    try:
        await schedule(mesh, record)
    except StoreUnavailable:
        # The message may have been queued all the same. Under a key the caller can just send it
        # again. Without one that would be a second job, so this one must first be stopped.
        if keyed:
            raise
        try:
            _, entry = await end_queued(mesh, entry, store_down())
        except StoreUnavailable:
            message = "The store failed while queueing this job. It may run: poll its request_id."
            return record.answer_with("unknown", "store_unavailable", message)
    return await mesh.ledger.answer(entry)


async def end_queued(
    mesh: Mesh, entry: StoredDelegation, error: MeshError
) -> tuple[bool, StoredDelegation]:
    """End a job, unless a worker has it."""
    now = mesh.clock.now()

    def edit(held: Record) -> Record | None:
        return held.ended("free", refused(held, error), now) if held.state == "queued" else None

    return await mesh.ledger.change(entry, edit, b"")


async def work(mesh: Mesh, body: str, *, until: float | None = None) -> None:
    """Handle one message. If this raises, the message must be delivered again.

    `until` is when the host will stop this worker.
    """
    await mesh.ledger.catch_up()
    entry = await mesh.ledger.load(body[:64])
    if entry is None:
        return
    await mesh.registry.current()  # so that what follows is kept as long as history says
    was_final = entry.record.final
    entry = await mesh.ledger.up_to_date(entry)
    if entry.record.final and not was_final:
        observe(mesh, entry.record)
    if entry.record.job and entry.record.takeable(mesh.clock.now()):
        entry = await _run(mesh, entry, entry.record.job, until)
    if entry.record.final:
        entry = await call_back(mesh, entry)
    await schedule(mesh, entry.record)


async def _envelope(mesh: Mesh, entry: StoredDelegation, job: Job) -> Envelope:
    fields = load_json(await mesh.ledger.body(entry))
    fields["intent"] = entry.record.answer.intent  # as it was matched when it was accepted
    if job.sealed_token:
        fields["auth"]["token"] = (await mesh.keys()).unseal(job.sealed_token, entry.record.id)
    return Envelope.model_validate(fields)


async def _end_unknown(mesh: Mesh, entry: StoredDelegation) -> StoredDelegation:
    """A dead worker may have sent work that is no longer repeatable, so its key stays bound."""
    now = mesh.clock.now()
    message = f"Its worker died, and its skill is no longer idempotent. {UNKNOWN_ADVICE}"

    def edit(held: Record) -> Record | None:
        if not held.lease_lapsed(now):
            return None
        answer = held.answer_with("unknown", "not_repeatable", message)
        return held.ended("store", answer, now, repeatable=False)

    ended, entry = await mesh.ledger.change(entry, edit, b"")
    if ended:
        observe(mesh, entry.record)
    return entry


async def _run(
    mesh: Mesh, entry: StoredDelegation, job: Job, until: float | None
) -> StoredDelegation:
    """Policy is applied again, since it may have changed while the job waited."""
    snapshot = await mesh.registry.current()
    catalogue, record = snapshot.catalogue, entry.record
    envelope = await _envelope(mesh, entry, job)
    caller = catalogue.caller_by_id.get(record.caller) or Caller.model_construct(id=record.caller)
    try:
        if job.listed_caller and record.caller not in catalogue.caller_by_id:
            raise forbidden("caller_removed", f"{record.caller!r} is no longer a caller.")
        planned = await plan(mesh, snapshot, caller, envelope)
    except MeshError as error:
        planned = Plan(Matched(intent=None), refusal=error)
    repeatable = planned.repeatable(envelope)
    if record.state == "running" and not repeatable:
        return await _end_unknown(mesh, entry)

    now, owner = mesh.clock.now(), new_token()

    def take(held: Record) -> Record | None:
        if held.owner != record.owner or not held.takeable(now):
            return None
        known = {"repeatable": repeatable, "peers": planned.peers}
        return held.after("take", owner=owner, lease_until=now + LEASE_S, **known)

    try:
        taken, entry = await mesh.ledger.change(entry, take)
    except StoreUnavailable:  # it may have been taken, and nothing will be sent
        put_back = record.model_copy(update={"owner": owner})
        mesh.ledger.save_later(replace(entry, record=put_back, version=new_token()))
        raise
    if not taken:
        return entry
    if planned.refusal:
        return (await end_unsent(mesh, entry, planned.refusal))[0]
    planned = replace(planned, matched=record.decision or planned.matched)
    until = min(record.deadline, until or record.deadline)
    short = (record.deadline - now) * 1000 < catalogue.router.default_timeout_ms
    delivery = Delivery(mesh, catalogue, caller, envelope, planned, entry, job, until, short)
    return (await carry_out(delivery))[0]
