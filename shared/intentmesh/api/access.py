"""Who is calling: a token, an IAM role, or a local program when the mesh has no callers."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address

from starlette.types import Scope

from intentmesh.api.identity import LOCAL, Principal, by_iam, by_token
from intentmesh.delegation.steps.forwarded import check_forwarded
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.errors import forbidden, unauthenticated

_HERCULES_PATHS = ("/api/mesh/", "/agent.manifest.json")
_PROXY_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip", "via")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::[0-9]+)?")


@lru_cache(maxsize=64)  # parsing an address is slow, and an open mesh checks one on every call
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def credential_in(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return (token.strip() if scheme.lower() == "bearer" else None) or headers.get("x-api-key")


def _check_local(scope: Scope, headers: Mapping[str, str]) -> None:
    """Refuse a request unless it comes straight from a program on this machine.

    Web pages and proxies can also reach a loopback port, so their headers are checked for.
    """
    host = headers.get("host", "").lower()
    found = _HOST.fullmatch(host)
    if not (found and is_loopback(found[1] or found[2])):
        cause = "Host is not a loopback address"
    elif headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        cause = "Origin is another site"
    elif any(name in headers for name in _PROXY_HEADERS):
        cause = "the request came through a proxy"
    elif scope.get("http_version") == "1.0":
        # A bare `proxy_pass` in nginx rewrites Host and adds no header, so only this shows it.
        cause = "the request is HTTP/1.0, as from a proxy"
    else:
        return
    message = f"This mesh is open to local programs only, and {cause}. Add `callers` to mesh.yaml."
    raise forbidden("not_local", message)


async def identify(
    mesh: Mesh, catalogue: Catalogue, scope: Scope, headers: Mapping[str, str], *, may_open: bool
) -> Principal | None:
    """The principal, or None when no credential was sent."""
    principal = await _principal(mesh, catalogue, scope, headers, may_open=may_open)
    if principal and (forwarded := headers.get("x-forwarded-token")):
        await check_forwarded(mesh, catalogue, forwarded)
    return principal


async def _principal(
    mesh: Mesh, catalogue: Catalogue, scope: Scope, headers: Mapping[str, str], *, may_open: bool
) -> Principal | None:
    if not catalogue.callers:
        if not may_open:
            raise unauthenticated("This mesh has no callers yet. Apply a config that has some.")
        _check_local(scope, headers)
        return Principal(LOCAL)
    if arn := scope.get("intentmesh.iam_arn"):  # set by the Lambda host, never by a header
        return by_iam(catalogue, arn)
    token = credential_in(headers)
    principal = await by_token(mesh, catalogue, token) if token else None
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    # Accept a Hercules token on the Hercules paths only, because only they check for its reuse.
    if principal and principal.hercules_claims and not path.startswith(_HERCULES_PATHS):
        raise unauthenticated("A Hercules token works on the Hercules paths only.")
    return principal
