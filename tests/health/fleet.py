"""Instances of the health tracker over one real store, on a clock that only the test moves."""

import asyncio
import heapq
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from random import Random

from intentmesh.components.health.health import HealthTracker
from intentmesh.ports.runtime import Background, Clock
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.balancing.reports import HealthReport
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.catalogue.config import Router
from tests.support.meshes import RecordedTelemetry


def offer(peer, *, skill="work", trust=0.9, quality=0.8, limit=None):
    return Contender(peer, skill, trust, quality, Decimal(0), limit)


class StepClock(Clock):
    def __init__(self):
        self.time = 1_800_000_000.0
        self._sleepers, self._timers = [], {}

    def now(self):
        return self.time

    async def sleep(self, seconds):
        self._sleepers.append((self.time + seconds, woken := asyncio.Event()))
        await woken.wait()

    def later(self, seconds, callback):
        self._timers[callback] = self.time + seconds
        return lambda: self._timers.pop(callback, None)

    def advance(self, seconds):
        self.move_to(self.time + seconds)

    def move_to(self, time):
        self.time = time
        for callback in [callback for callback, due in self._timers.items() if due <= time]:
            del self._timers[callback]
            callback()

    def wake(self):
        for due, woken in self._sleepers:
            if due <= self.time:
                woken.set()


class WatchedTable:
    """Counts what reaches the table, lets other tasks in on either side of it, and can be down."""

    def __init__(self, table, shards):
        self.inner, self.shards = table, shards
        self.down = False
        self.writes, self.reads = Counter(), 0

    def __getattr__(self, name):
        async def operation(first, *args, **options):
            await asyncio.sleep(0)
            if self.down:
                raise StoreUnavailable("The test took the store down.")
            if name in ("add", "put"):
                self.writes[getattr(first, "key", first)] += 1
            else:
                self.reads += 1
            result = await getattr(self.inner, name)(first, *args, **options)
            await asyncio.sleep(0)
            return result

        return operation


class Fleet:
    """`tracker` is one long-lived instance, and `new()` is a cold start."""

    def __init__(self, table, clock, shards):
        self.table, self.clock = WatchedTable(table, shards), clock
        self.background, self.telemetry = Background(), RecordedTelemetry()
        self.router = Router()
        self._seeds = count()
        self.tracker = self.new()

    def new(self):
        rng = Random(next(self._seeds))
        return HealthTracker(self.table, self.clock, rng, self.background, self.telemetry)

    def configure(self, **router):
        self.router = Router.model_validate(router)

    async def draw(self, *offers, tracker=None, left=30, **options):
        flags = dict.fromkeys(("can_repeat", "after_timeout", "short_deadline"), False)
        options = {
            "caller": "planner",
            "attempt": 0,
            "deadline": self.clock.now() + left,
            **flags,
            **options,
        }
        return await (tracker or self.tracker).draw(offers, self.router, **options)

    async def pick(self, *offers, **options):
        return (await self.draw(*offers, **options)).pick

    async def finish(self, pick, outcome="ok", seconds=0.005, *, tracker=None, **options):
        options = {"caller": pick.caller, "retry_after_s": None, **options}
        await (tracker or self.tracker).finish(pick, outcome, seconds=seconds, **options)

    async def call(self, to, outcome="ok", seconds=0.005, *, times=1, tracker=None, **options):
        """Whole attempts at one peer, one after another."""
        ending = {name: options.pop(name) for name in {"retry_after_s"} & set(options)}
        for _ in range(times):
            pick = await self.pick(to, tracker=tracker, **options)
            self.clock.advance(seconds)
            await self.finish(pick, outcome, seconds, tracker=tracker, **ending)

    async def traffic(self, offers, behave, *, calls, gap_s, left=30):
        """Overlapping first attempts, and who got each. `behave(peer)` is (outcome, seconds)."""
        start, picked, running = self.clock.now(), [], []

        async def run_until(time):
            while running and running[0][0] <= time:
                ended, _, *ending = heapq.heappop(running)
                self.clock.move_to(ended)
                await self.finish(*ending)

        for number in range(calls):
            await run_until(start + number * gap_s)
            self.clock.move_to(start + number * gap_s)
            pick = await self.pick(*offers, left=left)
            await self.background.flush()
            picked.append(pick.peer)
            outcome, seconds = behave(pick.peer)
            heapq.heappush(running, (self.clock.now() + seconds, number, pick, outcome, seconds))
        await run_until(float("inf"))
        return picked

    async def rank(self, *offers, tracker=None, caller="planner"):
        await self.background.flush()
        return await (tracker or self.new()).rank(offers, self.router, caller)

    async def chances(self, *offers):
        return {each.peer: each.chance for each in (await self.rank(*offers)).candidates}

    async def excluded(self, *offers):
        return {each.peer: each.code for each in (await self.rank(*offers)).excluded}

    async def status(self, peer, tracker=None):
        await self.background.flush()
        return (await (tracker or self.new()).status([peer], self.router))[0]

    async def report(self, peer, state, ahead_s=0, ttl_s=60):
        at = datetime.fromtimestamp(self.clock.now() + ahead_s, UTC)
        report = HealthReport(peer=peer, state=state, observed_at=at, ttl_s=ttl_s)
        return await self.new().report(report)

    async def events(self):
        await self.background.flush()
        return [(event["event"], event["peer"]) for event in self.telemetry.events]
