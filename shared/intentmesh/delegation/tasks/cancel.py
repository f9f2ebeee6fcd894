"""Cancel a task that waits for input, is queued, or is running."""

from contextlib import suppress

from intentmesh.components.ledger.turn_log import TurnLog
from intentmesh.delegation import endings
from intentmesh.delegation.tasks.store import StoredTask, TaskStore
from intentmesh.mesh import Mesh
from intentmesh.protocols.a2a.caller import Task
from intentmesh.protocols.a2a.wire import INTERRUPTED, a2a_error
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.errors import MeshError

CANCEL_WAIT_S = 5.0


def _not_cancelable(why: str) -> Exception:
    return a2a_error("TASK_NOT_CANCELABLE", f"This task cannot be cancelled: {why}.")


async def cancel_task(mesh: Mesh, catalogue: Catalogue, tasks: TaskStore, task_id: str) -> Task:
    until = mesh.clock.now() + CANCEL_WAIT_S
    waited_for_input = False

    def cancel_if_waiting(task: StoredTask) -> TurnLog | None:
        nonlocal waited_for_input
        waited_for_input = task.state in INTERRUPTED
        cancelled = task.log.model_copy(update={"cancelled_at": mesh.clock.now()})
        return cancelled if waited_for_input else None

    task = await tasks.update(task_id, cancel_if_waiting)
    if waited_for_input:
        # The task has ended whatever the peer replies, as its input can come only via the mesh.
        await _notify_peer(mesh, catalogue, task.latest.record, until)
        return await tasks.view(task)
    if task.latest.record.final:
        raise _not_cancelable(f"it is {task.state}")
    with suppress(MeshError):  # it has ended meanwhile, which its state shows below
        await endings.cancel(mesh, task.latest)
    task = await tasks.wait_while_running(task_id, until) or task
    if task.latest.record.final and task.state != "canceled":
        raise _not_cancelable(f"it is {task.state} by now")
    return await tasks.view(task)


async def _notify_peer(mesh: Mesh, catalogue: Catalogue, record: Record, until: float) -> None:
    """Tell the peer that the input which it asked for will not come."""
    peer = catalogue.peer_by_id.get(record.answer.peer or "")
    if peer and peer.protocol_spec.can_cancel and peer.trust != "denied" and record.reply_details:
        transport = mesh.transports.get(peer.protocol)
        await transport.cancel(peer, catalogue, record.reply_details.peer_ids, until)
