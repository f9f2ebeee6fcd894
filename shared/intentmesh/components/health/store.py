"""The stored items of peers' health, and one instance's cache of them.

    health#<peer>#<shard>     counters of calls in flight, and the latest packed samples
    standing#<peer>           the `PeerState`
    quality#<peer>, <skill>   callers' opinions

All keys are known in advance, so one `get_many` reads a whole pool. The cache is good for a second,
and is also updated from every item that this instance's own writes return.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic_core import from_json, to_json

from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.ports.storage import NOTES_KEPT, Item, Key, StoreUnavailable, Table, new_token
from intentmesh.ports.update import update
from intentmesh_core.balancing import load
from intentmesh_core.balancing.breaker import Circuit
from intentmesh_core.balancing.peer_state import Pause, PeerState
from intentmesh_core.balancing.quality import Opinion, Opinions, VoteTally, tally
from intentmesh_core.balancing.reports import StoredReport
from intentmesh_core.balancing.samples import CallWindow
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.model.limits import DAY_S

T = TypeVar("T")

CACHE_TTL_S = 1.0  # an instance then reads each peer at most once a second, at any rate of calls
STALE_READ_WAIT_S = 1.0  # with stale data to fall back on, a call waits no longer for a read
MAX_READ_LAG_S = 5.0  # the longest that an eventually consistent read is expected to miss a write
RETENTION_S = 90 * DAY_S  # an idle peer keeps its health, and a removed peer's items still expire
WRITES_COUNTER = "w"  # counts a shard's writes, to tell which of two copies is newer
ERRORS_COUNTER = "x"  # counts `error` answers and 4xx since the last success

# What to read: (peer, skill) for that skill's quality, or (peer, None) for the peer's other items.
ReadKey = tuple[str, str | None]


@dataclass(slots=True)
class _CachedPeer:
    items: dict[Key, tuple[Item, float]] = field(default_factory=dict)  # with when each was read
    state: PeerState = field(default_factory=PeerState)
    votes: dict[str, VoteTally] = field(default_factory=dict)
    # These two are derived from the items on first use, and cleared when the items change.
    window: CallWindow | None = None
    snapshot: PeerSnapshot | None = None


class HealthStore:
    def __init__(
        self, table: Table, clock: Clock, background: Background, telemetry: Telemetry
    ) -> None:
        self.shards = table.shards
        self._table, self._clock = table, clock
        self._background, self._telemetry = background, telemetry
        self._cache: dict[str, _CachedPeer] = {}
        self._read_at: dict[ReadKey, float] = {}
        self._pending_reads: dict[ReadKey, asyncio.Task[None]] = {}
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def start_reading(self, read_keys: Iterable[ReadKey]) -> set[asyncio.Task[None]]:
        """Start to read whatever is stale, and return those reads and any already under way."""
        now, reads, stale = self._clock.now(), set(), []
        for read_key in read_keys:
            if 0 <= now - self._read_at.get(read_key, -CACHE_TTL_S) < CACHE_TTL_S:
                continue
            if read_key in self._pending_reads:
                reads.add(self._pending_reads[read_key])
            else:
                stale.append(read_key)
        if stale:
            read = self._background.spawn(self._read_shared(stale))
            self._pending_reads.update(dict.fromkeys(stale, read))
            reads.add(read)
        return reads

    async def refresh(self, read_keys: Sequence[ReadKey], *, within_s: float | None = None) -> None:
        """Read whatever is stale, and wait for that for at most `within_s`."""
        if reads := self.start_reading(read_keys):
            if all(read_key in self._read_at for read_key in read_keys):
                within_s = min(STALE_READ_WAIT_S, within_s or STALE_READ_WAIT_S)
            await asyncio.wait(reads, timeout=within_s)

    async def read(self, read_keys: Sequence[ReadKey]) -> None:
        """Read now, even if the cache is fresh. If the store is down, keep the cache as it is."""
        started = self._clock.now()
        wanted = [(peer, key) for peer, skill in read_keys for key in self._keys(peer, skill)]
        try:
            found = await self._table.get_many([key for _, key in wanted])
        except StoreUnavailable as error:
            self.log_unavailable(error)
            started = self._clock.now()
        else:
            for peer, key in wanted:
                self._cache_item(peer, key, found.get(key))
        self._read_at.update(dict.fromkeys(read_keys, started))

    def snapshot(self, peer: str) -> PeerSnapshot:
        cached = self._cached(peer)
        if cached.snapshot is None:
            entries = [cached.items.get(_shard_key(peer, shard)) for shard in range(self.shards)]
            shards = [entry for entry in entries if entry]
            if cached.window is None:
                samples = [item.notes for item, _ in shards]
                cached.window = CallWindow(
                    samples, cached.state.circuit.window_start_us, self._clock.now()
                )
            batches = [
                batch for item, at in shards for batch in load.live_batches(item.counters, at)
            ]
            read_at = sum(at for _, at in shards) / len(shards) if shards else self._clock.now()
            errors = sum(item.counters.get(ERRORS_COUNTER, 0) for item, _ in shards)
            cached.snapshot = PeerSnapshot(cached.state, cached.window, batches, read_at, errors)
        return cached.snapshot

    def votes(self, peer: str, skill: str) -> VoteTally:
        return self._cached(peer).votes.get(skill) or VoteTally()

    def counters(self, peer: str, shard: int) -> Mapping[str, int]:
        entry = self._cached(peer).items.get(_shard_key(peer, shard))
        return entry[0].counters if entry else {}

    async def add(
        self,
        peer: str,
        shard: int,
        counters: Mapping[str, int],
        *,
        sample: int | None = None,
        drop: Sequence[str] = (),
        ceilings: Mapping[str, int] | None = None,
    ) -> Mapping[str, int] | None:
        """Add to a shard, and return its new counters, or None if a ceiling refused the write."""
        key, now = _shard_key(peer, shard), self._clock.now()
        stale = [
            n for n in load.expired_counters(self.counters(peer, shard), now) if n not in counters
        ]
        try:
            applied, item = await self._table.add(
                key,
                {**counters, WRITES_COUNTER: 1},
                # Move the expiry only once an hour, because each move costs an index write.
                expires_at=now - now % 3600 + RETENTION_S,
                ceilings=ceilings,
                drop=[*stale, *drop],
                note=sample,
            )
        except StoreUnavailable:
            # Cache the sample, so that this instance still learns while the store is down.
            if sample is not None:
                old, _ = self._cached(peer).items.get(key, (Item(key), 0))
                self._cache_item(peer, key, replace(old, notes=(sample, *old.notes)[:NOTES_KEPT]))
            raise
        self._cache_item(peer, key, item)
        return item.counters if applied and item else None

    async def update_state(
        self, peer: str, change: Callable[[PeerState], PeerState | None]
    ) -> tuple[PeerState, PeerState] | None:
        """Change the state for all instances. Returns the old and new, or None if unchanged."""
        return await self._update(peer, _state_key(peer), _parse_state, change)

    def cache_state(self, peer: str, state: PeerState) -> None:
        """Set the state for this instance only. The next successful read replaces it."""
        cached = self._cached(peer)
        cached.state, cached.window, cached.snapshot = state, None, None

    async def update_opinions(
        self, peer: str, skill: str, change: Callable[[Opinions], Opinions | None]
    ) -> None:
        await self._update(peer, _quality_key(peer, skill), _parse_opinions, change)

    def log_unavailable(self, error: StoreUnavailable) -> None:
        self._telemetry.log("health_store_unavailable", level="warning", cause=str(error))

    async def _update(
        self,
        peer: str,
        key: Key,
        parse: Callable[[Item | None], T],
        change: Callable[[T], T | None],
    ) -> tuple[T, T] | None:
        """Apply `change` by compare-and-swap. Returns the old and new value, or None."""
        changed: tuple[T, T] | None = None

        async def edit(stored: Item | None) -> Item | None:
            nonlocal changed
            self._cache_item(peer, key, stored)
            before = parse(stored)
            if (after := change(before)) is None:
                return None
            changed = before, after
            version = f"{_revision(stored) + 1}-{new_token(6)}"
            return Item(key, to_json(after), version, self._clock.now() + RETENTION_S)

        # Take turns within this instance, so that its own calls do not conflict with each other.
        async with self._locks.setdefault(key, asyncio.Lock()):
            applied, item = await update(self._table, key, edit, sync=False)
            if not applied:
                return None
            self._cache_item(peer, key, item)
            return changed

    async def _read_shared(self, read_keys: Sequence[ReadKey]) -> None:
        try:
            await self.read(read_keys)
        finally:
            for read_key in read_keys:
                self._pending_reads.pop(read_key, None)

    def _cache_item(self, peer: str, key: Key, item: Item | None) -> None:
        cached, now = self._cached(peer), self._clock.now()
        old, at = cached.items.get(key, (None, 0.0))
        # Ignore an item older than the cached one. Reads can lag, and replies to concurrent writes
        # arrive in any order.
        if _revision(item) < _revision(old) and now - at < MAX_READ_LAG_S:
            return
        if item:
            cached.items[key] = item, now
        else:
            cached.items.pop(key, None)
        if key.pk.startswith("quality#"):
            cached.votes[key.sk] = tally(_parse_opinions(item), now)
        elif key.pk.startswith("standing#"):
            self.cache_state(peer, _parse_state(item))
        else:
            cached.snapshot = None
            if not (old and item and old.notes == item.notes):
                cached.window = None

    def _cached(self, peer: str) -> _CachedPeer:
        return self._cache.get(peer) or self._cache.setdefault(peer, _CachedPeer())

    def _keys(self, peer: str, skill: str | None) -> list[Key]:
        if skill is not None:
            return [_quality_key(peer, skill)]
        return [_state_key(peer), *(_shard_key(peer, shard) for shard in range(self.shards))]


def _shard_key(peer: str, shard: int) -> Key:
    return Key(f"health#{peer}#{shard}")


def _state_key(peer: str) -> Key:
    return Key(f"standing#{peer}")


def _quality_key(peer: str, skill: str) -> Key:
    return Key(f"quality#{peer}", skill)


def _revision(item: Item | None) -> int:
    """How many times the item has been written."""
    if item is None:
        return 0
    return (
        int(item.version.partition("-")[0]) if item.data else item.counters.get(WRITES_COUNTER, 0)
    )


def _parse_state(item: Item | None) -> PeerState:
    if item is None:
        return PeerState()
    circuit, own_report, last_check, paused_until, *rest = from_json(item.data)
    caller_circuits = rest[0] if rest else {}  # format 1 has neither
    caller_pauses = rest[1] if len(rest) > 1 else {}
    return PeerState(
        Circuit(*circuit),
        StoredReport(*own_report),
        StoredReport(*last_check),
        paused_until,
        {caller: Circuit(*own) for caller, own in caller_circuits.items()},
        {caller: Pause(*own) for caller, own in caller_pauses.items()},
    )


def _parse_opinions(item: Item | None) -> Opinions:
    return {name: Opinion(*row) for name, row in from_json(item.data).items()} if item else {}
