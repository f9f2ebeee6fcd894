"""The ledger's index by time, read as one sequence across its partitions."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from intentmesh.components.ledger.listing import time_partition, time_position
from intentmesh.ports.storage import CutShort, Table
from intentmesh_core.delivery.record import Record

# A conversation that `follows` began is named by this and the id of its first request's row.
FOLLOWS_PREFIX = "follows-"


def row_ids(record: Record) -> list[str]:
    """The record's first and current ids. They differ if it ended late and moved in the index."""
    times = (record.created_at, record.filed_at or record.created_at)
    return [f"{time_position(at)}-{record.id}" for at in times]


class Row(NamedTuple):
    position: str  # milliseconds, "#", the record's id
    labels: Mapping[str, str]

    @property
    def at(self) -> float:
        return int(self.position[:13]) / 1000

    @property
    def record_id(self) -> str:
        return self.position[14:]

    @property
    def ended(self) -> bool:
        return "deadline" not in self.labels

    def attempts(self) -> list[tuple[str, str, int, int]]:
        """Each attempt's peer, outcome, milliseconds and nano-dollars, in order.

        A peer that posts its result later may charge less than its attempt says, so no attempt
        gets more than is left of the call's cost.
        """
        words, left, attempts = self.labels.get("tries", "").split(), int(self.labels["cost"]), []
        for at in range(0, len(words), 4):
            nanos = min(left, int(words[at + 3]))
            left -= nanos
            attempts.append((words[at], words[at + 1], int(words[at + 2]), nanos))
        return attempts


class Page(NamedTuple):
    rows: list[Row]
    next: str | None  # the position up to which no row is missing; None at the index's end


async def page_past(
    table: Table,
    position: str | None,
    *,
    limit: int | None,
    reverse: bool = False,
    where: Mapping[str, Sequence[str]] | None = None,
) -> Page:
    """Up to `limit` rows of each partition, as far as every partition has been read.

    Fewer than `limit` rows with a `next` mean that the store cut the search short.
    """

    async def read(shard: int) -> Page:
        try:
            items = await table.query(
                time_partition(shard),
                index="by_time",
                after=position,
                limit=limit,
                reverse=reverse,
                where=where,
            )
            reached = items[-1].indexes["by_time"].sk if len(items) == limit else None
        except CutShort as cut:
            items, reached = cut.found, cut.reached
        return Page([Row(item.indexes["by_time"].sk, item.labels) for item in items], reached)

    parts = await asyncio.gather(*map(read, range(table.shards)))
    rows = [row for part in parts for row in part.rows]
    end = (max if reverse else min)((part.next for part in parts if part.next), default=None)
    if end:
        rows = [row for row in rows if (row.position >= end if reverse else row.position <= end)]
    return Page(sorted(rows, key=lambda row: row.position, reverse=reverse), end)


async def rows_past(table: Table, position: str | None, *, limit: int | None = None) -> list[Row]:
    """The next rows, oldest first: at least `limit`, unless the index ends."""
    return (await page_past(table, position, limit=limit)).rows
