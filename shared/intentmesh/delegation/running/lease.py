"""An owner's hold on a running record, and its writes while the work runs.

Work that ends within `SLOW_S` causes no write here. Slower work stores its attempts so far, renews
its lease, and stores its events if anyone follows it. Once a lease has lapsed, another instance may
end the record or take it over. The store then refuses these writes, which is how the first owner
learns to start nothing more.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from intentmesh.components.ledger.event_store import store_batch
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.runs import Run
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import SecretMissing
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.delivery.record import LEASE_S, PeerTask, RequestOrigin
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.errors import MeshError

SLOW_S = 0.25
TASK_SLOW_S = 0.05  # sooner once a peer has named its task, since that lets another instance go on
RENEW_EVERY_S = LEASE_S / 3
BATCH_EVERY_S = 0.2  # for a follower on another instance; otherwise events go with each renewal
RETRY_S = 1.0


class Lease:
    def __init__(self, mesh: Mesh, work: Work) -> None:
        self._mesh, self._work = mesh, work
        self.stored = work.stored
        self.run = Run(work.stored.record, mesh.clock, self.view)
        self.answer_so_far: Callable[[], Answer] = lambda: work.stored.record.answer
        self.is_lost = False
        self.is_closed = False
        self._is_accepted = False
        # Whether a queue message will bring a worker to the record if the lease lapses.
        self._is_watched = bool(work.stored.record.job or work.stored.record.task)
        self._task = work.stored.record.task
        self._new_task: tuple[Peer, PeerIds] | None = None  # not yet made into `_task`
        self._save_at = 0.0
        self._stored_event = 0
        self._one_write = asyncio.Lock()  # so that an older state never overwrites a newer one
        self._keeping: asyncio.Task[None] | None = None
        self._cancel_timer = mesh.clock.later(SLOW_S, self._start_keeping)

    @property
    def can_be_taken_over(self) -> bool:
        return self.stored.version is not None and self.stored.record.repeatable

    def view(self, **changes: Any) -> StoredDelegation:
        """The record as it would be stored now."""
        changes = {"answer": self.answer_so_far(), "task": self._task, **changes}
        if self._is_accepted:
            answer = changes["answer"].model_copy(update={"status": "accepted"})
            changes |= {"answer": answer, "http": 202}
        return replace(self.stored, record=self.stored.record.model_copy(update=changes))

    async def save(self, *, sync: bool = False, **changes: Any) -> None:
        """Store the running record and renew the lease. Sets `is_lost` if that is refused."""
        async with self._one_write:
            if self.is_closed or self.is_lost:
                return
            now, instance = self._mesh.clock.now(), self._mesh.runs.instance
            ours = self.view(lease_until=now + LEASE_S, instance=instance, **changes)
            applied, current = await self._mesh.ledger.save(ours, sync=sync)
            if applied and current:
                self.stored = current
                return
        self.is_lost = True
        if current and (current.record.owner, current.record.answer.status) == (
            self.run.owner,
            "cancelled",
        ):
            self.run.cancel()  # its signal did not get here in time

    async def try_to_save(self, *, sync: bool = False, **changes: Any) -> bool:
        """Like `save`, but return whether the record is stored. Work goes on without the store."""
        try:
            await self.save(sync=sync, **changes)
        except (StoreUnavailable, MeshError):
            return False
        return not self.is_lost

    async def accept(self) -> None:
        """Store that the caller is being answered 202, so that it can poll from any instance."""
        self._is_accepted = True
        if self.stored.record.callback:  # someone must call back even if this instance dies
            with suppress(StoreUnavailable):
                await self._watch()
        await self.try_to_save(sync=True)

    def save_soon(self) -> None:
        """The attempts have changed. Slow work stores that now, and other work if it turns slow."""
        self._save_at = 0
        self.run.lease_alarm.ring()

    def keep_task(self, peer: Peer, ids: PeerIds) -> None:
        """Store a peer's id for the work soon, unless the work ends first."""
        self._new_task = peer, ids
        self.save_soon()
        if not (self._keeping or self.is_closed):
            self._cancel_timer()
            self._cancel_timer = self._mesh.clock.later(TASK_SLOW_S, self._start_keeping)

    def forget_task(self, peer: Peer) -> None:
        """The attempt at this peer has ended, so there is no task of its to follow."""
        if self._new_task and self._new_task[0] is peer:
            self._new_task = None
        if self._task and self._task.peer == peer.id:
            self._task = None
            self.save_soon()

    def close(self) -> None:
        """Write the running record no more."""
        self.is_closed = True
        self._cancel_timer()
        if self._keeping:
            self._keeping.cancel()

    def let_go(self, ended: StoredDelegation) -> None:
        """Drop the references that lead back here, once the work is over.

        Its payload and result are then freed at once, and not by the collector of cycles.
        """
        self.run.view, self.answer_so_far = lambda: ended, lambda: ended.record.answer
        self._keeping = None

    async def store_events(self) -> None:
        """Store the events that are new. After a failure, the next call tries them again."""
        mesh, run = self._mesh, self.run
        last_id = run.log.last_id if run.is_followed and not self.is_lost else 0
        with suppress(StoreUnavailable):
            while self._stored_event < last_id:
                events = run.log.after(self._stored_event)
                await store_batch(
                    mesh.store.table, self.stored.record, events, mesh.ledger.retention_s
                )
                self._stored_event = events[-1].id

    def _start_keeping(self) -> None:
        self._mesh.runs.take_signals(self.run)
        self._keeping = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        clock, run = self._mesh.clock, self.run
        events_at = clock.now() + RENEW_EVERY_S
        while not self.is_lost:
            if clock.now() >= self._save_at:
                self._save_at = clock.now() + RENEW_EVERY_S
                if not await self._renew():
                    self._save_at = min(self._save_at, clock.now() + RETRY_S)
            if run.is_followed_remotely or clock.now() >= events_at:
                await self.store_events()
                events_at = clock.now() + RENEW_EVERY_S
            batch_at = clock.now() + BATCH_EVERY_S if run.is_followed_remotely else math.inf
            await run.lease_alarm.wait(min(self._save_at, batch_at))

    async def _renew(self) -> bool:
        """Renew the lease, and store any new task. Returns whether all of that was done."""
        if named := self._new_task:
            with suppress(StoreUnavailable, SecretMissing):
                task = await self._peer_task(*named)
                await self._watch()  # before the write, so that no stored task goes unwatched
                if self._new_task is named:
                    self._task, self._new_task = task, None
        return await self.try_to_save(sync=named is not None) and self._new_task is None

    async def _watch(self) -> None:
        if not self._is_watched:
            await schedule(self._mesh, self.stored.record)
            self._is_watched = True

    async def _peer_task(self, peer: Peer, ids: PeerIds) -> PeerTask:
        """What another instance needs to follow the task. It holds no part of the request."""
        work, token = self._work, self._work.envelope.auth.token
        details = work.origin.details
        # An A2A caller's message is reduced to the fact that there was one.
        emptied = {"a2a_message": details.a2a_message and {"parts": []}, "a2a_metadata": None}
        origin = {name: getattr(work.origin, name) for name in RequestOrigin.model_fields}
        origin["details"] = details.model_copy(update=emptied | {"a2a_output_modes": None})
        task = PeerTask(peer=peer.id, ids=ids, **origin)
        if token and peer.auth.type == "forward":
            task.sealed_token = (await self._mesh.keys()).seal(token, self.stored.record.id)
        return task
