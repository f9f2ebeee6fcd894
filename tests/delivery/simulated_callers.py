"""The callers of the fault simulation. They wait, stream, reconnect, cancel and post results."""

from contextlib import aclosing, suppress
from functools import partial

from intentmesh.api.identity import LOCAL
from intentmesh.delegation import endings
from intentmesh.delegation.delegate import RequestContext, delegate
from intentmesh.delegation.events import follow, stream
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.events import AttemptStarted, Delta
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

KEYS = [(skill, queued, n) for skill in ("once", "again") for queued in (0, 1) for n in range(3)]


class Reader:
    """One caller's view of one delegation's events, over any number of connections."""

    def __init__(self, world, request_id=None):
        self.world, self.request_id = world, request_id
        self.last_id, self.text, self.connection = 0, "", None

    async def read(self, events):
        """Read until the answer, which is returned, or hang up on the way."""
        async with aclosing(events):
            async for event in events:
                assert event.id > self.last_id, "an id did not rise"
                if isinstance(event.data, Answer):
                    self.check_answer(event.data)
                    return event.data
                if isinstance(event.data, AttemptStarted):
                    assert not self.text or self.world.seen["resumed"], "failover after output"
                    self.request_id = event.data.request_id
                if isinstance(event.data, Delta):
                    self.text += event.data.text
                    assert self.whole_text.startswith(self.text), "the text has a gap or a repeat"
                self.last_id = event.id
                if self.world.rng.random() < 0.25:
                    return None
        raise AssertionError("the events ended without an answer")

    @property
    def serial(self):
        return int(self.text.partition("é")[0])

    @property
    def whole_text(self):
        return "".join(self.world.peer_runs[self.serial].output)

    def check_answer(self, answer):
        if self.text and answer.status == "ok":
            assert answer.result == self.serial, "the text and the result are of different runs"


class Callers:
    def __init__(self, world):
        self.world, self.rng, self.readers, self.requests = world, world.rng, [], []

    async def call(self):
        world, rng = self.world, self.rng
        instance, key = rng.choice(world.instances), rng.choice(KEYS)
        envelope = Envelope(
            intent=key[0],
            respond_async=bool(key[1]),
            payload=list(key),
            idempotency_key=str(key),
            timeout_ms=rng.choice([20_000, 100_000, 300_000]),
            wait_ms=rng.choice([None, None, None, 5000]),
        )
        reader = Reader(world) if rng.random() < 0.5 else None

        async def start(context):
            [planner] = (await instance.mesh.registry.current()).catalogue.callers
            answer = await delegate(instance.mesh, planner, envelope, context)
            self.hear(instance, key, answer)
            return answer

        async def ask():
            if reader is None:
                await start(RequestContext())
                return
            events = await stream(instance.mesh, RequestContext(), start)
            if not isinstance(events, Answer):
                await reader.read(events)

        task = instance.spawn(ask())
        if reader:
            reader.connection = task
            self.readers.append(reader)

    def hear(self, instance, key, answer):
        world, status = self.world, answer.status
        world.seen[status] += 1
        if any("was stopped, as" in (attempt.error or "") for attempt in answer.attempts):
            world.seen["hedged"] += 1
        if status == "cancelled" and not answer.started:
            ran = [run for run in world.peer_runs if run.request_id == answer.request_id]
            assert not any(OUTCOME_TRAITS[run.outcome].started for run in ran), f"{key} had started"
        unsaved = {"event": "outcome_unsaved", "level": "warning", "request_id": answer.request_id}
        if status == "accepted":
            self.requests.append(answer.request_id)
            if key[1]:
                world.accepted.add((key, answer.request_id))
        # When the store fails after sending, the caller still gets the result.
        elif unsaved in instance.mesh.telemetry.logs:
            world.seen["unsaved"] += 1
        elif answer.error and answer.error.code == "superseded":
            world.seen["superseded"] += 1
        elif status in ("ok", "unknown") or answer.started or (status, key[0]) == ("error", "once"):
            world.told[key].add((status, answer.result))

    def on_any_instance(self, request_id, act):
        """Find a delegation from some instance and act on it. The store may fail at any point."""
        instance = self.rng.choice(self.world.instances)

        async def find_and_act():
            with suppress(StoreUnavailable, MeshError):
                await instance.mesh.registry.current()
                ledger = instance.mesh.ledger
                if stored := await ledger.find(request_id, "planner", any_caller=False):
                    await act(instance, stored)

        return instance.spawn(find_and_act())

    async def reconnect(self):
        if self.requests:
            self.readers.append(Reader(self.world, self.requests.pop()))
        idle = [
            r for r in self.readers if r.request_id and (not r.connection or r.connection.done())
        ]
        if not idle:
            return
        reader = self.rng.choice(idle)

        async def go_on(instance, stored):
            before = reader.text
            if await reader.read(follow(instance.mesh, stored, reader.last_id)):
                self.readers.remove(reader)
            if before and reader.text != before:
                self.world.seen["reconnected"] += 1

        reader.connection = self.on_any_instance(reader.request_id, go_on)

    async def cancel(self):
        key = self.rng.choice(KEYS)
        if entry := await self.world.entry(key):
            self.on_any_instance(entry.record.answer.request_id, partial(self._cancel, key))

    async def _cancel(self, key, instance, stored):
        self.hear(instance, key, await endings.cancel(instance.mesh, stored))

    async def post_result(self):
        """A peer that did the work, and whose reply never arrived, posts its result."""
        runs = [run for run in self.world.peer_runs if run.outcome in ("lost", "timeout")]
        if not runs:
            return
        run = self.rng.choice(runs)

        async def post(instance, _):
            result = {"status": "ok", "result": run.serial}
            if await endings.post_result(instance.mesh, LOCAL, run.peer_key, result):
                self.world.seen["posted"] += 1

        self.on_any_instance(run.request_id, post)
