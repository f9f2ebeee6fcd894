"""What a 401 tells its client (RFC 6750)."""

from intentmesh.api.endpoint import ApiRequest


def challenge(request: ApiRequest) -> str:
    """The value of `WWW-Authenticate`. `invalid_token` makes a client get a new token."""
    return 'Bearer error="invalid_token"' if request.credential else "Bearer"
