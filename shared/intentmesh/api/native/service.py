"""What the mesh says of itself, without a token."""

from intentmesh.api.endpoint import Endpoint, Incoming


async def _alive(incoming: Incoming) -> object:
    return {"status": "ok"}


async def _description(incoming: Incoming) -> object:
    from intentmesh.api.openapi import describe

    return describe() | {"servers": [{"url": incoming.public_url}]}


async def _key_set(incoming: Incoming) -> object:
    return (await incoming.mesh.keys()).key_set()


ENDPOINTS = [
    Endpoint("GET", "/healthz", _alive, "Liveness", access="public"),
    Endpoint("GET", "/openapi.json", _description, access="public"),
    Endpoint(
        "GET", "/.well-known/jwks.json", _key_set, "The key that signs callbacks", access="public"
    ),
]
