"""Totals of calls and money by time bucket, added up from the ledger's index.

One item, the head, holds how far the index has been read and the newest bucket of each length.
It changes by compare-and-swap, so a call is counted once however many instances roll up. A finished
bucket is stored before the head moves past it.

A call is filed at most `LATE_S` before its outcome is written, so an older part of the index
gains no more outcomes. One that replaces an `unknown` is applied on reading: see
`corrected_outcomes`.

As it passes each call, the roll-up also notes each peer's last failure and lists unknown outcomes.
"""

import asyncio
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from operator import add
from typing import Any

from pydantic_core import from_json, to_json

from intentmesh.components.ledger import corrected_outcomes, unknown_list
from intentmesh.components.ledger.listing import time_position
from intentmesh.components.ledger.timeline import Row, page_past, rows_past
from intentmesh.delegation.queueing import schedule
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import ITEM_BYTES, Item, Key, StoreUnavailable, new_token
from intentmesh_core.delivery.record import LATE_S
from intentmesh_core.model.limits import DAY_S

SETTLED_S = LATE_S + 15  # the rest allows for a slow write, a lagging index and skewed clocks
KEPT_S = {60: 1800, 300: 7200, 3600: 2 * DAY_S, DAY_S: 32 * DAY_S}  # by a bucket's length
PAGE = 200  # rows: summing them holds the loop for a millisecond or two
# The longest pause between pages. It is capped because a page's CPU time includes other calls'.
MAX_PAUSE_S = 0.02
_HEAD = Key("usage")

# By name: calls, failures, nano-dollars, and the milliseconds of the calls that did not fail.
Totals = dict[str, list[int]]


def _count(totals: Totals, name: str, figures: list[int]) -> None:
    so_far = totals.get(name)
    totals[name] = list(map(add, so_far, figures)) if so_far else figures


@dataclass(slots=True)
class Bucket:
    start: int
    callers: Totals = field(default_factory=dict)
    peers: Totals = field(default_factory=dict)

    def absorb(self, other: "Bucket", sign: int = 1) -> None:
        for mine, theirs in ((self.callers, other.callers), (self.peers, other.peers)):
            for name, figures in theirs.items():
                _count(mine, name, [sign * figure for figure in figures])


@dataclass(slots=True)
class Head:
    through: str | None = None  # the last position counted
    newest: dict[int, Bucket] = field(default_factory=dict)  # by length
    failures: dict[str, str] = field(default_factory=dict)  # each peer's last, as a position
    # In a store from before unknown outcomes were listed: the position below which they are not.
    unlisted: str | None = None


def is_failure(outcome: str, status: str) -> bool:
    """Whether an attempt with this outcome, in a call with this status, is the peer's failure."""
    if outcome == "accepted":
        return status not in ("ok", "accepted", "in_progress", "cancelled")
    return outcome not in ("ok", "running", "cancelled")


def _failures(rows: Iterable[Row]) -> dict[str, str]:
    """The position of each peer's last failure among rows that are in order of time."""
    return {
        peer: row.position
        for row in rows
        for peer, outcome, _, _ in row.attempts()
        if is_failure(outcome, row.labels["status"])
    }


