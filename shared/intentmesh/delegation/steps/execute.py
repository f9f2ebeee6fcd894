"""Step 4, execute: send the work to peers, and hold the lease on its record meanwhile.

A request gets here from `claim`, and a job or a resumed task from the worker that has taken it.
"""

from dataclasses import replace

from intentmesh.delegation.running.attempts import Attempts
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.steps.work import Execution, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model.errors import MeshError


async def execute(mesh: Mesh, work: Work, lease: Lease) -> Execution:
    try:
        if lease.run.readers and not lease.run.hides_id and work.stored.version is None:
            await lease.try_to_save()  # its events give out its id, which any instance must know
        execution = await _refusal(mesh, work) or await Attempts(mesh, work, lease).run()
    finally:
        lease.close()
    if lease.run.is_followed:
        await lease.store_events()
    return (
        execution if execution.stored is lease.stored else replace(execution, stored=lease.stored)
    )


async def _refusal(mesh: Mesh, work: Work) -> Execution | None:
    """The outcome, if nothing may be sent."""
    record = work.stored.record
    if work.plan.refusal:  # policy changed while a job waited
        return _unsent(work, work.plan.refusal)
    if record.task or (record.job and record.job.rounds):  # it has been counted already
        return None
    try:
        await mesh.budgets.count_nested(record, work.catalogue.policy)
    except MeshError as error:
        return _unsent(work, error)
    except StoreUnavailable:
        if record.job:
            return Execution(work, work.stored, record.answer, postponed=True)
        return _unsent(work, store_down())
    return None


def _unsent(work: Work, error: MeshError) -> Execution:
    return Execution(work, work.stored, work.stored.record.answer_for(error))
