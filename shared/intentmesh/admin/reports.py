"""Health reports from peers, over HTTP or as events, and an operator's reset of a breaker."""

from typing import Any

from intentmesh.components.registry import audit
from intentmesh.mesh import Mesh
from intentmesh_core.balancing.reports import HealthReport
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.catalogue.registration import find_peer
from intentmesh_core.model.errors import forbidden
from intentmesh_core.model.validation import parse_model


async def report_health(mesh: Mesh, caller: Caller, data: Any) -> bool:
    """Record a report. Return False if it was late or a duplicate, and so changed nothing."""
    report = parse_model(HealthReport, data, code="bad_report")
    if report.peer != caller.id and not caller.is_operator:
        message = f"A peer reports only its own health. This token speaks for {caller.id!r}."
        raise forbidden("not_your_health", message)
    await _require_peer(mesh, report.peer)
    return await mesh.health.report(report)


async def reset_breaker(mesh: Mesh, operator: Caller, peer: str) -> None:
    await _require_peer(mesh, peer)
    await mesh.health.reset_breaker(peer)
    await audit.record(
        mesh.store.table, mesh.clock, actor=operator.id, action="reset_breaker", target=peer
    )


async def _require_peer(mesh: Mesh, peer: str) -> None:
    if peer not in (await mesh.registry.current()).catalogue.peer_by_id:
        find_peer((await mesh.registry.latest()).catalogue, peer)  # it may have just registered
