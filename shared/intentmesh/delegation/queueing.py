"""Putting a record on the queue, and taking a waiting job off it."""

from contextlib import suppress

from intentmesh.components.backlog.backlog import Place
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Message, StoreUnavailable
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.errors import MeshError


async def schedule(mesh: Mesh, record: Record) -> None:
    """Queue a message for the next moment at which the record may need a worker."""
    if (due_at := record.due_at()) is not None:
        delay_s = max(0.0, due_at - mesh.clock.now())
        await mesh.store.queue.send(record.id, delay_s=delay_s)
        if not delay_s:
            mesh.dispatcher.on_message_due()


async def drop_reminder(mesh: Mesh, reminder: Message | None) -> None:
    """Take back a message that was queued in case this process died. One that stays is harmless."""
    if reminder:
        with suppress(StoreUnavailable):
            await mesh.store.inbox.acknowledge(reminder)


async def end_queued(
    mesh: Mesh, stored: StoredDelegation, error: MeshError
) -> tuple[bool, StoredDelegation]:
    """End a job with `error`, unless a worker has taken it. Returns whether it was ended."""
    now = mesh.clock.now()

    def end(current: Record) -> Record | None:
        if current.state != "queued":
            return None
        answer = current.answer_for(error)
        if error.status == "cancelled":
            answer.started = False
        return current.finish("free", answer, now)

    ended, stored = await mesh.ledger.update(stored, end, b"")
    if ended:
        with suppress(StoreUnavailable):  # it then leaves its backlog when its turn comes
            await mesh.dispatcher.backlogs.remove(Place.of(stored.record))
    return ended, stored
