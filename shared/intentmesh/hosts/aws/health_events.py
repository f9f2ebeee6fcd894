"""Health reports that arrive as EventBridge events, directly or as the bodies of SQS messages.

An event speaks for the peer that its `source` names, and holds no token. The template ties the
source to the sender: the bus admits only the source in a role's own tag, and the queue admits only
the bus.
"""

from typing import Any

from intentmesh.admin.reports import report_health
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.model.jsontext import read_json

SOURCE_PREFIX = "intentmesh.peer."


async def take_event(mesh: Mesh, event: Any) -> None:
    """Record one report. An invalid one is logged and dropped; a store's failure is raised."""
    try:
        await _report(mesh, read_json(event, "The message") if isinstance(event, str) else event)
    except MeshError as error:
        mesh.telemetry.log(
            "health_event_refused", level="warning", code=error.code, cause=error.message
        )
        mesh.telemetry.count("refusals", code=error.code)


async def _report(mesh: Mesh, event: Any) -> None:
    source = event.get("source") if isinstance(event, dict) else None
    if not (isinstance(source, str) and source.startswith(SOURCE_PREFIX)):
        raise forbidden("no_source", f"A health event's source must be {SOURCE_PREFIX}PEER_ID.")
    peer, report = source.removeprefix(SOURCE_PREFIX), event.get("detail")
    if isinstance(report, dict) and not (report.get("observed_at") or report.get("observedAt")):
        # Use the event's own time. The time of arrival would make a late event look new.
        report = report | {"observed_at": event.get("time")}
    if isinstance(report, dict):
        report = {"peer": peer} | report
    await report_health(mesh, Caller.model_construct(id=peer), report)
