"""The workers of `serve`: one task for each queue message, and for each job that starts here."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

from intentmesh.components.backlog.backlog import Place
from intentmesh.delegation.queueing import drop_reminder
from intentmesh.hosts.messages import handle_message
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Inbox, Message, StoreUnavailable
from intentmesh_core.delivery.record import LEASE_S

POLL_S = 0.25  # for delayed messages, and those of other processes
VISIBILITY_TIMEOUT_S = 5  # a message may reappear while its job runs; the lease stops a second send
BATCH = 4  # messages are taken a few at a time, so that calls get in between
# Jobs that start together take each step in turn, so every slot idles for the work of all, and
# jobs of one length then end together again. A head start of about one job's work parts them.
HEAD_START_S = 0.001


class Workers:
    """There is no limit on them here. Backlogs limit the jobs of each peer and each caller."""

    def __init__(self, mesh: Mesh, inbox: Inbox) -> None:
        self._mesh, self._inbox = mesh, inbox
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_polling = False
        mesh.dispatcher.deliver = self._start_turn
        mesh.dispatcher.spawn_worker = self._spawn
        mesh.dispatcher.on_message_due = self._poll_now

    async def poll(self) -> None:
        """Start on every message that is due."""
        if self._is_polling:
            return
        self._is_polling = True
        try:
            await self._take_messages()
        finally:
            self._is_polling = False

    def _poll_now(self) -> None:
        self._spawn(self.poll())

    async def _take_messages(self) -> None:
        while not self._mesh.stopping:
            messages = await self._inbox.receive(limit=BATCH, hide_s=VISIBILITY_TIMEOUT_S)
            for message in messages:
                self._spawn(self._handle(message))
            if len(messages) < BATCH:
                return
            await asyncio.sleep(0.001)

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def _start_turn(self, body: str) -> None:
        """Start a job at once. A trip through the queue would add a flush and a poll."""
        if self._mesh.stopping:
            await self._inbox.send(body)  # for another process, or the next one
        else:
            self._spawn(self._handle_turn(body))
            await asyncio.sleep(HEAD_START_S)

    async def _handle(self, message: Message) -> None:
        await handle_message(self._mesh, message.body)
        await self._inbox.acknowledge(message)

    async def _handle_turn(self, body: str) -> None:
        """Try again after a failure, as the queue would."""
        record_id = Place.in_message(body).record_id
        while True:
            try:
                # This message brings a worker if the process dies. Taking the job flushes it.
                reminder = await self._inbox.send(record_id, delay_s=LEASE_S, sync=False)
                await handle_message(self._mesh, body)
                return await drop_reminder(self._mesh, reminder)
            except StoreUnavailable as error:
                self._log_failure(error)
            if self._mesh.stopping:
                return None
            await asyncio.sleep(1)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # A new context, so that a job does not inherit the time limit of the call that brought it.
        task = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._log_failure(error)

    def _log_failure(self, error: BaseException) -> None:
        kind = type(error).__name__
        self._mesh.telemetry.log("chore_failed", level="error", chore="job", kind=kind)
