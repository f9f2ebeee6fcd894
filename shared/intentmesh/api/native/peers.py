"""The registry over HTTP."""

from pydantic import BaseModel, Field
from starlette.responses import Response

from intentmesh.admin import peers
from intentmesh.admin.importing import new_peer
from intentmesh.admin.peers import PeerView
from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh_core.catalogue.config import PeerAuth, PeerSpec, Section, Skill
from intentmesh_core.catalogue.registration import find_peer
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.validation import read_body
from intentmesh_core.model.values import DataClass, EffectName, TrustLevel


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
    weight: float | None = None
    pool: str | None = None
    effect: EffectName | None = None
    skills: list[Skill] | None = Field(default=None, description="Matched by id.")


class NewPeer(BaseModel, defer_build=True, extra="allow"):
    """Also takes any field of a peer's entry. `id` and `protocol` are worked out if left out."""

    pasted: str = Field(default="", description="An address, or an entry as YAML or JSON.")


class Adding(BaseModel, defer_build=True, extra="forbid"):
    replace: bool = Field(default=False, description="If false, an id that is in use gets 409.")


class ReviewedRevision(Section):
    """What an operator looked at before deciding. The body may be left out."""

    revision: str | None = Field(
        default=None,
        description="The peer's `revision`. If it has changed since, the reply is 409.",
    )


class Removed(BaseModel, defer_build=True):
    removed: str
    notes: list[str]


async def _list(request: ApiRequest) -> Response:
    version, catalogue, _ = await request.mesh.registry.latest()
    listing = PeerList(
        version=version,
        min_trust=catalogue.policy.min_trust,
        peers=[peers.view(peer, catalogue, request.caller) for peer in catalogue.peers],
    )
    examples = {"peers": {"__all__": {"skills": {"__all__": {"examples"}}}}}
    return Response(listing.model_dump_json(exclude=examples), media_type="application/json")


async def _show(request: ApiRequest) -> PeerView:
    catalogue = (await request.mesh.registry.latest()).catalogue
    return peers.view(find_peer(catalogue, request.path("id")), catalogue, request.caller)


async def _register(request: ApiRequest) -> PeerView:
    data = await request.json()
    return await peers.register(request.mesh, request.caller, request.path("id"), data)


async def _add(request: ApiRequest) -> PeerView:
    replace = request.query(Adding).replace
    return await new_peer.add(request.mesh, request.caller, await request.json(), replace=replace)


async def _patch(request: ApiRequest) -> PeerView:
    data = await request.json()
    return await peers.patch(request.mesh, request.caller, request.path("id"), data)


async def _remove(request: ApiRequest) -> Removed:
    notes = await peers.remove(request.mesh, request.caller, request.path("id"))
    return Removed(removed=request.path("id"), notes=notes)


async def _revision_seen(request: ApiRequest) -> str | None:
    body = await request.body()
    return (
        read_body(ReviewedRevision, read_json(body), code="bad_request").revision if body else None
    )


async def _approve(request: ApiRequest) -> PeerView:
    revision = await _revision_seen(request)
    return await peers.approve(request.mesh, request.caller, request.path("id"), revision)


async def _reject(request: ApiRequest) -> PeerView:
    revision = await _revision_seen(request)
    return await peers.reject(request.mesh, request.caller, request.path("id"), revision)


async def _refresh(request: ApiRequest) -> PeerView:
    return await peers.reread(request.mesh, request.caller, request.path("id"))


_PEER_PATH = "/v1/peers/{id}"
ENDPOINTS = [
    Endpoint("GET", "/v1/peers", _list, "List the peers", reply=PeerList),
    Endpoint(
        "POST",
        "/v1/peers",
        _add,
        "Add a peer by its address",
        query=Adding,
        body=NewPeer,
        reply=PeerView,
    ),
    Endpoint("GET", _PEER_PATH, _show, "Show a peer", reply=PeerView),
    Endpoint("PUT", _PEER_PATH, _register, "Register a peer", body=PeerSpec, reply=PeerView),
    Endpoint("DELETE", _PEER_PATH, _remove, "Remove a peer", reply=Removed),
    Endpoint(
        "PATCH",
        _PEER_PATH,
        _patch,
        "Change single fields",
        "operator",
        body=PeerPatch,
        reply=PeerView,
    ),
    Endpoint(
        "POST",
        f"{_PEER_PATH}/approve",
        _approve,
        "Approve a newcomer, or a peer's pending changes",
        "operator",
        body=ReviewedRevision,
        reply=PeerView,
    ),
    Endpoint(
        "POST",
        f"{_PEER_PATH}/reject",
        _reject,
        "Deny a newcomer, or turn down a peer's pending changes",
        "operator",
        body=ReviewedRevision,
        reply=PeerView,
    ),
    Endpoint(
        "POST",
        f"{_PEER_PATH}/refresh",
        _refresh,
        "Read a peer's card now",
        "operator",
        reply=PeerView,
    ),
]
