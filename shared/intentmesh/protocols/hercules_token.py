"""Hercules' signed token: `base64url(json).base64url(mac)`, signed with a shared secret.

It is not a JWT. It has no header, and the HMAC-SHA256 covers the JSON's own bytes. It is a
credential (`auth.type: hercules`) that a peer of any protocol may require.
"""

import base64
import hmac
import re
import uuid
from datetime import UTC, datetime

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from intentmesh_core.model.envelope import Name
from intentmesh_core.model.errors import unauthenticated

LIFETIME_S = 300
CLOCK_SKEW_S = 60  # tolerated in a token's lifetime, but never past its expiry

_VERSION = "1.0"
_AGENT = "agent/"
_SHAPE = re.compile(r"([\w-]{1,16384})\.([\w-]{43})", re.ASCII)


class Claims(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    sub: str = Field(pattern=f"^{_AGENT}.")
    iss: str
    aud: str
    exp: AwareDatetime
    jti: Name = Field(min_length=1)
    depth: int = Field(default=0, ge=0, le=10**6)
    root_request_id: Name | None = Field(default=None, alias="root_req")

    @property
    def subject(self) -> str:
        """The calling agent's id."""
        return self.sub.removeprefix(_AGENT)


def mint(
    *,
    secret: str,
    subject: str,
    audience: str,
    now: float,
    depth: int = 0,
    root_request_id: str | None = None,
) -> str:
    """Sign a token from one agent id to another, for one call."""
    claims = to_json(
        {
            "version": _VERSION,
            "sub": _AGENT + subject,
            "iss": _AGENT + subject,
            "aud": _AGENT + audience,
            "iat": datetime.fromtimestamp(now, UTC).isoformat(),
            "exp": datetime.fromtimestamp(now + LIFETIME_S, UTC).isoformat(),
            "jti": uuid.uuid4().hex,
            "depth": depth,
            "scope": "delegate:read",
            "claims": {},
            "root_req": root_request_id,
        }
    )
    return f"{_encode(claims)}.{_sign(claims, secret)}"


def verify(token: str, *, secret: str, audience: str, now: float) -> Claims:
    """Return the claims of a valid token for the agent id `audience`, or raise `MeshError`."""
    parts = _SHAPE.fullmatch(token)
    if not parts or len(parts[1]) % 4 == 1:
        raise unauthenticated("The token is not known. Send the token of a configured caller.")
    signed = base64.urlsafe_b64decode(parts[1] + "==")
    if not secret or not hmac.compare_digest(parts[2], _sign(signed, secret)):
        raise unauthenticated("The token's signature is wrong. Sign with the mesh's shared secret.")
    try:
        claims = Claims.model_validate_json(signed)
    except ValidationError:
        raise unauthenticated(
            "The token needs `sub` (agent/<id>), `iss`, `aud`, `exp` (an ISO time) and `jti`."
        ) from None
    left_s = claims.exp.timestamp() - now
    if claims.aud != _AGENT + audience:
        raise unauthenticated(f"The token is for another agent. Set `aud` to {_AGENT}{audience}.")
    if claims.iss != claims.sub:
        raise unauthenticated("The token's `iss` must equal its `sub`.")
    if left_s <= 0:
        raise unauthenticated("The token has expired. Mint one for each call.")
    if left_s > LIFETIME_S + CLOCK_SKEW_S:
        raise unauthenticated(f"The token lasts too long. Let it expire within {LIFETIME_S} s.")
    return claims


def _sign(claims: bytes, secret: str) -> str:
    return _encode(hmac.digest(secret.encode(), claims, "sha256"))


def _encode(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
