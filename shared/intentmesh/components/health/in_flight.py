"""Counts each peer's calls in flight, and enforces its `max_concurrency`.

A call to a peer with a limit is written to the store before it is sent. Any other call is counted
in memory at first, and is written only if it lasts `BRIEF_CALL_S`. That write then overlaps the
peer's work, and a brief call needs none.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from intentmesh.components.health.store import ERRORS_COUNTER, HealthStore
from intentmesh.ports.runtime import Background, Clock
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.balancing import load
from intentmesh_core.balancing.load import Batch, InFlightCall
from intentmesh_core.balancing.samples import BRIEF_CALL_S, CallSample
from intentmesh_core.balancing.selection import PeerChoice
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.model.outcomes import Outcome

# A slot is held for its call's whole timeout, up to RENEW_ABOVE_S. A longer call renews a lease,
# so that a crash does not cost the peer a slot for hours.
RENEW_ABOVE_S = 60.0
LEASE_S = 20.0  # renewed halfway through, which leaves time for a slow write


@dataclass(slots=True)
class Slot:
    """One call's place in a peer's count of calls in flight."""

    peer: str
    shard: int
    is_limited: bool = False  # another call may be waiting for it
    stored: InFlightCall | None = None  # as the store counts it
    cancel_timer: Callable[[], None] | None = None  # set while it is counted only in memory
    write_task: asyncio.Task[None] | None = None
    renew_task: asyncio.Task[None] | None = None


class InFlightTracker:
    def __init__(
        self, store: HealthStore, clock: Clock, rng: Random, background: Background
    ) -> None:
        self._store, self._clock, self._rng, self._background = store, clock, rng, background
        self._in_memory: Counter[str] = Counter()  # by peer: calls not yet written to the store
        self._unwritten: dict[tuple[str, int], tuple[Counter[str], asyncio.Task[None]]] = {}

    def snapshot(self, peer: str, now: float) -> PeerSnapshot:
        """The store's snapshot, plus the calls that this instance counts only in memory."""
        snapshot = self._store.snapshot(peer)
        if calls := self._in_memory.get(peer):
            own = Batch(math.ceil(now + BRIEF_CALL_S), calls, now, age_s=0, expected_s=BRIEF_CALL_S)
            return snapshot._replace(batches=[*snapshot.batches, own])
        return snapshot

    async def acquire(self, choice: PeerChoice) -> Slot | None:
        """Count a call as in flight, or return None if the peer is at its limit."""
        limit, now = choice.peer.contender.max_concurrency, self._clock.now()
        if limit is not None:
            expected_s = choice.expected.duration_s(choice.timeout_s)
            return await self.acquire_within(choice.peer.id, limit, choice.timeout_s, expected_s)
        slot = Slot(choice.peer.id, self._rng.randrange(self._store.shards))
        self._in_memory[slot.peer] += 1
        write = partial(self._start_write, slot, choice, now)
        slot.cancel_timer = self._clock.later(BRIEF_CALL_S, write)
        return slot

    async def release(
        self,
        slot: Slot,
        sample: CallSample | None,
        outcome: Outcome | None = None,
        *,
        keep_counted: bool = False,
    ) -> None:
        """Stop counting a call and store its sample, in at most one write.

        With `keep_counted`, the call counts as load until its batch expires.
        """
        self._stop_counting_in_memory(slot)
        if slot.renew_task:
            slot.renew_task.cancel()
            slot.renew_task = None  # its traceback leads back to the slot
        if slot.write_task and not slot.write_task.done():
            await asyncio.wait([slot.write_task])
        counters = {} if keep_counted else self._decrements(slot)
        slot.stored = None
        if outcome in ("error", "declined"):
            counters[ERRORS_COUNTER] = 1
        drop = [ERRORS_COUNTER] if outcome in ("ok", "accepted") else []
        snapshot = self._store.snapshot(slot.peer)
        is_news = sample and (snapshot.errors or not snapshot.window.is_redundant(sample))
        try:
            if counters and sample and not (is_news or slot.is_limited):
                await self._add_with_others(slot, counters)
            elif counters or is_news:
                packed = sample.pack() if sample else None
                await self._store.add(slot.peer, slot.shard, counters, sample=packed, drop=drop)
        except StoreUnavailable as error:
            self._store.log_unavailable(error)

    async def _add_with_others(self, slot: Slot, counters: dict[str, int]) -> None:
        """Add to the slot's shard, in one write with all that do so in this turn of the loop."""
        place = slot.peer, slot.shard
        if place not in self._unwritten:
            self._unwritten[place] = Counter(), self._background.spawn(self._write_sum(*place))
        total, writing = self._unwritten[place]
        total.update(counters)
        await asyncio.shield(writing)

    async def _write_sum(self, peer: str, shard: int) -> None:
        total, _ = self._unwritten.pop((peer, shard))
        await self._store.add(peer, shard, total)

    def _stop_counting_in_memory(self, slot: Slot) -> None:
        if slot.cancel_timer:
            slot.cancel_timer()
            slot.cancel_timer = None
            self._in_memory[slot.peer] -= 1

    def _start_write(self, slot: Slot, choice: PeerChoice, started_at: float) -> None:
        self._stop_counting_in_memory(slot)
        expected, timeout_s = choice.expected, choice.timeout_s
        call = self._new_call(
            slot, started_at, expected.tracked_s(timeout_s), expected.duration_s(timeout_s)
        )
        slot.write_task = self._background.spawn(self._write(slot, call))

    async def acquire_within(
        self, peer: str, limit: int, timeout_s: float, expected_s: float
    ) -> Slot | None:
        quotas = load.shard_quotas(limit, self._store.shards)
        needs_lease = timeout_s > RENEW_ABOVE_S
        # Allow two tries for each shard. A lost race updates the cache, so tries seldom repeat.
        for _ in range(2 * len(quotas)):
            now = self._clock.now()
            free_by_shard = {
                shard: free
                for shard, quota in enumerate(quotas)
                if (free := quota - load.count_in_flight(self._store.counters(peer, shard), now))
                > 0
            }
            if not free_by_shard:
                return None
            [shard] = self._rng.choices(list(free_by_shard), list(free_by_shard.values()))
            slot = Slot(peer, shard, is_limited=True)
            call = self._new_call(slot, now, LEASE_S if needs_lease else timeout_s, expected_s)
            in_batch = self._store.counters(peer, shard).get(call.calls_counter, 0)
            ceilings = {call.calls_counter: in_batch + free_by_shard[shard]}
            try:
                counters = await self._store.add(peer, shard, call.increments(1), ceilings=ceilings)
            except StoreUnavailable as error:
                self._store.log_unavailable(error)
                return slot  # while the store is down, calls go through uncounted
            if counters is None:
                continue
            slot.stored = call
            # Check the quota again, because the ceiling guards only one batch. The write returned
            # all batches, so of two calls that race for the last slot, the second sees the first.
            if load.count_in_flight(counters, now) > quotas[shard]:
                await self.release(slot, None)
                continue
            if needs_lease:
                slot.renew_task = asyncio.create_task(self._renew(slot, now + timeout_s))
            return slot
        return None

    async def _renew(self, slot: Slot, until: float) -> None:
        while slot.stored and slot.stored.expires_at < until:
            await self._clock.sleep(LEASE_S / 2)
            counters = self._store.counters(slot.peer, slot.shard)
            expires_at = load.batch_expiry(self._clock.now(), LEASE_S, counters)
            call = slot.stored._replace(expires_at=expires_at)
            if call != slot.stored:
                slot.write_task = self._background.spawn(self._write(slot, call))
                await asyncio.wait([slot.write_task])

    async def _write(self, slot: Slot, call: InFlightCall) -> None:
        """Count the slot in `call`'s batch, and take it out of the batch that it was in."""
        counters = self._decrements(slot) | call.increments(1)
        try:
            await self._add_with_others(slot, counters)
        except StoreUnavailable as error:
            self._store.log_unavailable(error)
        else:
            slot.stored = call

    def _decrements(self, slot: Slot) -> dict[str, int]:
        if slot.stored and slot.stored.expires_at > self._clock.now():
            return slot.stored.increments(-1)
        return {}

    def _new_call(
        self, slot: Slot, now: float, lifetime_s: float, expected_s: float
    ) -> InFlightCall:
        expires_at = load.batch_expiry(now, lifetime_s, self._store.counters(slot.peer, slot.shard))
        return InFlightCall(expires_at, now, expected_s)
