"""Hands each message of the queue to the code that it is for."""

from intentmesh.admin.probes import RECHECK, recheck
from intentmesh.delegation.jobs import work
from intentmesh.mesh import Mesh


async def handle_message(mesh: Mesh, body: str, *, until: float | None = None) -> None:
    """If this raises, the message must be delivered again. `until`: when the host will stop it."""
    if body.startswith(RECHECK):
        await recheck(mesh, body)
    else:
        await work(mesh, body, until=until)
