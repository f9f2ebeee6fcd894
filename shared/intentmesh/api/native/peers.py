"""The registry over HTTP."""

from pydantic import BaseModel, Field
from starlette.responses import Response

from intentmesh.admin import peers
from intentmesh.admin.peers import PeerView
from intentmesh.api.endpoint import Endpoint, Incoming
from intentmesh_core.catalogue.config import PeerAuth, PeerSpec, Section, Skill
from intentmesh_core.catalogue.registration import find_peer
from intentmesh_core.model.values import DataClass, TrustLevel


class PeerList(BaseModel, defer_build=True):
    version: int
    min_trust: TrustLevel
    peers: list[PeerView] = Field(description="Here, skills are given without their examples.")


class PeerPatch(Section):
    """Only the fields that are given change. Null restores a default."""

    trust: TrustLevel | None = None
    drained: bool | None = None
    clearance: DataClass | None = None
    auth: PeerAuth | None = None
    name: str | None = None
    health_url: str | None = None
    max_concurrency: int | None = None
    skills: list[Skill] | None = Field(default=None, description="Matched by id.")


class Removed(BaseModel, defer_build=True):
    removed: str
    notes: list[str]


async def _list(incoming: Incoming) -> Response:
    version, catalogue, _ = await incoming.mesh.registry.latest()
    listing = PeerList(
        version=version,
        min_trust=catalogue.policy.min_trust,
        peers=[peers.view(peer, catalogue, incoming.caller) for peer in catalogue.peers],
    )
    examples = {"peers": {"__all__": {"skills": {"__all__": {"examples"}}}}}
    return Response(listing.model_dump_json(exclude=examples), media_type="application/json")


async def _show(incoming: Incoming) -> PeerView:
    catalogue = (await incoming.mesh.registry.latest()).catalogue
    return peers.view(find_peer(catalogue, incoming.path("id")), catalogue, incoming.caller)


async def _register(incoming: Incoming) -> PeerView:
    data = await incoming.json()
    return await peers.register(incoming.mesh, incoming.caller, incoming.path("id"), data)


async def _patch(incoming: Incoming) -> PeerView:
    data = await incoming.json()
    return await peers.patch(incoming.mesh, incoming.caller, incoming.path("id"), data)


async def _remove(incoming: Incoming) -> Removed:
    notes = await peers.remove(incoming.mesh, incoming.caller, incoming.path("id"))
    return Removed(removed=incoming.path("id"), notes=notes)


async def _approve(incoming: Incoming) -> PeerView:
    return await peers.approve(incoming.mesh, incoming.caller, incoming.path("id"))


async def _refresh(incoming: Incoming) -> PeerView:
    return await peers.reread(incoming.mesh, incoming.caller, incoming.path("id"))


_ONE = "/v1/peers/{id}"
ENDPOINTS = [
    Endpoint("GET", "/v1/peers", _list, "List the peers", reply=PeerList),
    Endpoint("GET", _ONE, _show, "Show a peer", reply=PeerView),
    Endpoint("PUT", _ONE, _register, "Register a peer", body=PeerSpec, reply=PeerView),
    Endpoint("DELETE", _ONE, _remove, "Remove a peer", reply=Removed),
    Endpoint(
        "PATCH", _ONE, _patch, "Change single fields", "operator", body=PeerPatch, reply=PeerView
    ),
    Endpoint(
        "POST",
        f"{_ONE}/approve",
        _approve,
        "Give a peer the lowest trust that gets work",
        "operator",
        reply=PeerView,
    ),
    Endpoint(
        "POST", f"{_ONE}/refresh", _refresh, "Read a peer's card now", "operator", reply=PeerView
    ),
]