def by_minute(rows: Iterable[Row]) -> Iterable[Bucket]:
    """Add up rows that are in order of time. A call counts once it has ended."""
    for minute, group in groupby(rows, lambda row: int(row.at // 60)):
        bucket = Bucket(minute * 60)
        for row in group:
            if not row.ended:
                continue
            labels = row.labels
            failed = int(labels["status"] not in ("ok", "confirm"))
            _count(bucket.callers, labels["caller"], [1, failed, int(labels["cost"]), 0])
            for peer, outcome, ms, nanos in row.attempts():
                good = not is_failure(outcome, labels["status"])
                _count(bucket.peers, peer, [1, 0, nanos, ms] if good else [1, 1, nanos, 0])
        yield bucket


def _first_outcomes(rows: Iterable[Row]) -> Iterable[Row]:
    return (Row(row.position, corrected_outcomes.first_outcome(row.labels)) for row in rows)


async def _store(
    mesh: Mesh, key: Key, value: object, until: float, previous: Item | None
) -> Item | None:
    """Replace `previous` with `value`, in a blob if large. Return None if another writer won."""
    data, version, labels = zlib.compress(to_json(value), 1), new_token(), {}
    if len(data) > ITEM_BYTES:
        labels["blob"] = f"results/usage-{version}"
        await mesh.store.blobs.put(labels["blob"], data, expires_at=until)
    item = Item(key, b"" if labels else data, version, until, labels)
    expected = previous.version if previous else None
    applied, _ = await mesh.store.table.put(item, if_version=expected, sync=False)
    unused = previous if applied else item
    if unused and unused.labels:
        await mesh.store.blobs.delete(unused.labels["blob"])
    return item if applied else None


async def _load(mesh: Mesh, item: Item) -> Any:
    data = await mesh.store.blobs.get(item.labels["blob"]) if item.labels else item.data
    if data is None:
        raise StoreUnavailable("The usage totals changed while they were being read.")
    return from_json(zlib.decompress(data))


async def _load_head(mesh: Mesh) -> tuple[Head, Item | None]:
    item = await mesh.store.table.get(_HEAD)
    if item is None:
        return Head(), None
    head = await _load(mesh, item)
    newest = {int(length): Bucket(**bucket) for length, bucket in head["newest"].items()}
    unlisted = head.get("unlisted", f"{head['through']}~")
    return Head(head["through"], newest, head.get("failures", {}), unlisted), item


async def _advance(mesh: Mesh, head: Head, rows: Sequence[Row], now: float) -> None:
    for minute in by_minute(_first_outcomes(rows)):
        for length, kept_s in KEPT_S.items():
            start = minute.start - minute.start % length
            if start + kept_s <= now:
                continue
            bucket = head.newest.setdefault(length, Bucket(start))
            if bucket.start < start:
                key = Key(f"usage#{length}", time_position(bucket.start))
                await _store(mesh, key, bucket, bucket.start + kept_s, None)
                bucket = head.newest[length] = Bucket(start)
            bucket.absorb(minute)
    await unknown_list.add(mesh.store.table, rows)
    head.failures |= _failures(rows)
    head.through = rows[-1].position


async def _list_older_unknowns(mesh: Mesh, head: Head) -> None:
    table, where = mesh.store.table, {"status": ["unknown"]}
    older = await page_past(table, head.unlisted, limit=PAGE, reverse=True, where=where)
    await unknown_list.add(table, older.rows)
    head.unlisted = older.next


async def _schedule_deadline_check(mesh: Mesh, row: Row) -> None:
    """Have a worker look at a running call at its deadline, in case its instance has died."""
    if entry := await mesh.ledger.load(row.record_id):
        await schedule(mesh, entry.record)


async def roll_up(mesh: Mesh, *, share: float = 0.75, idle_at: float = 0) -> tuple[Head, list[Row]]:
    """Count every settled call. Returns the head, and rows that follow it but are too recent.

    `share` is how much of the loop's time a backlog may take from calls. `idle_at` is a time at
    which no instance was running a call, so that those which had ended by then are settled too.
    """
    now = mesh.clock.now()
    horizon, idle = time_position(now - SETTLED_S), time_position(idle_at)

    def is_settled(row: Row) -> bool:
        return row.position < horizon or (row.position < idle and row.ended)

    head, item = await _load_head(mesh)
    while True:
        began = time.thread_time()
        rows = await rows_past(mesh.store.table, head.through, limit=PAGE)
        settled = list(takewhile(is_settled, rows))
        for row in settled:
            if row.labels["status"] == "in_progress":
                await _schedule_deadline_check(mesh, row)
        if settled or head.unlisted:
            if settled:
                await _advance(mesh, head, settled, now)
            if head.unlisted:
                await _list_older_unknowns(mesh, head)
            oldest = time_position(now - KEPT_S[DAY_S])
            head.failures = {peer: at for peer, at in head.failures.items() if at > oldest}
            item = await _store(mesh, _HEAD, head, now + KEPT_S[DAY_S], item)
        if len(settled) < PAGE:
            return head, rows[len(settled) :]
        if item is None:
            head, item = await _load_head(mesh)
        await asyncio.sleep(min(MAX_PAUSE_S, (time.thread_time() - began) * (1 / share - 1)))


@dataclass(slots=True)
class Traffic:
    """The totals up to one moment. A request that needs several views of them reads them once."""

    mesh: Mesh
    head: Head
    recent: list[Bucket]  # the minutes that follow the head
    failures: dict[str, str]  # each peer's last, as a position in history
    _stored: dict[tuple[int, int], list[Bucket]] = field(default_factory=dict)

    @classmethod
    async def read(cls, mesh: Mesh) -> "Traffic":
        head, rows = await roll_up(mesh)
        if rows:
            rows += await rows_past(mesh.store.table, rows[-1].position)
        return cls(mesh, head, list(by_minute(rows)), head.failures | _failures(rows))

    async def _rolled_up(self, length: int, since: int) -> list[Bucket]:
        if not (newest := self.head.newest.get(length)):
            return []
        if (length, since) not in self._stored:
            table, end = self.mesh.store.table, time_position(newest.start)
            self._stored[length, since] = [
                Bucket(**await _load(self.mesh, item))
                for item in await table.query(f"usage#{length}", after=time_position(since - 1))
                if item.key.sk < end  # a later one is from a later head
            ]
        return [*self._stored[length, since], newest]

    async def buckets(self, length: int, since: int) -> dict[int, Bucket]:
        """The buckets of one length from `since` on, by their start."""
        found = {
            one.start: Bucket(one.start, dict(one.callers), dict(one.peers))  # a copy, to add to
            for one in await self._rolled_up(length, since)
        }
        # The recent rows are as they stand now, so only those that were rolled up need correcting.
        entries = await corrected_outcomes.read(self.mesh.store.table, time_position(since - 1))
        through = self.head.through or ""
        corrected = [Row(one.key.sk, one.labels) for one in entries if one.key.sk <= through]
        added = [(minute, 1) for minute in (*self.recent, *by_minute(corrected))]
        taken_back = [(minute, -1) for minute in by_minute(_first_outcomes(corrected))]
        for minute, sign in added + taken_back:
            start = minute.start - minute.start % length
            found.setdefault(start, Bucket(start)).absorb(minute, sign)
        return {start: bucket for start, bucket in found.items() if start >= since}
