"""Counting a call in and out of a peer's load, and holding it to `max_concurrency`."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from intentmesh.components.health.store import ERRORS, HealthStore
from intentmesh.ports.runtime import Background, Clock
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.balancing import load
from intentmesh_core.balancing.load import Batch, Flight
from intentmesh_core.balancing.samples import BRIEF_S, Note
from intentmesh_core.balancing.selection import Choice
from intentmesh_core.balancing.view import PeerView
from intentmesh_core.model.outcomes import Outcome

# A slot is held for its call's whole timeout, up to RENEWED_ABOVE_S. A longer call renews a lease,
# so that a crash does not cost the peer a slot for hours.
RENEWED_ABOVE_S = 60.0
LEASE_S = 20.0


@dataclass(slots=True)
class Seat:
    peer: str
    shard: int
    flight: Flight | None = None  # as the store has counted it
    stop_waiting: Callable[[], None] | None = None  # set while only this instance counts it
    writing: asyncio.Task[None] | None = None
    renewing: asyncio.Task[None] | None = None


class Flights:
    def __init__(
        self, store: HealthStore, clock: Clock, rng: Random, background: Background
    ) -> None:
        self._store, self._clock, self._rng, self._background = store, clock, rng, background
        self._waiting: Counter[str] = Counter()  # by peer: calls that may yet prove brief

    def view(self, peer: str, now: float) -> PeerView:
        """The stored view, with this instance's calls that the store has not been told of."""
        view = self._store.view(peer)
        if calls := self._waiting.get(peer):
            own = Batch(math.ceil(now + BRIEF_S), calls, now, 0, BRIEF_S)
            return view._replace(batches=[*view.batches, own])
        return view

    async def board(self, choice: Choice) -> Seat | None:
        """Count a call in, or return None if the peer is full. Only a limit is waited for."""
        contender, now = choice.option.contender, self._clock.now()
        if contender.max_concurrency is not None:
            return await self._take_slot(choice, contender.max_concurrency)
        seat = Seat(contender.peer, self._rng.randrange(self._store.shards))
        # The write then overlaps the peer's work, and a brief call needs none.
        self._waiting[seat.peer] += 1
        seat.stop_waiting = self._clock.later(BRIEF_S, partial(self._count_in, seat, choice, now))
        return seat

    async def land(
        self, seat: Seat, note: Note | None, outcome: Outcome | None = None, *, linger: bool = False
    ) -> None:
        """The closing write. With `linger` the call stays counted until its batch expires."""
        self._end_wait(seat)
        if seat.renewing:
            seat.renewing.cancel()
        if seat.writing and not seat.writing.done():
            await asyncio.wait([seat.writing])
        counters = {} if linger else self._leaving(seat)
        seat.flight = None
        if outcome in ("error", "declined"):
            counters[ERRORS] = 1
        drop = [ERRORS] if outcome in ("ok", "accepted") else []
        view = self._store.view(seat.peer)
        if counters or (note and (view.errors or not view.record.repeats(note))):
            packed = note.packed() if note else None
            try:
                await self._store.add(seat.peer, seat.shard, counters, note=packed, drop=drop)
            except StoreUnavailable as error:
                self._store.missed(error)

    def _end_wait(self, seat: Seat) -> None:
        if seat.stop_waiting:
            seat.stop_waiting()
            seat.stop_waiting = None
            self._waiting[seat.peer] -= 1

    def _count_in(self, seat: Seat, choice: Choice, began: float) -> None:
        self._end_wait(seat)
        flight = self._flight(seat, choice, began, choice.pace.tracked_s(choice.timeout_s))
        seat.writing = self._background.spawn(self._move(seat, flight))

    async def _take_slot(self, choice: Choice, limit: int) -> Seat | None:
        peer = choice.option.contender.peer
        quotas = load.quotas(limit, self._store.shards)
        renewed = choice.timeout_s > RENEWED_ABOVE_S
        for _ in range(2 * len(quotas)):
            now = self._clock.now()
            room = {
                shard: free
                for shard, quota in enumerate(quotas)
                if (free := quota - load.count(self._store.counters(peer, shard), now)) > 0
            }
            if not room:
                return None
            seat = Seat(peer, self._rng.choices(list(room), list(room.values()))[0])
            flight = self._flight(seat, choice, now, LEASE_S if renewed else choice.timeout_s)
            ceiling = room[seat.shard] + self._store.counters(peer, seat.shard).get(flight.name, 0)
            try:
                counters = await self._store.add(
                    peer, seat.shard, flight.counters(1), ceilings={flight.name: ceiling}
                )
            except StoreUnavailable as error:
                self._store.missed(error)
                return seat
            if counters is None:
                continue
            seat.flight = flight
            # The ceiling guards one batch. The item that the write returned shows them all, at
            # that instant, so of two calls that race for the last slot the second sees the first.
            if load.count(counters, now) > quotas[seat.shard]:
                await self.land(seat, None)
                continue
            if renewed:
                seat.renewing = asyncio.create_task(self._renew(seat, now + choice.timeout_s))
            return seat
        return None

    async def _renew(self, seat: Seat, until: float) -> None:
        while seat.flight and seat.flight.expires < until:
            await self._clock.sleep(LEASE_S / 2)
            counters = self._store.counters(seat.peer, seat.shard)
            flight = seat.flight._replace(expires=load.expiry(self._clock.now(), LEASE_S, counters))
            if flight != seat.flight:
                seat.writing = self._background.spawn(self._move(seat, flight))
                await asyncio.wait([seat.writing])

    async def _move(self, seat: Seat, flight: Flight) -> None:
        try:
            await self._store.add(seat.peer, seat.shard, self._leaving(seat) | flight.counters(1))
        except StoreUnavailable as error:
            self._store.missed(error)
        else:
            seat.flight = flight

    def _leaving(self, seat: Seat) -> dict[str, int]:
        counted = seat.flight and seat.flight.expires > self._clock.now()
        return seat.flight.counters(-1) if seat.flight and counted else {}

    def _flight(self, seat: Seat, choice: Choice, now: float, life_s: float) -> Flight:
        expires = load.expiry(now, life_s, self._store.counters(seat.peer, seat.shard))
        return Flight(expires, now, choice.pace.expected_s(choice.timeout_s))
