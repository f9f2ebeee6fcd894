"""The peers of the fault simulation: slow or quick, streaming or not, with or without a task id."""

import asyncio
from typing import NamedTuple

from intentmesh.ports.transport import Reply
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

ENDINGS = ["ok"] * 5 + ["refused", "rejected", "error", "lost", "timeout"]


class PeerRun(NamedTuple):
    serial: int  # also its result
    key: tuple
    request_id: str
    peer_key: str
    peer: str
    outcome: str
    ends_at: float
    pieces: int

    @property
    def output(self):
        """Unlike that of any other run, and with characters of several bytes."""
        return [f"{self.serial}é{n};" for n in range(self.pieces)]


class SimulatedTransport:
    def __init__(self, instance):
        self.instance, self.world = instance, instance.world

    async def send(self, call):
        world, rng = self.world, self.world.rng
        await self.stop_if_dead()
        outcome, key = rng.choice(ENDINGS), tuple(call.envelope.payload)
        started = OUTCOME_TRAITS[outcome].started
        run = PeerRun(
            len(world.peer_runs),
            key,
            call.envelope.request_id,
            call.envelope.idempotency_key,
            call.peer.id,
            outcome,
            world.now + rng.choice([0, 0, 0, 8, 45, 130]),
            rng.choice([0, 4]) if started else 0,
        )
        world.peer_runs.append(run)
        if started:
            world.runs[key] += 1
        if rng.random() < 0.5:
            call.observer.task_started(PeerIds(task_id=str(run.serial)))
        # The mesh must charge for a refusal that it has stopped waiting for.
        world.unheard_refusals += not started
        reply = await self.follow(call, run)
        is_heard = reply.outcome == outcome and not call.observer._is_muted
        world.unheard_refusals -= not started and is_heard
        return reply

    async def resume(self, call, ids):
        await self.stop_if_dead()
        self.world.seen["resumed"] += 1
        return await self.follow(call, self.world.peer_runs[int(ids.task_id)])

    async def check(self, call, ids):
        await self.pause()
        run = self.world.peer_runs[int(ids.task_id)]
        return Reply(run.outcome, run.serial) if run.ends_at <= self.world.now else None

    async def cancel(self, peer, catalogue, ids, deadline):
        """These peers finish their work anyway, as a peer is free to."""
        await self.pause()

    async def stop_if_dead(self):
        self.instance.tasks.add(asyncio.current_task())
        if self.instance.dead:
            raise asyncio.CancelledError

    async def follow(self, call, run):
        world, gives_up_at = self.world, self.world.now + call.timeout_s
        for piece in run.output[:2]:
            await self.pause()
            call.observer.delta(piece)
        if run.ends_at > world.now:
            await self.instance.clock.sleep(min(run.ends_at, gives_up_at) - world.now)
            if gives_up_at < run.ends_at:
                return Reply("timeout")
        for piece in run.output[2:]:
            call.observer.progress("working")
            call.observer.delta(piece)
        await self.pause()
        return Reply(run.outcome, run.serial)

    async def pause(self):
        await self.instance.park(lambda: asyncio.sleep(0), can_fail=False)
