"""Public endpoints: liveness, readiness, the OpenAPI description and the signing key."""

from intentmesh.admin.readiness import check_ready
from intentmesh.api.endpoint import ApiRequest, Endpoint


async def _alive(request: ApiRequest) -> object:
    return {"status": "ok"}


async def _ready(request: ApiRequest) -> object:
    await check_ready(request.mesh)
    return {"status": "ok"}


async def _description(request: ApiRequest) -> object:
    from intentmesh.api.openapi import describe

    return describe() | {"servers": [{"url": request.public_url}]}


async def _key_set(request: ApiRequest) -> object:
    return (await request.mesh.keys()).key_set()


ENDPOINTS = [
    Endpoint("GET", "/healthz", _alive, "Liveness", access="public"),
    Endpoint("GET", "/readyz", _ready, "Whether it can take a keyed call", access="public"),
    Endpoint("GET", "/openapi.json", _description, access="public"),
    Endpoint(
        "GET", "/.well-known/jwks.json", _key_set, "The key that signs callbacks", access="public"
    ),
]
