"""A cache of a JSON Web Key Set (JWKS), for callers' JWTs and for the mesh's signed callbacks."""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jwt import PyJWK

KEYS_FRESH_S = 300  # a key that is withdrawn from the set still works for this long
REFETCH_S = 10  # the least time between fetches that tokens with unknown keys can cause

KeyFilter = Callable[["PyJWK"], bool]


class KeySetCache:
    """It holds no lock, so any thread or event loop may use it."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._keys: list[PyJWK] = []
        self._fetched_at = -math.inf
        self._next_fetch_at = -math.inf

    def find(self, wanted: KeyFilter, max_age_s: float = KEYS_FRESH_S) -> "list[PyJWK]":
        """The wanted keys, or none if the set was fetched more than `max_age_s` ago."""
        if self._now() - self._fetched_at >= max_age_s:
            return []
        return list(filter(wanted, self._keys))

    async def fetch_if_missing(
        self, wanted: KeyFilter, fetch: "Callable[[], Awaitable[list[PyJWK] | None]]"
    ) -> None:
        """Fetch the set unless it has a fresh wanted key. `fetch` gives None to keep the old set.

        A fetch that does not bring the key pauses fetching, so that forged tokens cannot flood
        the server that publishes the set.
        """
        if self.find(wanted) or self._now() < self._next_fetch_at:
            return
        if (keys := await fetch()) is not None:
            self._keys, self._fetched_at = keys, self._now()
        if not self.find(wanted):
            self._next_fetch_at = self._now() + REFETCH_S
