"""Notes from one request to another that is still open, perhaps on another instance.

An MCP client cancels a call, or answers a question in it, with a separate HTTP request. Any
instance may get that request, so it leaves a note in the store, and the call looks for it there.
"""

from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, new_token
from intentmesh.ports.update import update
from intentmesh_core.model.decimals import load_json, write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import too_large

NOTE_BYTES = 256 * 1024
FIRST_LOOK_S = 0.1
LONGEST_PAUSE_S = 1.0


class Mailbox:
    """The notes of one session of one caller, by name."""

    def __init__(self, table: Table, clock: Clock, caller_id: str, session: str) -> None:
        self._table, self._clock, self._owner = table, clock, [caller_id, session]

    def _key(self, name: str) -> Key:
        return Key(f"note#{short_digest(to_json([*self._owner, name]))}")

    async def post(self, name: str, value: Any, *, keep_s: float = 60) -> None:
        """Leave a note, in place of any earlier one of that name."""
        now = self._clock.now()
        data = write_json([now, value])
        if len(data) > NOTE_BYTES:
            raise too_large(f"The message is over the limit of {NOTE_BYTES // 1024} KiB.")
        item = Item(self._key(name), data, new_token(), now + keep_s)

        async def replace(_: Item | None) -> Item:
            return item

        await update(self._table, item.key, replace, current=None, sync=False)

    async def read(self, name: str, *, since: float = 0) -> Any:
        """The note's value. None if it was not posted since then, or the store is down."""
        with suppress(StoreUnavailable):
            if item := await self._table.get(self._key(name)):
                posted_at, value = load_json(item.data)
                return value if posted_at >= since else None
        return None

    async def wait(self, name: str, *, since: float = 0, for_s: float) -> Any:
        """The note's value once it is posted, or None if it is not within `for_s`."""
        pause_s, until = FIRST_LOOK_S, self._clock.now() + for_s
        while self._clock.now() < until:
            await self._clock.sleep(pause_s)
            if (value := await self.read(name, since=since)) is not None:
                return value
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        return None
