"""Callers that prove who they are with a JWT from the configured OpenID Connect issuer."""

import asyncio
from typing import Any

from jwt import PyJWK

from intentmesh.components.auth import oidc_tokens
from intentmesh.net.client import HttpClient, HttpFailure
from intentmesh.net.key_cache import KEYS_FRESH_S, REFETCH_S, KeySetCache
from intentmesh.ports.runtime import Clock
from intentmesh_core.catalogue.config import Oidc
from intentmesh_core.model.errors import MeshError, unauthenticated
from intentmesh_core.model.jsontext import read_json

KEYS_STALE_S = 3600  # how long cached keys are used while the issuer cannot be reached
FETCH_S = 3.0


class OidcVerifier:
    def __init__(self, http: HttpClient, clock: Clock) -> None:
        self._http = http
        self._clock = clock
        self._issuer = _IssuerKeys("", http, clock)

    async def claims(self, token: str, settings: Oidc, audiences: list[str]) -> dict[str, Any]:
        """The claims of a valid token for one of `audiences`, or `MeshError`."""
        claims = await self.signed_claims(token, settings, audiences)
        oidc_tokens.check_times(claims, self._clock.now())
        return claims

    async def signed_claims(
        self, token: str, settings: Oidc, audiences: list[str] | None
    ) -> dict[str, Any]:
        """The claims of a token that the issuer signed, however old. None takes any audience."""
        algorithm, key_id = oidc_tokens.read_header(token)
        if self._issuer.url != settings.jwks_url:
            self._issuer = _IssuerKeys(settings.jwks_url, self._http, self._clock)
        for key in await self._issuer.find(algorithm, key_id):
            if claims := oidc_tokens.signed_claims(token, key, settings.issuer, audiences):
                return claims
        raise unauthenticated("The JWT is not signed by a key of the configured issuer.")

    async def has_keys(self, settings: Oidc) -> bool:
        """Whether the key set, read afresh, has a key that can be used. Raises `MeshError`."""
        return bool(await _IssuerKeys(settings.jwks_url, self._http, self._clock).find(None, None))


class _IssuerKeys:
    """One issuer's key set. One call fetches it at a time, and old keys outlast an outage."""

    def __init__(self, url: str, http: HttpClient, clock: Clock) -> None:
        self.url = url
        self._http = http
        self._cache = KeySetCache(clock.now)
        self._fetching = asyncio.Lock()
        self._last_error = ""

    async def find(self, algorithm: str | None, key_id: str | None) -> list[PyJWK]:
        def wanted(key: PyJWK) -> bool:
            return algorithm in (None, key.algorithm_name) and key_id in (None, key.key_id)

        # While one call fetches, the others use the cached keys and do not wait.
        max_age_s = KEYS_STALE_S if self._fetching.locked() else KEYS_FRESH_S
        if found := self._cache.find(wanted, max_age_s):
            return found
        async with self._fetching:
            await self._cache.fetch_if_missing(wanted, self._fetch)
        found = self._cache.find(wanted, KEYS_STALE_S)
        if not found and self._last_error:
            raise MeshError(
                "rejected",
                "issuer_unavailable",
                "The issuer's keys could not be read from identity.oidc.jwks_url. "
                + self._last_error,
                http=503,
                retry_after_s=REFETCH_S,
            )
        return found

    async def _fetch(self) -> list[PyJWK] | None:
        try:
            reply = await self._http.request(
                "GET", self.url, headers={}, body=None, timeout_s=FETCH_S, guard=None
            )
            if reply.status != 200:
                raise HttpFailure("failed", f"It answered HTTP {reply.status}.")
            keys = oidc_tokens.read_keys(read_json(reply.body, "The key set"))
        except (HttpFailure, MeshError) as error:
            self._last_error = error.message
            return None
        self._last_error = ""
        return keys
