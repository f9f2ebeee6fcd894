"""Turn logs: which delegations belong to one A2A task, in order.

A turn is added to its log before its delegation is sent. So a log may name a record that does not
exist, but never misses one that does.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from intentmesh.components.ledger.listing import time_position
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import IndexName, Item, Key, Table, new_token
from intentmesh.ports.update import WriteContention, update
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import UNKNOWN_KEPT_S
from intentmesh_core.model import limits
from intentmesh_core.model.conversation import PeerIds

TURNS_KEPT = 50
_KEPT_S = limits.TIMEOUT_S + UNKNOWN_KEPT_S  # as long as any record that a log names


class LoggedTurn(NamedTuple):
    """One delegation, and where it was sent. It is stored as a list, so the order is fixed.

    A retry is sent to the same place, though the task may have moved on since.
    """

    record_id: str
    peer: str | None = None
    intent: str | None = None
    peer_ids: PeerIds | None = None


class TurnLog(BaseModel):
    model_config = ConfigDict(defer_build=True)

    turns: list[LoggedTurn] = []
    cancelled_at: float | None = None  # when the caller cancelled a task that waited for input
    version: str | None = None  # the same as its item's

    def find(self, record_id: str) -> LoggedTurn | None:
        return next((turn for turn in self.turns if turn.record_id == record_id), None)

    def with_turn(self, turn: LoggedTurn) -> Self:
        others = [other for other in self.turns if other.record_id != turn.record_id]
        return self.model_copy(update={"turns": [*others, turn][-TURNS_KEPT:]})


def _log_in(item: Item | None) -> TurnLog:
    return TurnLog.model_validate_json(item.data) if item else TurnLog()


class TurnLogs:
    """One caller's stored turn logs."""

    def __init__(self, table: Table, clock: Clock, caller_id: str) -> None:
        self._table, self._clock, self._caller_id = table, clock, caller_id
        self._cancellations = f"cancelled#{caller_id}"

    def task_key(self, task_id: str) -> Key:
        return Key(f"tasks#{self._caller_id}", task_id)

    def context_key(self, context_id: str) -> Key:
        """Where format 1 keeps a context's turns. Such a log is read, and never written."""
        return Key(f"context#{self._caller_id}#{context_id}")

    async def load(self, key: Key) -> TurnLog:
        return _log_in(await self._table.get(key))

    async def update(
        self, key: Key, edit: Callable[[TurnLog], Awaitable[TurnLog | None]], *, sync: bool = True
    ) -> TurnLog:
        """Store what `edit` makes of a log, and return the log as it now is.

        `edit` may run more than once. It returns None to change nothing, or raises to refuse.
        """

        async def edit_item(item: Item | None) -> Item | None:
            log = await edit(_log_in(item))
            return self._item(key, log) if log else None

        try:
            return _log_in((await update(self._table, key, edit_item, sync=sync)).item)
        except WriteContention:
            raise still_running() from None

    def _item(self, key: Key, log: TurnLog) -> Item:
        version = new_token()
        data = log.model_copy(update={"version": version}).model_dump_json().encode()
        indexes: dict[IndexName, Key] = {}
        if log.cancelled_at:  # index it, because the ledger has no record of this change
            position = f"{time_position(log.cancelled_at)}#{key.sk}"
            indexes["by_id"] = Key(self._cancellations, position)
        return Item(key, data, version, self._clock.now() + _KEPT_S, indexes=indexes)

    async def cancellations(self, limit: int) -> dict[str, int]:
        """Return the tasks that were cancelled most recently, with the time in milliseconds."""
        items = await self._table.query(
            self._cancellations, index="by_id", limit=limit, reverse=True
        )
        return {item.key.sk: int(item.indexes["by_id"].sk[:13]) for item in items}
