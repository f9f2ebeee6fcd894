"""What runs once a minute, on a schedule or inside `serve`."""

import asyncio

from intentmesh.admin.probes import probe_peers
from intentmesh.admin.rollup import roll_up
from intentmesh.mesh import Mesh


async def upkeep(mesh: Mesh) -> None:
    """Run the periodic tasks side by side. One that fails is logged, and stops no other."""
    tasks = {
        "probes": probe_peers(mesh),
        "refresh": mesh.registry.refresh(),
        "usage": roll_up(mesh, share=0.15),
    }
    results = await asyncio.gather(*tasks.values(), return_exceptions=True)
    for name, result in zip(tasks, results, strict=True):
        if isinstance(result, BaseException):
            mesh.telemetry.log(
                "upkeep_failed", level="error", chore=name, kind=type(result).__name__
            )
