"""The forwarded user: the person whose token a caller sends as `auth.token`.

Many users may share one caller, so a record notes whose it is, and is not given to another.
"""

import base64
import json

from intentmesh_core.delivery.record import Record
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import MeshError


def user_of(token: str | None) -> str | None:
    """A digest that names a token's user: a JWT's issuer and subject, or else the whole token.

    The signature is not checked here. The service does that first, if it has the issuer's keys.
    """
    if not token:
        return None
    return short_digest(json.dumps(["user", _issuer_and_subject(token) or token]).encode())


def issuer_of(token: str) -> str | None:
    """The issuer of a token that names its user by issuer and subject."""
    named = _issuer_and_subject(token)
    return named[0] if named else None


def _issuer_and_subject(token: str) -> tuple[str, str] | None:
    try:
        _, payload, _ = token.split(".")
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (ValueError, RecursionError):
        return None
    match claims:
        case {"iss": str(issuer), "sub": str(subject)} if issuer and subject:
            return issuer, subject
    return None


def bound_to(user: str | None, fingerprint: str) -> str:
    """A request's fingerprint for one user.

    Another user's request under the same key is then a different request, to the ledger and to a
    peer that deduplicates on the key that the mesh gives it.
    """
    return short_digest(f"{user}\n{fingerprint}".encode()) if user else fingerprint


def may_continue(record: Record, user: str | None) -> bool:
    """Whether `user` may follow up a delegation. One that began with no token may gain one."""
    return record.user in (None, user)


def may_see(record: Record, user: str | None) -> bool:
    """Whether a look-up may have a delegation. With no `user`, the caller asks for itself."""
    return user is None or may_continue(record, user)


def other_user() -> MeshError:
    return MeshError(
        "conflict",
        "other_user",
        "This key or delegation was used with another `auth.token`, so nothing was sent. Forward "
        "the same token, or a JWT with the same issuer and subject. Give each user its own keys.",
    )
