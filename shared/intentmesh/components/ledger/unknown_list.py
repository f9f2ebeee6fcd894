"""An index of the unknown outcomes, so that counting them does not read all of history.

The roll-up of usage adds each entry as it passes the call. An entry only names a record, and is
dropped by the first reader who finds that the record has been settled.
"""

from collections.abc import Iterable

from intentmesh.components.ledger.timeline import Row
from intentmesh.ports.storage import Item, Key, Table
from intentmesh_core.delivery.record import LATE_S, UNKNOWN_KEPT_S

_PARTITION = "unknowns"


async def add(table: Table, rows: Iterable[Row]) -> None:
    """List those of `rows` whose outcome is unknown."""
    for row in rows:
        if row.labels["status"] == "unknown":
            expires_at = row.at + LATE_S + UNKNOWN_KEPT_S
            entry = Item(Key(_PARTITION, row.position), version="listed", expires_at=expires_at)
            await table.put(entry, if_version=None)


async def read(table: Table, limit: int) -> list[Row]:
    """The newest `limit` listed calls that are still unknown."""
    found: list[Row] = []
    after = None
    while len(found) < limit:
        entries = await table.query(_PARTITION, after=after, limit=limit, reverse=True)
        listed = [Row(entry.key.sk, {}) for entry in entries]
        records = await table.get_many(list({_record_key(row) for row in listed}))
        for row in listed:
            record = records.get(_record_key(row))
            if not (record and _is_unknown(record, row)):
                record = await table.get(_record_key(row))  # since the first read may lag
            if record and _is_unknown(record, row):
                found.append(Row(row.position, record.labels))
            else:
                removed = Item(Key(_PARTITION, row.position), version="removed", expires_at=row.at)
                await table.put(removed, if_version="listed", sync=False)
        if len(entries) < limit:
            break
        after = listed[-1].position
    return found[:limit]


def _record_key(row: Row) -> Key:
    return Key(f"call#{row.record_id}")


def _is_unknown(record: Item, row: Row) -> bool:
    """Whether the record is unknown, and is this call rather than a later use of its key."""
    return record.labels["status"] == "unknown" and record.indexes["by_time"].sk == row.position
