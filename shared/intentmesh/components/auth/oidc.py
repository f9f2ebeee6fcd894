"""Callers that prove who they are with a JWT from the configured OpenID Connect issuer."""

import asyncio
import math
from dataclasses import dataclass, field

from jwt import PyJWK

from intentmesh.components.auth import oidc_tokens
from intentmesh.net.client import HttpClient, HttpFailure
from intentmesh.ports.runtime import Clock
from intentmesh_core.catalogue.config import Oidc
from intentmesh_core.model.errors import MeshError, unauthenticated
from intentmesh_core.model.jsontext import read_json

KEYS_FRESH_S = 300  # a key that the issuer withdraws works this much longer
KEYS_STALE_S = 3600  # while the issuer cannot be reached
REFETCH_S = 10  # the least time between fetches that a stranger's token can cause
FETCH_S = 3.0


@dataclass
class _KeySet:
    url: str
    # By algorithm, since a key that names none may serve several.
    keys: dict[str, list[PyJWK]] = field(default_factory=dict)
    fetched_at: float = -math.inf
    quiet_until: float = -math.inf
    fault: str = ""
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)

    def find(self, algorithm: str, key_id: str | None) -> list[PyJWK]:
        return [key for key in self.keys.get(algorithm, ()) if key_id in (None, key.key_id)]


class OidcVerifier:
    def __init__(self, http: HttpClient, clock: Clock) -> None:
        self._http = http
        self._clock = clock
        self._set = _KeySet("")

    async def subject(self, token: str, settings: Oidc) -> str:
        """The `sub` of a valid token, or `MeshError`."""
        algorithm, key_id = oidc_tokens.read_header(token)
        for key in await self._keys(settings.jwks_url, algorithm, key_id):
            if claims := oidc_tokens.signed_claims(token, key, settings):
                oidc_tokens.check_times(claims, self._clock.now())
                return str(claims["sub"])
        raise unauthenticated("The JWT is not signed by a key of the configured issuer.")

    async def _keys(self, url: str, algorithm: str, key_id: str | None) -> list[PyJWK]:
        if self._set.url != url:
            self._set = _KeySet(url)
        known = self._set

        def usable(max_age_s: float) -> list[PyJWK]:
            fresh = self._clock.now() - known.fetched_at < max_age_s
            return known.find(algorithm, key_id) if fresh else []

        # While one call fetches, others go on with the keys that there are.
        if found := usable(KEYS_STALE_S if known.fetching.locked() else KEYS_FRESH_S):
            return found
        async with known.fetching:
            if not usable(KEYS_FRESH_S) and self._clock.now() >= known.quiet_until:
                await self._fetch(known)
                if not usable(KEYS_FRESH_S):
                    known.quiet_until = self._clock.now() + REFETCH_S
        found = usable(KEYS_STALE_S)
        if not found and known.fault:
            raise MeshError(
                "rejected",
                "issuer_unavailable",
                f"The issuer's keys could not be read from identity.oidc.jwks_url. {known.fault}",
                http=503,
                retry_after_s=REFETCH_S,
            )
        return found

    async def _fetch(self, known: _KeySet) -> None:
        try:
            reply = await self._http.request(
                "GET", known.url, headers={}, body=None, timeout_s=FETCH_S, guard=None
            )
            if reply.status != 200:
                raise HttpFailure("failed", f"It answered HTTP {reply.status}.")
            known.keys = oidc_tokens.read_keys(read_json(reply.body, "The key set"))
        except (HttpFailure, MeshError) as error:
            known.fault = error.message
        else:
            known.fetched_at, known.fault = self._clock.now(), ""
