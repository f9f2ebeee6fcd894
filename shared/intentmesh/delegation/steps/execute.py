"""Step 4, execute: send the work to peers, and hold the lease on its record meanwhile.

A request gets here from `claim`, and a job from the worker that has taken it.
"""

from intentmesh.delegation.steps.attempts import Attempts
from intentmesh.delegation.steps.lease import Lease
from intentmesh.delegation.steps.work import Execution, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.failures import store_down
from intentmesh_core.model.errors import MeshError


async def execute(mesh: Mesh, work: Work) -> Execution:
    record = work.stored.record
    if work.plan.refusal:  # policy changed while a job waited
        return _unsent(work, work.plan.refusal)
    if not (record.job and record.job.rounds):  # a job is counted once, however often it waits
        try:
            await mesh.budgets.count_nested(record, work.catalogue.policy)
        except MeshError as error:
            return _unsent(work, error)
        except StoreUnavailable:
            if record.job:
                return Execution(work, work.stored, record.answer, postponed=True)
            return _unsent(work, store_down())
    lease = Lease(mesh, work.stored)
    with lease.renewed(until=work.until):
        return await Attempts(mesh, work, lease).run()


def _unsent(work: Work, error: MeshError) -> Execution:
    return Execution(work, work.stored, work.stored.record.answer_for(error))
