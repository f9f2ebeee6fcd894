"""Starts work that this instance owns."""

from collections.abc import Callable

from intentmesh.components.ledger.runs import Run
from intentmesh.delegation.running.waiting import StartedWork
from intentmesh.delegation.steps.execute import execute
from intentmesh.delegation.steps.record import record, record_late
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh


def start_work(
    mesh: Mesh, work: Work, listener: Callable[[Run], None] | None = None
) -> StartedWork:
    """Run the last two steps in a task of their own, so that the work outlives any wait for it."""

    async def last_steps(started: StartedWork) -> None:
        execution = await execute(mesh, work, started.lease)
        started.answer(await record(mesh, execution), execution.late)
        if execution.late:
            await record_late(mesh, work, execution.late)

    return StartedWork(mesh, work, last_steps, listener)
