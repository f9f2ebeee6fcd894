"""The Hercules paths: a codec around the flows that every other front door uses."""

from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from intentmesh.admin import peers
from intentmesh.api.endpoint import Endpoint, Incoming, error_headers, respond
from intentmesh.api.hercules import caller
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.route import route
from intentmesh.protocols.hercules import token
from intentmesh.protocols.hercules.manifest import Manifest, read_manifest, write_manifest
from intentmesh.protocols.hercules.wire import (
    HEALTH_PATH,
    INTENT_PATH,
    MANIFEST_PATH,
    VERSION,
    any_case,
)
from intentmesh_core.catalogue.cards import own_skills
from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.model.addresses import is_listed, without_keys
from intentmesh_core.model.config_values import url_problem
from intentmesh_core.model.envelope import Envelope, Name
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.values import Usd
from intentmesh_core.policy import trust


class RoutesQuery(BaseModel):
    model_config = ConfigDict(defer_build=True, str_strip_whitespace=True)

    capability: Name = Field(min_length=1)
    max_cost_usd: Usd | None = Field(default=None, alias="maxCostUsd")

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, data: Any) -> Any:
        return any_case(data, ("capability", "maxCostUsd"))


def _refusal(error: MeshError) -> Response:
    body: dict[str, Any] = {"error": error.message}
    if error.http == 401:
        body["supportedMethods"] = ["bearer", "apikey"]
    if error.http == 403:
        body |= {"reason": error.message, "code": error.code}
    return respond(body, error.http, error_headers(error.http, error.retry_after_s))


async def _spend_token(incoming: Incoming, *asked: object) -> None:
    """A signed token is good for one request, however often that is sent."""
    if incoming.principal and (claims := incoming.principal.signed):
        use = repr((incoming.request.scope["path"], *asked))
        await token.spend(incoming.mesh.store.table, claims, use)


async def _intent(incoming: Incoming) -> object:
    mesh, catalogue = incoming.mesh, incoming.catalogue
    envelope = incoming.envelope(caller.respelt(await incoming.json()), default_version=VERSION)
    sender = trust.acting_caller(catalogue, incoming.caller, envelope.sender)
    envelope = caller.for_the_mesh(envelope, sender, catalogue)
    if incoming.principal and incoming.principal.signed:  # spares others the fingerprint
        key = envelope.idempotency_key or envelope.request_id
        await _spend_token(incoming, key, envelope.fingerprint())
    answer = await delegate(mesh, incoming.caller, envelope, incoming.context())
    return caller.response(answer, envelope, catalogue.identity.agent_id, mesh.clock.now())


async def _routes(incoming: Incoming) -> object:
    mesh, query = incoming.mesh, incoming.query(RoutesQuery)
    await _spend_token(incoming, query.capability)
    envelope = Envelope(intent=query.capability, max_cost_usd=query.max_cost_usd)
    decision = await route(mesh, incoming.caller, envelope)
    known = incoming.catalogue.peer_by_id
    ranked = [each for each in decision.candidates if each.peer in known]
    statuses = await mesh.health.status([each.peer for each in ranked], incoming.catalogue.router)
    candidates = []
    for each, status in zip(ranked, statuses, strict=True):
        peer = known[each.peer]
        # Only operators see a peer's address. Others reach it here, by naming it as `recipient`.
        endpoint = without_keys(peer.url) if incoming.caller.is_operator else incoming.public_url
        candidates.append(caller.candidate(each, peer, status, endpoint))
    return {"capability": query.capability, "count": len(candidates), "candidates": candidates}


async def _health(incoming: Incoming) -> object:
    await _spend_token(incoming)
    catalogue = incoming.catalogue
    statuses = await incoming.mesh.health.status(list(catalogue.peer_by_id), catalogue.router)
    health = {
        status.peer: {"healthScore": status.health, "avgLatencyMs": status.latency_ms}
        for status in statuses
    }
    return {"count": len(health), "health": health}


async def _manifest(incoming: Incoming) -> object:
    await _spend_token(incoming)
    catalogue = incoming.catalogue
    skills = trust.usable_skills(catalogue, incoming.caller)
    now = incoming.mesh.clock.now()
    return write_manifest(catalogue.identity.agent_id, incoming.public_url, skills, now)


async def _register(incoming: Incoming) -> object:
    manifest = read_manifest(await incoming.json())
    await _spend_token(incoming, manifest)
    entry = await _entry(incoming, manifest)
    await peers.register(incoming.mesh, incoming.caller, manifest.agent_id, entry)
    return {"status": "registered", "agentId": manifest.agent_id}


async def _entry(incoming: Incoming, manifest: Manifest) -> dict[str, Any]:
    """The manifest as an entry of mesh.yaml.

    Hercules agents register at every start, and expect to keep their trust. An operator's entry
    replaces the old one, so what a manifest cannot say is carried over, unless the origin moves.
    """
    if problem := url_problem(manifest.endpoint):
        raise invalid("bad_manifest", f"endpoint: {problem}.")
    said = manifest.discovery(manifest.endpoint)
    skills, kept = said.skills, {}
    if incoming.caller.is_operator:
        held = (await incoming.mesh.registry.latest()).catalogue.peer_by_id.get(manifest.agent_id)
        if held and is_listed(manifest.endpoint, [held.url]):
            kept = held.model_dump(include=set(PeerSpec.model_fields))
            skills = own_skills(skills, held.skills)
    entry = {
        "url": manifest.endpoint,
        "protocol": "hercules",
        "name": said.name,
        "health_url": said.health_url,
        "skills": [skill.model_dump(exclude_unset=True) for skill in skills],
    }
    return kept | {name: value for name, value in entry.items() if value}


async def _alive(incoming: Incoming) -> object:
    return {"status": "healthy"}


_endpoint = partial(Endpoint, on_error=_refusal)
ENDPOINTS = [
    _endpoint("POST", INTENT_PATH, _intent),
    _endpoint("GET", "/api/mesh/router/routes", _routes),
    _endpoint("GET", "/api/mesh/router/health", _health),
    _endpoint("POST", "/api/mesh/agents/register", _register),
    _endpoint("GET", MANIFEST_PATH, _manifest),
    _endpoint("GET", HEALTH_PATH, _alive, access="public"),
]
