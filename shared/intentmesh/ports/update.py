"""Compare-and-swap: change one item without losing what another writer stored meanwhile."""

from collections.abc import Awaitable, Callable
from typing import Literal

from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, Written

MAX_TRIES = 100


class WriteContention(StoreUnavailable):
    """Other writers won every try, so nothing was stored."""


async def update(
    table: Table,
    key: Key,
    edit: Callable[[Item | None], Awaitable[Item | None]],
    *,
    current: Item | Literal["unread"] | None = "unread",
    sync: bool = True,
    resend: bool = False,
) -> Written:
    """Store what `edit` makes of the item at `key`, and edit again if another writer came first.

    Args:
        edit: Takes the stored item, or None if there is none. Returns its replacement, with a new
            version, or None to leave it as it is. It may run several times, and may raise.
        current: The item as last seen, or None if it is expected to be absent. This saves the
            first read. If it is out of date, the write is refused and `edit` gets the stored item.
        sync: As in `Table.put`.
        resend: Send a write once more if the store fails, as only its reply may have been lost.

    Returns:
        Whether a replacement was stored, and the item as it is now.

    Raises:
        WriteContention: After `MAX_TRIES` refused writes.
    """
    stored = await table.get(key) if isinstance(current, str) else current
    for _ in range(MAX_TRIES):
        replacement = await edit(stored)
        if replacement is None:
            return Written(False, stored)
        version = stored.version if stored else None
        try:
            applied, stored = await table.put(replacement, if_version=version, sync=sync)
        except StoreUnavailable:
            if not resend:
                raise
            applied, stored = await table.put(replacement, if_version=version, sync=sync)
        if applied:
            return Written(True, replacement)
    raise WriteContention("Too many writers are changing the same item at once. Try again.")
