"""What runs once a minute, on a schedule or inside `serve`."""

import asyncio

from intentmesh.admin.probes import probe_peers
from intentmesh.admin.rollup import roll_up
from intentmesh.mesh import Mesh


async def upkeep(mesh: Mesh) -> None:
    """Each chore runs whatever becomes of the others."""
    chores = {
        "probes": probe_peers(mesh),
        "refresh": mesh.registry.refresh(),
        "usage": roll_up(mesh, share=0.15),
    }
    results = await asyncio.gather(*chores.values(), return_exceptions=True)
    for chore, result in zip(chores, results, strict=True):
        if isinstance(result, BaseException):
            mesh.telemetry.log(
                "upkeep_failed", level="error", chore=chore, kind=type(result).__name__
            )
