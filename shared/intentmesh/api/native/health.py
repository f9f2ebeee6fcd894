"""Peers' health over HTTP."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from intentmesh.admin import reports
from intentmesh.api.endpoint import Endpoint, Incoming
from intentmesh.components.health.health import PeerStatus
from intentmesh_core.balancing.reports import HealthReport

REPORT_BYTES = 16 * 1024


class HealthList(BaseModel, defer_build=True):
    peers: list[PeerStatus]


class Reported(BaseModel, defer_build=True):
    applied: bool = Field(description="False for a late report or a duplicate.")


async def _statuses(incoming: Incoming, peer_ids: Sequence[str]) -> list[PeerStatus]:
    drained = {peer.id for peer in incoming.catalogue.peers if peer.drained}
    statuses = await incoming.mesh.health.status(peer_ids, incoming.catalogue.router)
    for status in statuses:
        if status.peer in drained and status.state != "down":
            status.state = "draining"
    return statuses


async def _list(incoming: Incoming) -> HealthList:
    return HealthList(peers=await _statuses(incoming, list(incoming.catalogue.peer_by_id)))


async def _report(incoming: Incoming) -> Reported:
    data = await incoming.json(REPORT_BYTES)
    return Reported(applied=await reports.report_health(incoming.mesh, incoming.caller, data))


async def _reset(incoming: Incoming) -> PeerStatus:
    await reports.reset_breaker(incoming.mesh, incoming.caller, incoming.path("id"))
    return (await _statuses(incoming, [incoming.path("id")]))[0]


ENDPOINTS = [
    Endpoint("GET", "/v1/health", _list, "Show every peer's health", reply=HealthList),
    Endpoint(
        "POST", "/v1/health", _report, "Report a peer's state", body=HealthReport, reply=Reported
    ),
    Endpoint(
        "POST",
        "/v1/peers/{id}/breaker/reset",
        _reset,
        "Close a peer's breaker and restart its record",
        "operator",
        reply=PeerStatus,
    ),
]
