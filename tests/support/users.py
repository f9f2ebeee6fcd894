"""Tokens of the users whom a caller forwards."""

from itertools import count

import jwt

_SERIALS = count()


def jwt_for(subject, issuer="https://id.example"):
    """A JWT that differs on each call, as a refreshed one does."""
    claims = {"iss": issuer, "sub": subject, "jti": str(next(_SERIALS))}
    return jwt.encode(claims, "a signing key that only the issuer holds")
