"""The Hercules endpoints, which call the same services as the other protocols."""

from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from intentmesh.admin import peers
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond, retry_headers
from intentmesh.api.hercules import caller
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.route import route
from intentmesh.delegation.steps.admit import with_canonical_payload
from intentmesh.protocols.hercules.manifest import Manifest, read_manifest, write_manifest
from intentmesh.protocols.hercules.wire import (
    HEALTH_PATH,
    INTENT_PATH,
    MANIFEST_PATH,
    VERSION,
    any_case,
)
from intentmesh.protocols.hercules_token import CLOCK_SKEW_S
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


def _refuse(error: MeshError) -> Response:
    body: dict[str, Any] = {"error": error.message}
    if error.http == 401:
        body["supportedMethods"] = ["bearer", "apikey"]
    if error.http == 403:
        body |= {"reason": error.message, "code": error.code}
    return respond(body, error.http, retry_headers(error.retry_after_s))


async def _refuse_token_reuse(request: ApiRequest, *arguments: object) -> None:
    """Refuse a Hercules token that was used for another request. A retry is allowed."""
    if request.principal and (claims := request.principal.hercules_claims):
        use = repr((request.http.scope["path"], *arguments))
        expires_at = claims.exp.timestamp() + CLOCK_SKEW_S
        await request.mesh.replay_guard.bind(claims.sub, claims.jti, use, expires_at=expires_at)


async def _intent(request: ApiRequest) -> object:
    mesh, catalogue = request.mesh, request.catalogue
    envelope = request.envelope(
        caller.normalize_keys(await request.json()), default_version=VERSION
    )
    sender = trust.acting_caller(catalogue, request.caller, envelope.sender)
    envelope = caller.prepare_envelope(envelope, sender, catalogue)
    if request.principal and request.principal.hercules_claims:  # a fingerprint is slow
        envelope = await with_canonical_payload(mesh, request.caller.id, envelope)
        key = envelope.key
        await _refuse_token_reuse(request, key, envelope.fingerprint())
    answer = await delegate(mesh, request.caller, envelope, request.context())
    return caller.response(answer, envelope, catalogue.identity.agent_id, mesh.clock.now())


async def _routes(request: ApiRequest) -> object:
    mesh, query = request.mesh, request.query(RoutesQuery)
    await _refuse_token_reuse(request, query.capability)
    envelope = Envelope(intent=query.capability, max_cost_usd=query.max_cost_usd)
    decision = await route(mesh, request.caller, envelope, with_limits=False)
    known = request.catalogue.peer_by_id
    ranked = [each for each in decision.candidates if each.peer in known]
    statuses = await mesh.health.status([each.peer for each in ranked], request.catalogue.router)
    candidates = []
    for each, status in zip(ranked, statuses, strict=True):
        peer = known[each.peer]
        # Only operators see a peer's address. Others reach it here, by naming it as `recipient`.
        endpoint = without_keys(peer.url) if request.caller.is_operator else request.public_url
        candidates.append(caller.candidate(each, peer, status, endpoint))
    return {"capability": query.capability, "count": len(candidates), "candidates": candidates}


async def _health(request: ApiRequest) -> object:
    await _refuse_token_reuse(request)
    catalogue = request.catalogue
    statuses = await request.mesh.health.status(list(catalogue.peer_by_id), catalogue.router)
    health = {
        status.peer: {"healthScore": status.health, "avgLatencyMs": status.latency_ms}
        for status in statuses
    }
    return {"count": len(health), "health": health}


async def _manifest(request: ApiRequest) -> object:
    await _refuse_token_reuse(request)
    catalogue = request.catalogue
    skills = trust.usable_skills(catalogue, request.caller)
    now = request.mesh.clock.now()
    return write_manifest(catalogue.identity.agent_id, request.public_url, skills, now)


async def _register(request: ApiRequest) -> object:
    manifest = read_manifest(await request.json())
    await _refuse_token_reuse(request, manifest)
    entry = await _peer_spec(request, manifest)
    await peers.register(request.mesh, request.caller, manifest.agent_id, entry)
    return {"status": "registered", "agentId": manifest.agent_id}


async def _peer_spec(request: ApiRequest, manifest: Manifest) -> dict[str, Any]:
    """Convert a manifest to a peer's entry, as in mesh.yaml.

    An operator's registration replaces the stored entry, so the fields that a manifest lacks are
    carried over, unless the origin has changed. Hercules agents register at every start, and
    expect to keep their trust.
    """
    if problem := url_problem(manifest.endpoint):
        raise invalid("bad_manifest", f"endpoint: {problem}.")
    discovery = manifest.discovery(manifest.endpoint)
    skills, kept = discovery.skills, {}
    if request.caller.is_operator:
        existing = (await request.mesh.registry.latest()).catalogue.peer_by_id.get(
            manifest.agent_id
        )
        if existing and is_listed(manifest.endpoint, [existing.url]):
            kept = existing.model_dump(include=set(PeerSpec.model_fields))
            skills = own_skills(skills, existing.skills)
    entry = {
        "url": manifest.endpoint,
        "protocol": "hercules",
        "name": discovery.name,
        "health_url": discovery.health_url,
        "skills": [skill.model_dump(exclude_unset=True) for skill in skills],
    }
    return kept | {name: value for name, value in entry.items() if value}


async def _alive(request: ApiRequest) -> object:
    return {"status": "healthy"}


_endpoint = partial(Endpoint, on_error=_refuse)
ENDPOINTS = [
    _endpoint("POST", INTENT_PATH, _intent),
    _endpoint("GET", "/api/mesh/router/routes", _routes),
    _endpoint("GET", "/api/mesh/router/health", _health),
    _endpoint("POST", "/api/mesh/agents/register", _register),
    _endpoint("GET", MANIFEST_PATH, _manifest),
    _endpoint("GET", HEALTH_PATH, _alive, access="public"),
]
