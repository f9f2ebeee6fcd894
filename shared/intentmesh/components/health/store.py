"""Where health is kept, and one instance's copy of it.

A peer has a counter item for each shard (its last calls, and those in flight), one document for
its standing, and one for the quality of each skill. All keys are fixed, so one `get_many` reads a
pool. The copy is good for a second, and takes in every item that a write of its own returns.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json

from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.ports.storage import NOTES_KEPT, Item, Key, StoreUnavailable, Table, new_token
from intentmesh_core.balancing import load
from intentmesh_core.balancing.breaker import Circuit
from intentmesh_core.balancing.peer_state import Standing
from intentmesh_core.balancing.quality import Evidence, Opinion, Opinions, weigh
from intentmesh_core.balancing.reports import Report
from intentmesh_core.balancing.samples import Record
from intentmesh_core.balancing.view import PeerView
from intentmesh_core.model.limits import DAY_S

T = TypeVar("T")

FRESH_S = 1.0
PATIENCE_S = 1.0  # for a read, when there is an older copy to go on from
LAG_S = 5.0  # the longest that a read is expected to miss a write
KEPT_S = 90 * DAY_S
SWAP_TRIES = 20
WRITES = "w"  # the counter that orders two copies of a shard
ERRORS = "x"

# A peer, with a skill for its quality or None for all the rest.
Topic = tuple[str, str | None]


@dataclass(slots=True)
class _Copy:
    items: dict[Key, tuple[Item, float]] = field(default_factory=dict)  # each with when it came
    standing: Standing = field(default_factory=Standing)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    record: Record | None = None
    view: PeerView | None = None


class HealthStore:
    def __init__(
        self, table: Table, clock: Clock, background: Background, telemetry: Telemetry
    ) -> None:
        self.shards = table.shards
        self._table, self._clock = table, clock
        self._background, self._telemetry = background, telemetry
        self._copies: dict[str, _Copy] = {}
        self._read_at: dict[Topic, float] = {}
        self._reading: dict[Topic, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def start_reading(self, topics: Iterable[Topic]) -> set[asyncio.Task[None]]:
        """Read whatever is stale, sharing reads that are under way."""
        now, reads, stale = self._clock.now(), set(), []
        for topic in topics:
            if 0 <= now - self._read_at.get(topic, -FRESH_S) < FRESH_S:
                continue
            if topic in self._reading:
                reads.add(self._reading[topic])
            else:
                stale.append(topic)
        if stale:
            read = self._background.spawn(self._read_shared(stale))
            self._reading.update(dict.fromkeys(stale, read))
            reads.add(read)
        return reads

    async def refresh(self, topics: Sequence[Topic], *, within_s: float | None = None) -> None:
        if reads := self.start_reading(topics):
            if all(topic in self._read_at for topic in topics):
                within_s = min(PATIENCE_S, within_s or PATIENCE_S)
            await asyncio.wait(reads, timeout=within_s)

    async def read(self, topics: Sequence[Topic]) -> None:
        """Read now, however fresh the copy. When the store is down, the copy stands."""
        started = self._clock.now()
        wanted = [(peer, key) for peer, skill in topics for key in self._keys(peer, skill)]
        try:
            found = await self._table.get_many([key for _, key in wanted])
        except StoreUnavailable as error:
            self.missed(error)
            started = self._clock.now()
        else:
            for peer, key in wanted:
                self._take(peer, key, found.get(key))
        self._read_at.update(dict.fromkeys(topics, started))

    def view(self, peer: str) -> PeerView:
        copy = self._copy(peer)
        if copy.view is None:
            held = [copy.items.get(_shard_key(peer, shard)) for shard in range(self.shards)]
            shards = [pair for pair in held if pair]
            if copy.record is None:
                notes = [item.notes for item, _ in shards]
                copy.record = Record(notes, copy.standing.circuit.since, self._clock.now())
            batches = [batch for item, at in shards for batch in load.batches(item.counters, at)]
            seen_at = sum(at for _, at in shards) / len(shards) if shards else self._clock.now()
            errors = sum(item.counters.get(ERRORS, 0) for item, _ in shards)
            copy.view = PeerView(copy.standing, copy.record, batches, seen_at, errors)
        return copy.view

    def evidence(self, peer: str, skill: str) -> Evidence:
        return self._copy(peer).evidence.get(skill) or Evidence()

    def counters(self, peer: str, shard: int) -> Mapping[str, int]:
        held = self._copy(peer).items.get(_shard_key(peer, shard))
        return held[0].counters if held else {}

    async def add(
        self,
        peer: str,
        shard: int,
        counters: Mapping[str, int],
        *,
        note: int | None = None,
        drop: Sequence[str] = (),
        ceilings: Mapping[str, int] | None = None,
    ) -> Mapping[str, int] | None:
        """The shard's counters just after the write, or None if a ceiling refused it."""
        key, now = _shard_key(peer, shard), self._clock.now()
        stale = [n for n in load.expired(self.counters(peer, shard), now) if n not in counters]
        try:
            applied, item = await self._table.add(
                key,
                {**counters, WRITES: 1},
                expires_at=now - now % 3600 + KEPT_S,  # seldom moving, it spares an index write
                ceilings=ceilings,
                drop=[*stale, *drop],
                note=note,
            )
        except StoreUnavailable:
            if note is not None:  # so that this instance still learns while the store is down
                old, _ = self._copy(peer).items.get(key, (Item(key), 0))
                self._take(peer, key, replace(old, notes=(note, *old.notes)[:NOTES_KEPT]))
            raise
        self._take(peer, key, item)
        return item.counters if applied and item else None

    async def change_standing(
        self, peer: str, rule: Callable[[Standing], Standing | None]
    ) -> tuple[Standing, Standing] | None:
        """Apply a rule across all instances. Returns the standing before and after, if it did."""
        return await self._swap(peer, _standing_key(peer), _standing, rule)

    def assume(self, peer: str, standing: Standing) -> None:
        """Hold a standing that could not be written, until the store answers again."""
        copy = self._copy(peer)
        copy.standing, copy.record, copy.view = standing, None, None

    async def change_opinions(
        self, peer: str, skill: str, rule: Callable[[Opinions], Opinions | None]
    ) -> None:
        await self._swap(peer, _quality_key(peer, skill), _opinions, rule)

    def missed(self, error: StoreUnavailable) -> None:
        self._telemetry.log("health_store_unavailable", level="warning", cause=str(error))

    async def _swap(
        self, peer: str, key: Key, parse: Callable[[Item | None], T], rule: Callable[[T], T | None]
    ) -> tuple[T, T] | None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            item = await self._table.get(key)
            for _ in range(SWAP_TRIES):
                self._take(peer, key, item)
                before = parse(item)
                if (after := rule(before)) is None:
                    return None
                version = f"{_revision(item) + 1}-{new_token(6)}"
                new = Item(key, to_json(after), version, self._clock.now() + KEPT_S)
                applied, item = await self._table.put(
                    new, if_version=item.version if item else None, sync=False
                )
                if applied:
                    self._take(peer, key, new)
                    return before, after
        raise StoreUnavailable(f"Too many writers are changing the health of {peer} at once.")

    async def _read_shared(self, topics: Sequence[Topic]) -> None:
        try:
            await self.read(topics)
        finally:
            for topic in topics:
                self._reading.pop(topic, None)

    def _take(self, peer: str, key: Key, item: Item | None) -> None:
        copy, now = self._copy(peer), self._clock.now()
        old, at = copy.items.get(key, (None, 0.0))
        # Reads lag, and replies to concurrent writes arrive in any order.
        if _revision(item) < _revision(old) and now - at < LAG_S:
            return
        if item:
            copy.items[key] = item, now
        else:
            copy.items.pop(key, None)
        if key.pk.startswith("quality#"):
            copy.evidence[key.sk] = weigh(_opinions(item), now)
        elif key.pk.startswith("standing#"):
            self.assume(peer, _standing(item))
        else:
            copy.view = None
            if not (old and item and old.notes == item.notes):
                copy.record = None

    def _copy(self, peer: str) -> _Copy:
        return self._copies.get(peer) or self._copies.setdefault(peer, _Copy())

    def _keys(self, peer: str, skill: str | None) -> list[Key]:
        if skill is not None:
            return [_quality_key(peer, skill)]
        return [_standing_key(peer), *(_shard_key(peer, shard) for shard in range(self.shards))]


def _shard_key(peer: str, shard: int) -> Key:
    return Key(f"health#{peer}#{shard}")


def _standing_key(peer: str) -> Key:
    return Key(f"standing#{peer}")


def _quality_key(peer: str, skill: str) -> Key:
    return Key(f"quality#{peer}", skill)


def _revision(item: Item | None) -> int:
    if item is None:
        return 0
    return int(item.version.partition("-")[0]) if item.data else item.counters.get(WRITES, 0)


def _standing(item: Item | None) -> Standing:
    if item is None:
        return Standing()
    circuit, reported, checked, rest_until = from_json(item.data)
    return Standing(Circuit(*circuit), Report(*reported), Report(*checked), rest_until)


def _opinions(item: Item | None) -> Opinions:
    return {name: Opinion(*row) for name, row in from_json(item.data).items()} if item else {}
