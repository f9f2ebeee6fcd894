"""Check that the mesh signed a callback: this body, for this address, within the last minutes."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from intentmesh.net.key_cache import KeySetCache
from intentmesh.sdk.results import Rejected, failed


def _bad_signature(cause: str) -> Rejected:
    message = f"The callback is not from the mesh: {cause}."
    return Rejected(failed("rejected", "bad_signature", message, http=401))


class CallbackVerifier:
    def __init__(self) -> None:
        self._keys = KeySetCache(time.monotonic)

    async def check(
        self, body: bytes, signature: str, url: str, fetch: Callable[[], Awaitable[dict[str, Any]]]
    ) -> None:
        import jwt  # slow to import

        try:
            key_id = jwt.get_unverified_header(signature).get("kid")
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise _bad_signature("X-Mesh-Signature is missing or malformed") from None

        def wanted(key: jwt.PyJWK) -> bool:
            return key.key_id == key_id

        async def fetch_keys() -> list[jwt.PyJWK]:
            return jwt.PyJWKSet.from_dict(await fetch()).keys

        await self._keys.fetch_if_missing(wanted, fetch_keys)
        if not (keys := self._keys.find(wanted)):
            raise _bad_signature("the mesh has no such key")
        try:
            claims = jwt.decode(
                signature,
                keys[0],
                algorithms=["EdDSA"],
                audience=url,
                options={"require": ["exp"], "verify_iat": False},
            )
        except jwt.ExpiredSignatureError:
            raise _bad_signature("its signature has expired") from None
        except jwt.InvalidAudienceError:
            raise _bad_signature("it was signed for another address than `url`") from None
        except jwt.PyJWTError:
            raise _bad_signature("its signature is wrong") from None
        if claims.get("body_sha256") != hashlib.sha256(body).hexdigest():
            raise _bad_signature(
                "its body is not the one that was signed. Pass the bytes as they came"
            )
