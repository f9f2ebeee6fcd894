"""The embedded store: table, blobs and queue in one SQLite file."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import FORMAT, IndexName, Item, Key, Message, Store, Written
from intentmesh.storage import rules
from intentmesh.storage.sqlite_file import SqliteFile

SWEEP_BATCH = 200

_LIVE = "(expires_at IS NULL OR expires_at > ?)"
_INDEX_COLUMNS = "by_id_pk, by_id_sk, by_time_pk, by_time_sk"
_COLUMNS = f"pk, sk, format, version, expires_at, labels, {_INDEX_COLUMNS}, counters, notes, data"
_GET = f"SELECT {_COLUMNS} FROM items WHERE pk = ? AND sk = ? AND {_LIVE}"
_NAMES = _COLUMNS.split(", ")
_INTO = f"INTO items ({_COLUMNS}) VALUES ({', '.join('?' * len(_NAMES))})"
_SET = ", ".join(f"{name} = ?{place}" for place, name in enumerate(_NAMES[2:], 3))
_REPLACE = f"REPLACE {_INTO}"
# These two take a row and then the time. The second also takes the version.
_PUT_IF_ABSENT = f"INSERT {_INTO} ON CONFLICT (pk, sk) DO UPDATE SET {_SET} WHERE expires_at <= ?"
_PUT_IF_VERSION = f"UPDATE items SET {_SET} WHERE pk = ?1 AND sk = ?2 AND {_LIVE} AND version = ?"
_NOT_INDEXED = (None, None)


def open_sqlite(path: Path, clock: Clock) -> Store:
    """Open or create the file. `StoreUnavailable` says why it cannot be used."""
    file = SqliteFile(path)
    table, inbox = SqliteTable(file, clock), SqliteInbox(file, clock)
    return Store(
        table=table,
        blobs=SqliteBlobs(file, clock),
        queue=inbox,
        close=file.close,
        index_lags=False,
        inbox=inbox,
        sweep=table.sweep,
        start_sync=file.start_sync,
    )


class SqliteTable:
    shards = 1

    def __init__(self, file: SqliteFile, clock: Clock) -> None:
        self._file = file
        self._clock = clock

    async def get(self, key: Key) -> Item | None:
        return await self._file.read(lambda db: self._get(db, key))

    async def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        return await self._file.read(
            lambda db: {key: item for key in keys if (item := self._get(db, key))}
        )

    async def put(self, item: Item, *, if_version: str | None, sync: bool = True) -> Written:
        rules.check_size(item)

        def replace(db: sqlite3.Connection) -> Written:
            values = (*_row(item), self._clock.now())
            if if_version is None:
                changed = db.execute(_PUT_IF_ABSENT, values)
            else:
                changed = db.execute(_PUT_IF_VERSION, (*values, if_version))
            if changed.rowcount:
                return Written(True, item)
            return rules.refused_put(item, self._get(db, item.key))

        return await self._sync_if_applied(await self._file.write(replace), sync)

    async def add(
        self,
        key: Key,
        counters: Mapping[str, int],
        *,
        expires_at: float | None,
        ceilings: Mapping[str, int] | None = None,
        consume: str | None = None,
        drop: Sequence[str] = (),
        note: int | None = None,
        sync: bool = False,
    ) -> Written:
        addition = rules.Addition(key, counters, expires_at, ceilings or {}, consume, drop, note)

        def count(db: sqlite3.Connection) -> Written:
            row = self._read_row(db, key)
            stored = _item(row) if row else None
            item = addition.applied_to(stored)
            if item is None:
                return Written(False, stored)
            _write(db, row, item)
            return Written(True, item)

        return await self._sync_if_applied(await self._file.write(count), sync)

    async def query(
        self,
        pk: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        index: IndexName | None = None,
        where: Mapping[str, Sequence[str]] | None = None,
    ) -> list[Item]:
        partition, order = (f"{index}_pk", f"{index}_sk") if index else ("pk", "sk")
        conditions = [f"{partition} = ?", _LIVE]
        values: list[object] = [pk, self._clock.now()]
        if after:
            conditions.append(f"{order} {'<' if reverse else '>'} ?")
            values.append(after)
        for name, choices in (where or {}).items():
            # Search the labels' JSON for the text "name":"value". Quotes inside a JSON string are
            # escaped, so no value can be mistaken for such a pair.
            conditions.append(f"({' OR '.join(['instr(labels, ?)'] * len(choices)) or 'FALSE'})")
            values += [to_json({name: choice})[1:-1].decode() for choice in choices]
        columns = f"pk, sk, expires_at, labels, {order}" if index else _COLUMNS
        sql = (
            f"SELECT {columns} FROM items WHERE {' AND '.join(conditions)}"
            f" ORDER BY {order} {'DESC' if reverse else 'ASC'} LIMIT ?"
        )
        values.append(-1 if limit is None else limit)
        if where:
            rows = await self._file.search(sql, values)
        else:
            rows = await self._file.read(lambda db: db.execute(sql, values).fetchall())
        return [_index_item(row, index, pk) if index else _item(row) for row in rows]

    async def delete(self, key: Key, *, if_version: str | None = None) -> bool:
        def remove(db: sqlite3.Connection) -> bool:
            stored = self._get(db, key)
            if stored is None or if_version not in (None, stored.version):
                return False
            db.execute("DELETE FROM items WHERE pk = ? AND sk = ?", key)
            return True

        return await self._file.write(remove)

    async def sweep(self, until: float | None = None) -> int:
        """Remove the items and blobs that have expired, letting calls in between batches."""

        def remove(table: str, batch: int, db: sqlite3.Connection) -> int:
            expired = f"SELECT rowid FROM {table} WHERE expires_at <= ? LIMIT ?"
            return db.execute(
                f"DELETE FROM {table} WHERE rowid IN ({expired})", (now, batch)
            ).rowcount

        now, total = self._clock.now() if until is None else until, 0
        for table, batch in (("items", SWEEP_BATCH), ("blobs", 4)):
            while removed := await self._file.write(partial(remove, table, batch)):
                total += removed
                await asyncio.sleep(0.005)  # long enough for another process to get the lock
        return total

    def _read_row(self, db: sqlite3.Connection, key: Key) -> Any:
        return db.execute(_GET, (*key, self._clock.now())).fetchone()

    def _get(self, db: sqlite3.Connection, key: Key) -> Item | None:
        row = self._read_row(db, key)
        return _item(row) if row else None

    async def _sync_if_applied(self, written: Written, sync: bool) -> Written:
        if sync and written.applied:
            await self._file.sync()
        return written


class SqliteBlobs:
    def __init__(self, file: SqliteFile, clock: Clock) -> None:
        self._file = file
        self._clock = clock

    async def put(
        self, name: str, data: bytes, *, expires_at: float | None = None, sync: bool = True
    ) -> None:
        rules.check_blob(name, expires_at)
        row = (name, FORMAT, expires_at, data)
        await self._file.write(lambda db: db.execute("REPLACE INTO blobs VALUES (?, ?, ?, ?)", row))
        if sync:
            await self._file.sync()
        else:  # the log keeps writes in order. Flush now, so that the next claim has less to flush.
            self._file.start_sync()

    async def get(self, name: str) -> bytes | None:
        sql = f"SELECT format, data FROM blobs WHERE name = ? AND {_LIVE}"
        row = await self._file.read(
            lambda db: db.execute(sql, (name, self._clock.now())).fetchone()
        )
        if row is None:
            return None
        rules.check_format(row[0])
        return bytes(row[1])

    async def delete(self, name: str) -> None:
        await self._file.write(lambda db: db.execute("DELETE FROM blobs WHERE name = ?", (name,)))


class SqliteInbox:
    def __init__(self, file: SqliteFile, clock: Clock) -> None:
        self._file = file
        self._clock = clock

    async def send(self, body: str, *, delay_s: float = 0, sync: bool = True) -> Message:
        row = (self._clock.now() + rules.queue_delay_s(delay_s), body)
        sql = "INSERT INTO messages (due_at, body) VALUES (?, ?)"
        number = await self._file.write(lambda db: db.execute(sql, row).lastrowid)
        if sync:
            await self._file.sync()
        return Message(str(number), body)

    async def receive(self, *, limit: int, hide_s: float) -> list[Message]:
        now = self._clock.now()

        def due(db: sqlite3.Connection) -> list[Any]:
            return db.execute(
                "SELECT id, body FROM messages WHERE due_at <= ? ORDER BY due_at, id LIMIT ?",
                (now, limit),
            ).fetchall()

        def take(db: sqlite3.Connection) -> list[Message]:
            rows = due(db)
            db.executemany(
                "UPDATE messages SET due_at = ? WHERE id = ?",
                [(now + hide_s, number) for number, _ in rows],
            )
            return [Message(str(number), body) for number, body in rows]

        # Read before taking the write lock, since most polls find nothing.
        return await self._file.write(take) if await self._file.read(due) else []

    async def acknowledge(self, message: Message) -> None:
        await self._file.write(
            lambda db: db.execute("DELETE FROM messages WHERE id = ?", (int(message.id),))
        )


def _write(db: sqlite3.Connection, old: Any, item: Item) -> None:
    """Insert the item, or update its changed columns. Each column set costs an index write."""
    new = _row(item)
    if old is None:
        db.execute(_REPLACE, new)
    elif changes := {name: b for name, a, b in zip(_NAMES, old, new, strict=True) if a != b}:
        sql = f"UPDATE items SET {' = ?, '.join(changes)} = ? WHERE pk = ? AND sk = ?"
        db.execute(sql, (*changes.values(), *item.key))


def _row(item: Item) -> tuple[object, ...]:
    return (
        *item.key,
        FORMAT,
        item.version,
        item.expires_at,
        to_json(dict(item.labels)).decode() if item.labels else None,
        *item.indexes.get("by_id", _NOT_INDEXED),
        *item.indexes.get("by_time", _NOT_INDEXED),
        to_json(dict(item.counters)).decode() if item.counters else None,
        to_json(item.notes).decode() if item.notes else None,
        item.data,
    )


def _item(row: Any) -> Item:
    pk, sk, stored_format, version, expires_at, labels, *index_keys, counters, notes, data = row
    rules.check_format(stored_format)
    indexes: dict[IndexName, Key] = {}
    if index_keys[0] is not None:
        indexes["by_id"] = Key(*index_keys[:2])
    if index_keys[2] is not None:
        indexes["by_time"] = Key(*index_keys[2:])
    return Item(
        Key(pk, sk),
        data,
        version,
        expires_at,
        from_json(labels) if labels else {},
        indexes,
        from_json(counters) if counters else {},
        tuple(from_json(notes)) if notes else (),
    )


def _index_item(row: Any, index: IndexName, partition: str) -> Item:
    pk, sk, expires_at, labels, sort_key = row
    return Item(
        Key(pk, sk),
        expires_at=expires_at,
        labels=from_json(labels) if labels else {},
        indexes={index: Key(partition, sort_key)},
    )
