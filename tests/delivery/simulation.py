"""Several instances of the real service over one store, with a scheduler that injects faults.

Every write to the ledger, the event log, the meters and the queue, and every step of a peer, parks
until the scheduler picks it. The scheduler can then apply it, fail it, or apply it and lose the
reply. It also kills instances, whose parked writes may still land afterwards, and moves and skews
the clocks. A seed fixes the whole run: see `simulated_loop.py`.
"""

import asyncio
from collections import Counter, defaultdict
from decimal import Decimal
from random import Random

from intentmesh.delegation.jobs import work
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.delivery.record import record_id
from intentmesh_core.model.values import to_nanos
from tests.delivery.simulated_callers import Callers
from tests.delivery.simulated_loop import run_seeded
from tests.delivery.simulated_peers import SimulatedTransport
from tests.support.meshes import RecordedTelemetry, caller

COST, BUDGET = Decimal("0.03"), Decimal("0.35")
UNKNOWN = ("unknown", None)  # says that no outcome is known, so one may follow it
SKILLS = [{"id": "once", "cost_usd": COST}, {"id": "again", "cost_usd": COST, "idempotent": True}]
CONFIG = {
    "router": {"breaker": {"failures": 20}},
    "callers": [caller("planner", budget_usd_per_day=BUDGET)],
    "peers": [
        {"id": f"p{n}", "url": "http://127.0.0.1:1/", "trust": "trusted", "skills": SKILLS}
        for n in range(2)
    ],
}


class WorldClock(Clock):
    def __init__(self, world, skew=0.0):
        self.world, self.skew, self.stopped = world, skew, False

    def now(self):
        return self.world.now + self.skew

    async def sleep(self, seconds):
        woken = asyncio.get_running_loop().create_future()
        self.world.sleepers.append((self.world.now + seconds, woken))
        await woken

    def later(self, seconds, callback):
        woken = asyncio.get_running_loop().create_future()
        self.world.sleepers.append((self.world.now + seconds, woken))
        cancelled = []
        woken.add_done_callback(lambda _: cancelled or self.stopped or callback())
        return lambda: cancelled.append(True)


class Instance:
    """One mesh. It stands in for its own table and queue, to park their calls."""

    def __init__(self, world):
        self.world, self.tasks, self.dead = world, set(), False
        self.shards = world.shards
        self.get_many, self.query = world.store.table.get_many, world.store.table.query
        self.delete = world.store.table.delete
        self.clock = WorldClock(world, world.rng.uniform(-3, 3))
        self.mesh = Mesh(
            world.store._replace(table=self, queue=Outbox(self)),
            secrets=None,
            telemetry=RecordedTelemetry(),
            clock=self.clock,
            rng=Random(world.rng.random()),
        )
        self.mesh.transports.loaded["envelope"] = SimulatedTransport(self)

    def spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.tasks.add(task)
        self.world.tasks.append(task)
        return task

    async def park(self, action, *, can_fail=True):
        reply = asyncio.get_running_loop().create_future()
        if not self.dead:
            self.world.parked.append((self, action, can_fail, reply))
        return await reply

    async def _table(self, name, key, *args, **options):
        def action():
            return getattr(self.world.store.table, name)(*args, **options)

        watched = key.pk.startswith(("call#", "spend#", "events#", "signals#"))
        return await (self.park(action) if watched else action())

    async def get(self, key):
        return await self._table("get", key, key)

    async def put(self, item, *, if_version, sync=True):
        return await self._table("put", item.key, item, if_version=if_version, sync=False)

    async def add(self, key, counters, **options):
        return await self._table("add", key, key, counters, **options | {"sync": False})


class Outbox:
    def __init__(self, instance):
        self.instance = instance

    async def send(self, body, *, delay_s=0):
        async def action():
            world = self.instance.world
            world.messages.append([world.now + min(delay_s, 900), body])

        await self.instance.park(action)


