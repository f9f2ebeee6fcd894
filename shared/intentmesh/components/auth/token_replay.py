"""Replay protection: a single-use token is bound to the first request that it comes with."""

from pydantic_core import to_json

from intentmesh.ports.storage import Item, Key, Table
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import unauthenticated


class ReplayGuard:
    def __init__(self, table: Table) -> None:
        self._table = table

    async def bind(self, subject: str, token_id: str, request: str, *, expires_at: float) -> None:
        """Bind a token to `request`, or raise `MeshError` if it is bound to another.

        The item's version is a digest of the request, and a put that finds its own version counts
        as applied. So a retry passes, and of two different requests that race, only one does.
        """
        item = Item(
            Key(f"jti#{short_digest(to_json([subject, token_id]))}"),
            version=short_digest(request.encode(errors="replace")),
            expires_at=expires_at,
        )
        if not (await self._table.put(item, if_version=None, sync=False)).applied:
            raise unauthenticated("The token was used for another request. Mint one for each call.")
