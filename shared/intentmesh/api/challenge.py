"""How a client learns to sign in: the challenge (RFC 6750) and the metadata (RFC 9728).

The mesh only points to the operator's issuer. It issues no token itself.
"""

from functools import partial
from urllib.parse import quote

from intentmesh.api.endpoint import ApiRequest, Endpoint
from intentmesh_core.model.errors import not_found
from intentmesh_core.policy.sign_in import RESOURCE_PATHS, scopes_to_ask_for

_METADATA = "/.well-known/oauth-protected-resource"


def challenge(request: ApiRequest, error: str | None) -> str:
    """The value of `WWW-Authenticate`. `invalid_token` makes a client get a new token."""
    fields = {"error": error}
    if request.catalogue.identity.oidc:
        scope = request.http.scope
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        metadata = request.public_url + _METADATA + (path if path in RESOURCE_PATHS else "")
        fields["resource_metadata"] = metadata
        fields["scope"] = " ".join(scopes_to_ask_for(request.catalogue))
    quoted = (f'{name}="{_plain(value)}"' for name, value in fields.items() if value)
    return f"Bearer {', '.join(quoted)}".rstrip()


def _plain(text: str) -> str:
    """Text that cannot end its quotes or its header."""
    return quote(text, safe=" !#$%&'()*+,/:;<=>?@[]^`{|}")


async def _metadata(path: str, request: ApiRequest) -> object:
    catalogue = request.catalogue = (await request.mesh.registry.current()).catalogue
    if not (oidc := catalogue.identity.oidc):
        raise not_found("no_issuer", "This mesh has no identity.oidc. Send it a bearer token.")
    resource, audience = request.public_url + path, oidc.audience.rstrip("/")
    # Where the audience is an address of the mesh that covers this one, clients must ask for it.
    if audience.startswith(request.public_url) and f"{resource}/".startswith(f"{audience}/"):
        resource = oidc.audience
    scopes = scopes_to_ask_for(catalogue)
    return {
        "resource": resource,
        "resource_name": catalogue.identity.agent_id,
        "authorization_servers": [oidc.issuer],
        "bearer_methods_supported": ["header"],
        **({"scopes_supported": scopes} if scopes else {}),
    }


ENDPOINTS = [
    Endpoint("GET", _METADATA + path, partial(_metadata, path), access="public")
    for path in RESOURCE_PATHS
]
