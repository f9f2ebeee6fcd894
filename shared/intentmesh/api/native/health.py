"""Peers' health over HTTP."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from intentmesh.admin import reports
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh.components.health.status import PeerStatus
from intentmesh_core.balancing.reports import HealthReport

REPORT_BYTES = 16 * 1024


class HealthList(BaseModel, defer_build=True):
    peers: list[PeerStatus]


class Reported(BaseModel, defer_build=True):
    applied: bool = Field(description="False for a late report or a duplicate.")


async def _statuses(request: ApiRequest, peer_ids: Sequence[str]) -> list[PeerStatus]:
    drained = {peer.id for peer in request.catalogue.peers if peer.drained}
    statuses = await request.mesh.health.status(peer_ids, request.catalogue.router)
    for status in statuses:
        if status.peer in drained and status.state != "down":
            status.state = "draining"
    return statuses


async def _list(request: ApiRequest) -> HealthList:
    return HealthList(peers=await _statuses(request, list(request.catalogue.peer_by_id)))


async def _report(request: ApiRequest) -> Reported:
    data = await request.json(REPORT_BYTES)
    return Reported(applied=await reports.report_health(request.mesh, request.caller, data))


async def _reset(request: ApiRequest) -> PeerStatus:
    await reports.reset_breaker(request.mesh, request.caller, request.path("id"))
    return (await _statuses(request, [request.path("id")]))[0]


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
