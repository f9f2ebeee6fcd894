"""The jobs that wait in a restored backup, which the original mesh may have run since.

Each one that is not repeatable ends as `unknown` before any worker starts. Its request is kept, and
is queued again if an operator settles it as not done.
"""

from pydantic_core import to_json

from intentmesh.components.backlog.backlog import Place
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.timeline import page_past
from intentmesh.delegation import approvals
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.delegation.waiting import submit
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import new_token
from intentmesh_core.delivery.record import UNKNOWN_KEPT_S, Record
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.envelope import Envelope

RESTORED = "restored"  # the error code of such a job
_MESSAGE = (
    "This job was waiting when the mesh's backup was made, so it may have run since. Do not send "
    "it under a new key. It is queued again if an operator settles it as not done."
)


def _kept_as(record: Record) -> str:
    return f"results/restored-{record.id}"


async def end_waiting_jobs(mesh: Mesh) -> None:
    """End each queued or held job as `unknown`. It is safe to call again after a crash."""
    page = await page_past(mesh.store.table, None, limit=None, where={"status": ["accepted"]})
    for row in page.rows:
        stored = await mesh.ledger.load(row.record_id)
        if stored and stored.record.state == "queued" and not stored.record.repeatable:
            await _end(mesh, stored)


async def _end(mesh: Mesh, stored: StoredDelegation) -> None:
    job, now = stored.record, mesh.clock.now()
    kept = to_json(job, exclude_none=True) + b"\n" + await mesh.ledger.body(stored)
    await mesh.store.blobs.put(_kept_as(job), kept, expires_at=now + UNKNOWN_KEPT_S)

    def end(current: Record) -> Record | None:
        if current.state != "queued":
            return None
        return current.finish("store", current.answer_with("unknown", RESTORED, _MESSAGE), now)

    ended, stored = await mesh.ledger.update(stored, end, await mesh.ledger.result_schema(stored))
    if ended:
        log_outcome(mesh, stored.record)
        await mesh.dispatcher.backlogs.remove(Place.of(job))
        await schedule(mesh, stored.record)


async def after_settling(mesh: Mesh, settled: Record) -> None:
    """If a restored job did not run, queue it again with all of its time."""
    cause = settled.unsettled and settled.unsettled.error
    if not (cause and cause.code == RESTORED):
        return
    if settled.state == "freed" and (kept := await mesh.store.blobs.get(_kept_as(settled))):
        await _queue_again(mesh, kept)
    await mesh.store.blobs.delete(_kept_as(settled))


async def _queue_again(mesh: Mesh, kept: bytes) -> None:
    head, _, body = kept.partition(b"\n")
    was, envelope = Record.model_validate_json(head), Envelope.model_validate(load_json(body))
    now = mesh.clock.now()
    deadline = now + was.deadline - was.created_at
    if envelope.deadline:
        deadline = min(deadline, envelope.deadline.timestamp())
    renewed = {"owner": new_token(), "created_at": now, "deadline": deadline, "body_blob": None}
    job = was.model_copy(update=renewed)
    if job.is_held:
        await approvals.add_to_list(mesh, job)
    action, claimed = await mesh.ledger.claim(StoredDelegation(job, body))
    if action is None:  # otherwise its caller has just sent it again
        await submit(mesh, claimed.record, envelope)
