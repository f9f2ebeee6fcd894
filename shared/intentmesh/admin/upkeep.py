"""What runs once a minute, on a schedule or inside `serve`."""

import asyncio

from intentmesh.admin.backlogs import measure_backlogs
from intentmesh.admin.probes import probe_peers
from intentmesh.admin.rollup import roll_up
from intentmesh.mesh import Mesh


async def upkeep(mesh: Mesh, *, within_s: float | None = None) -> None:
    """Run the periodic tasks side by side. One that fails or overruns is logged, and no more."""
    tasks = {
        "probes": probe_peers(mesh),
        "refresh": mesh.registry.refresh(),
        "backlogs": mesh.dispatcher.tick(),  # in case their own chain of messages was lost
        "backlog_metrics": measure_backlogs(mesh),
        "usage": roll_up(mesh, share=0.15),
    }
    limited = (asyncio.wait_for(task, within_s) for task in tasks.values())
    results = await asyncio.gather(*limited, return_exceptions=True)
    for name, result in zip(tasks, results, strict=True):
        if isinstance(result, BaseException):
            mesh.telemetry.log(
                "upkeep_failed", level="error", chore=name, kind=type(result).__name__
            )
