"""Starts waiting jobs whenever there may be room for them.

Any instance that frees a slot runs a `Round` at once. While any job waits, one chain of queue
messages also runs a round every second, for the changes that free no slot: a drain or a pause that
ends, a breaker that permits a probe, or an instance that died.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

from intentmesh.components.backlog.backlog import Backlog, Place
from intentmesh.components.backlog.round import JOBS_PER_ROUND, BacklogTurn, Round
from intentmesh.components.backlog.share import WorkerShare
from intentmesh.components.backlog.slots import ReusedSlots
from intentmesh.components.backlog.store import BacklogStore
from intentmesh.components.health.health import HealthTracker
from intentmesh.components.registry.registry import Registry
from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.ports.storage import Item, Key, Store, StoreUnavailable, new_token

TICK = "tick "  # starts the message of the next timed round: "tick VERSION"
TICK_S = 1.0
BURST_S = 2.0
_NEXT_TICK = Key("backlogs#tick")  # exists until the next timed round is due


class Dispatcher:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        health: HealthTracker,
        clock: Clock,
        background: Background,
        telemetry: Telemetry,
    ) -> None:
        self.backlogs = BacklogStore(store.table, clock)
        self.share = WorkerShare()  # a host with a limited number of workers replaces this
        self.slots = ReusedSlots(health)
        # How a message reaches a worker. A host that has its own workers replaces this.
        self.deliver: Callable[[str], Awaitable[object]] = store.queue.send
        # Runs a worker's task. It is set by a host that runs jobs in the process that accepts them.
        self.spawn_worker: Callable[[Coroutine[Any, Any, None]], None] | None = None
        self.on_message_due: Callable[[], None] = lambda: None  # such a host then reads its queue
        self._table, self._queue = store.table, store.queue
        self._registry, self._health, self._clock = registry, health, clock
        self._background, self._telemetry = background, telemetry
        self._rounds: asyncio.Task[None] | None = None
        self._round_due = False
        self._woken = asyncio.Event()
        self._submitted: Counter[str] = Counter()  # by backlog, since `_counted_from`
        self._counted_from = 0.0
        health.on_slot_freed = self.wake

    def wake(self) -> None:
        """Run a round in the background. Any number of wakes during one lead to one more."""
        self._round_due = True
        self._woken.set()
        self._woken = asyncio.Event()
        if self._rounds is None or self._rounds.done():
            # A new context, so that the round does not inherit the time limit of a call.
            self._rounds = Context().run(self._background.spawn, self._run_rounds())

    async def settled(self) -> None:
        """Wait for the rounds that are due."""
        if self._rounds and not self._rounds.done():
            await asyncio.wait([self._rounds])

    async def next_wake(self, *, within_s: float) -> None:
        """Wait until this instance frees a slot, or the time has passed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), within_s)

    async def is_contended(self, peers: list[str]) -> bool:
        """Whether other jobs already wait for one of these peers."""
        listed = (await self.backlogs.overview()).listed
        return any(other.backlog.waits_for(peers) for other in listed)

    async def must_wait(self, place: Place) -> bool:
        """Count a new job, and say whether it belongs in its backlog from the start.

        It does if jobs wait there. Where workers are limited, it also does once more jobs have come
        in a burst than may run at once, since no worker may be free to begin that backlog.
        A host that runs its own jobs asks only about those that it could not start at once.
        """
        if self.spawn_worker:
            return True
        if self.share.workers is not None:
            if (now := self._clock.now()) > self._counted_from + BURST_S:
                self._submitted, self._counted_from = Counter(), now
            self._submitted[place.backlog] += 1
            if self._submitted[place.backlog] > self.share.size:
                return True
        return await self.backlogs.is_listed(place.backlog)

    async def add(self, backlog: Backlog, place: Place, *, deadline: float) -> None:
        await self.backlogs.add(backlog, place, deadline=deadline)
        await self._queue_tick()

    async def tick(self, version: str = "") -> None:
        """Run a timed round, and queue the next while any job waits."""
        listed = (await self.backlogs.overview()).listed
        for backlog, _, _ in listed:
            if not await self.backlogs.oldest(backlog, 1):  # a round skips those that have no room
                await self.backlogs.unlist(backlog)
        if listed:
            await self._queue_tick(version)
            self.wake()
            await self.settled()

    async def _queue_tick(self, version: str = "") -> None:
        """Queue the next timed round, unless another message than `version` will bring one."""
        queued = await self._table.get(_NEXT_TICK)
        if queued and queued.version != version:
            return
        tick = Item(_NEXT_TICK, version=new_token(), expires_at=self._clock.now() + TICK_S)
        applied, _ = await self._table.put(tick, if_version=version if queued else None, sync=False)
        if applied:
            await self._queue.send(TICK + tick.version, delay_s=TICK_S)

    async def _run_rounds(self) -> None:
        while self._round_due:
            self._round_due = False
            try:
                await self._run_round()
            except StoreUnavailable as error:  # the next timed round tries again
                self._telemetry.log("backlog_store_unavailable", level="warning", cause=str(error))
                return
            await asyncio.sleep(0)

    async def _run_round(self) -> None:
        overview = await self.backlogs.overview()
        if not overview.listed:
            return
        catalogue = (await self._registry.current()).catalogue
        turns = await Round(self.backlogs, self._health, self.share, catalogue, overview).choose(
            self._clock.now()
        )
        for turn in turns:
            await self._hand_out(turn)
        self._round_due |= len(turns) == JOBS_PER_ROUND

    async def _hand_out(self, turn: BacklogTurn) -> None:
        if await self.backlogs.hand_out(turn.place, turn.limits):
            await self.deliver(turn.place.message)
