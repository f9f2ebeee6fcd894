"""Replay protection for Hercules tokens, each of which is valid for one request."""

from pydantic_core import to_json

from intentmesh.ports.storage import Item, Key, Table
from intentmesh.protocols.hercules_token import CLOCK_SKEW_S, Claims
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import unauthenticated


async def spend_token(table: Table, claims: Claims, use: str) -> None:
    """Bind a token's `jti` to its first use, or raise `MeshError` if that was another.

    The item's version is the use, and a put that finds its own version counts as applied. So a
    retry of the same request passes, and of two requests that race, one does.
    """
    item = Item(
        Key(f"jti#{short_digest(to_json([claims.sub, claims.jti]))}"),
        version=short_digest(use.encode(errors="replace")),
        expires_at=claims.exp.timestamp() + CLOCK_SKEW_S,
    )
    if not (await table.put(item, if_version=None, sync=False)).applied:
        raise unauthenticated("The token was used for another request. Mint one for each call.")
