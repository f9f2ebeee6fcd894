"""Reading an issuer's key set, and checking a JWT against one of its keys."""

from contextlib import suppress
from typing import Any

import jwt

from intentmesh_core.model.errors import invalid, unauthenticated

CLOCK_SKEW_S = 60  # allowed for `nbf`, and not for `exp`
TOKEN_CHARS = 16_384

# Asymmetric only: with HMAC, anyone could sign with the public key.
_KEY_TYPE = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    **dict.fromkeys(("EdDSA", "Ed25519", "Ed448"), "OKP"),
}
_BY_CURVE = ("Ed25519", "Ed448")  # RFC 9864 names EdDSA by its curve


def read_header(token: str) -> tuple[str, str | None]:
    header: dict[str, Any] = {}
    if len(token) <= TOKEN_CHARS:
        with suppress(jwt.PyJWTError, ValueError, RecursionError):
            header = jwt.get_unverified_header(token)
    algorithm = header.get("alg")
    if not isinstance(algorithm, str) or algorithm not in _KEY_TYPE:
        raise unauthenticated(f"The token must be a JWT signed with one of {', '.join(_KEY_TYPE)}.")
    return algorithm, header.get("kid")


def read_keys(document: Any) -> list[jwt.PyJWK]:
    """The signing keys of a set. A key that names no algorithm is listed for each that fits."""
    entries = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise invalid("bad_key_set", "It is not a JSON Web Key Set.")
    keys: list[jwt.PyJWK] = []
    for entry in filter(_may_verify, entries):
        for algorithm in _algorithms_of(entry):
            with suppress(jwt.PyJWTError, ValueError, TypeError):
                key = jwt.PyJWK(entry, "EdDSA" if algorithm in _BY_CURVE else algorithm)
                key.algorithm_name = algorithm  # PyJWT knows EdDSA by that name only
                keys.append(key)
    return keys


def _may_verify(entry: Any) -> bool:
    # Skip a key whose private half (`d`) is published, since anyone could sign with it.
    if not isinstance(entry, dict) or "d" in entry:
        return False
    operations = entry.get("key_ops", ["verify"])
    return (
        entry.get("use", "sig") == "sig" and isinstance(operations, list) and "verify" in operations
    )


def _algorithms_of(entry: dict[str, Any]) -> list[str]:
    fitting = [
        algorithm
        for algorithm, key_type in _KEY_TYPE.items()
        if entry.get("kty") == key_type
        and (algorithm not in _BY_CURVE or algorithm == entry.get("crv"))
    ]
    if "alg" not in entry:
        return fitting
    if entry["alg"] not in fitting:
        return []
    return fitting if entry["kty"] == "OKP" else [entry["alg"]]  # both of EdDSA's names


def signed_claims(
    token: str, key: jwt.PyJWK, issuer: str, audiences: list[str] | None
) -> dict[str, Any] | None:
    """The token's claims, or None if this key did not sign it."""
    try:
        return jwt.decode(
            token,
            key,
            algorithms=[key.algorithm_name],
            issuer=[issuer],
            audience=audiences,
            options={
                "require": ["exp", "sub"],
                "verify_aud": audiences is not None,
                "enforce_minimum_key_length": True,
                # Times are checked against the mesh's own clock.
                "verify_exp": False,
                "verify_nbf": False,
                "verify_iat": False,
            },
        )
    except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
        return None
    except jwt.InvalidIssuerError:
        message = "The JWT's `iss` is not the configured issuer."
    except jwt.InvalidAudienceError:
        message = "The JWT's `aud` does not name this mesh. Ask for a token with its audience."
    except jwt.MissingRequiredClaimError as error:
        message = f"The JWT needs the claim `{error.claim}`."
    except (jwt.PyJWTError, ValueError, TypeError):
        message = "The JWT is malformed."
    raise unauthenticated(message)


def check_times(claims: dict[str, Any], now: float) -> None:
    expires, begins = claims["exp"], claims.get("nbf", 0)
    if not (isinstance(expires, int | float) and isinstance(begins, int | float)):
        raise unauthenticated("The JWT's `exp` and `nbf` must be seconds since the epoch.")
    if not now < expires:
        raise unauthenticated("The JWT has expired. Get a new one.")
    if not begins <= now + CLOCK_SKEW_S:
        raise unauthenticated("The JWT is not valid yet. Check the clocks.")