class World:
    def __init__(self, path, seed):
        self.rng, self.now = Random(seed), 1_900_000_000.0 // 86_400 * 86_400 + 60
        self.shards, self.crashes = self.rng.choice([1, 3]), self.rng.random() < 0.7
        self.store = open_sqlite(path, WorldClock(self))
        self.parked, self.sleepers, self.messages, self.tasks = [], [], [], []
        self.runs, self.told, self.stored = Counter(), defaultdict(set), {}
        self.accepted, self.seen = set(), Counter()
        self.observer = Mesh(self.store, secrets=None, clock=WorldClock(self))
        self.instances = [Instance(self) for _ in range(3)]
        self.retired, self.peer_runs, self.unheard_refusals = [], [], 0

    async def run(self, steps):
        try:
            await self.observer.registry.apply(MeshFile.model_validate(CONFIG), actor="test")
            callers = Callers(self)
            moves = {
                self.release: 80,
                callers.call: 12,
                self.deliver: 10,
                self.tick: 8,
                callers.reconnect: 6,
                callers.cancel: 1.5,
                callers.post_result: 1,
                self.skew: 1.5,
                self.crash: 2 * self.crashes,
            }
            for _ in range(steps):
                await self.rng.choices(list(moves), list(moves.values()))[0]()
                await self.check()
            await self.recover()
            await self.check_ending()
        finally:
            for instance in self.instances + self.retired:
                self.kill(instance)
            await asyncio.gather(*self.tasks, return_exceptions=True)
            await self.store.close()

    async def release(self, faults=True):
        if not self.parked:
            return
        _, action, can_fail, reply = self.parked.pop(self.rng.randrange(len(self.parked)))
        fault = faults and can_fail and self.rng.choices([None, "before", "after"], [14, 1, 2])[0]
        result = None if fault == "before" else await action()
        if not reply.done():
            reply.set_exception(StoreUnavailable(fault)) if fault else reply.set_result(result)

    async def deliver(self, duplicates=True):
        due = [message for message in self.messages if message[0] <= self.now]
        if not due:
            return
        instance, message = self.rng.choice(self.instances), self.rng.choice(due)
        if not duplicates or self.rng.random() < 0.7:
            message[0] = self.now + 40

        async def handle():
            try:
                await work(instance.mesh, message[1])
            except StoreUnavailable:
                return
            self.messages = [other for other in self.messages if other is not message]

        instance.spawn(handle())

    async def tick(self, seconds=None):
        seconds = seconds or self.rng.choice([0.3, 1, 1, 4, 12, 35])
        self.now += seconds
        asyncio.get_running_loop().elapsed_s += seconds
        for at, woken in self.sleepers:
            if at <= self.now and not woken.done():
                woken.set_result(None)
        self.sleepers = [(at, woken) for at, woken in self.sleepers if not woken.done()]

    async def skew(self):
        self.rng.choice(self.instances).clock.skew = self.rng.uniform(-35, 35)

    async def crash(self):
        instance = self.instances.pop(self.rng.randrange(len(self.instances)))
        self.kill(instance)
        self.retired.append(instance)
        self.instances.append(Instance(self))
        self.seen["crash"] += 1

    def kill(self, instance):
        instance.dead = instance.clock.stopped = True
        for task in (
            instance.tasks | instance.mesh.background._tasks | set(instance.mesh.runs.tasks)
        ):
            task.cancel()

    async def entry(self, key):
        return await self.observer.ledger.load(record_id("planner", str(key)))

    async def check(self):
        await asyncio.get_running_loop().until_idle()
        for task in [task for task in self.tasks if task.done()]:
            self.tasks.remove(task)
            assert task.cancelled() or task.result() is None
        for key, runs in self.runs.items():
            assert key[0] == "again" or runs == 1, f"{key} ran twice"
        for key, outcomes in self.told.items():
            assert len(outcomes - {UNKNOWN}) <= 1, f"{key} had two outcomes: {outcomes}"
        assert self.runs.total() * COST <= BUDGET, "the budget was overspent"

    async def recover(self):
        """Faults stop. Nobody asks again, and the workers alone must end every job."""
        for instance in self.instances:
            instance.clock.skew = 0
        for _ in range(40):
            for instance in self.instances:
                instance.spawn(instance.mesh.budgets.meters.catch_up())
            while any(message[0] <= self.now for message in self.messages):
                await self.deliver(duplicates=False)
            await self.check()
            while self.parked:
                await self.release(faults=False)
                await self.check()
            if not self.messages:
                return
            await self.tick(50)
        raise AssertionError("the queue never emptied")

    async def check_ending(self):
        for key, request_id in self.accepted:
            record = (await self.entry(key)).record
            assert record.final or record.answer.request_id != request_id, f"{key} was lost"
        for key, told in self.told.items():
            entry = await self.entry(key)
            answer = await self.observer.ledger.answer(entry)
            assert entry.record.state == "done", f"{key} had two outcomes"
            assert told - {UNKNOWN} <= {(answer.status, answer.result)}, f"{key} had two outcomes"
            self.seen["healed"] += UNKNOWN in told and answer.status != "unknown"
        self.store.table.shards = self.shards
        charged = await self.observer.budgets.spent_today("planner")
        spent = to_nanos(self.runs.total() * COST)
        assert charged >= spent, "work went uncharged"
        if not self.seen["crash"] and self.shards == 1:
            unheard = to_nanos(self.unheard_refusals * COST)
            assert charged <= spent + unheard, "a lost reply caused a second charge"


def simulate(path, seed, steps):
    """Run one world, and return it. An `AssertionError` names a broken promise and the seed."""

    async def main():
        world = World(path, seed)
        await world.run(steps)
        return world

    try:
        return run_seeded(seed, main())
    except AssertionError as error:
        error.add_note(f"seed {seed}")
        raise
    finally:
        path.unlink()
