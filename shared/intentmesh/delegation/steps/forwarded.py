"""Checks a forwarded user's JWT before the mesh takes its word for who the user is."""

from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.policy.users import issuer_of


async def check_forwarded(mesh: Mesh, catalogue: Catalogue, token: str | None) -> None:
    """Refuse a JWT that names the configured issuer and is not signed by it.

    The mesh has no keys for any other issuer. Audience and expiry are for the peer to judge.
    """
    oidc = catalogue.identity.oidc
    if not (token and oidc and issuer_of(token) == oidc.issuer):
        return
    try:
        await mesh.oidc.signed_claims(token, oidc, audiences=None)
    except MeshError as error:
        if error.http != 401:  # the issuer's keys cannot be read just now
            raise
        raise forbidden("bad_forwarded_token", f"The forwarded token: {error.message}") from None
