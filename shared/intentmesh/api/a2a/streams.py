"""A2A's streaming methods. Each is a generator of the results of its stream's events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from intentmesh.api.a2a.task_methods import TaskReader
from intentmesh.delegation.events import Events, follow, stream
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.tasks.send import MessageSender
from intentmesh.delegation.tasks.store import StoredTask
from intentmesh.mesh import Mesh
from intentmesh.protocols.a2a.caller import Task, write_reply
from intentmesh.protocols.a2a.caller_stream import TaskEvents
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import (
    INTERRUPTED,
    RUNNING,
    Version,
    a2a_error,
)
from intentmesh_core.delivery.events import AttemptStarted, Delta, Event, Progress
from intentmesh_core.delivery.failures import own_fault
from intentmesh_core.model.answer import Answer

# Work that ends this soon, and has streamed nothing, is answered in one event, as a send would be.
QUIET_S = 1.0
FIRST_POLL_S, LONGEST_POLL_S = 0.1, 1.0  # for a task that waits for input

Results = AsyncGenerator[Json, None]


class TaskStream:
    """One stream to one caller."""

    def __init__(
        self, mesh: Mesh, reader: TaskReader, context: RequestContext, version: Version
    ) -> None:
        self._mesh, self._reader, self._context, self._version = mesh, reader, context, version
        self._last_id = 0  # of the delegation's events that have been passed on
        self._refusal: Exception | None = None
        self.task: Task | None = None  # as the send has left it

    async def send(self, sender: MessageSender, *, as_task: bool) -> Results:
        """Send a message, and follow its task until it ends or asks for input."""
        writer = None
        events = await stream(self._mesh, self._context, lambda context: self._run(sender, context))
        if not isinstance(events, Answer):
            first = asyncio.create_task(_after_attempts(events))
            try:
                await asyncio.wait([first], timeout=QUIET_S)
                if not (first.done() and isinstance(first.result().data, Answer)):
                    writer = TaskEvents(*sender.ids, self._version)
                    yield writer.opening(self._mesh.clock.now())
                    if result := self._write(writer, await first):
                        yield result
                    async for event in events:
                        if result := self._write(writer, event):
                            yield result
            finally:
                first.cancel()
                await asyncio.wait([first])
                await events.aclose()
        if (task := self.task) is None:
            raise self._refusal or own_fault()
        if writer is None:
            yield write_reply(task, self._version, as_task=as_task)
            if task.state not in RUNNING:
                return
            writer = TaskEvents(task.id, task.context, self._version)
        if task.state in RUNNING:
            async with aclosing(self._follow(writer, await self._reader.find(task.id))) as results:
                async for result in results:
                    yield result
            task = await self._reader.tasks.view(await self._reader.find(task.id))
        for result in writer.closing(task, final=True):
            yield result

    async def subscribe(self, stored: StoredTask) -> Results:
        """Show a task, and follow it through its turns until it ends."""
        if _has_ended(stored):
            message = f"This task is {stored.state}, so it has no events to come. Get it instead."
            raise a2a_error("UNSUPPORTED_OPERATION", message)
        yield write_reply(await self._reader.tasks.view(stored), self._version, as_task=True)
        while not (_has_ended(stored) or self._is_time_up()):
            writer, self._last_id = TaskEvents(stored.id, stored.context_id, self._version), 0
            if stored.state in INTERRUPTED:
                stored = await self._next(stored)
            if stored.state in RUNNING:
                async with aclosing(self._follow(writer, stored)) as results:
                    async for result in results:
                        yield result
                stored = await self._reader.find(stored.id)
            task = await self._reader.tasks.view(stored)
            for result in writer.closing(task, final=_has_ended(stored)):
                yield result

    async def _run(self, sender: MessageSender, context: RequestContext) -> Answer:
        try:
            self.task = await sender.start(context)
        except Exception as error:
            self._refusal = error
            return Answer.refusal(own_fault())  # never shown: `send` raises the error itself
        return self.task.answer

    async def _follow(self, writer: TaskEvents, stored: StoredTask) -> Results:
        events = follow(self._mesh, stored.latest, self._last_id, self._context.until)
        async with aclosing(events):
            async for event in events:
                if result := self._write(writer, event):
                    yield result

    def _write(self, writer: TaskEvents, event: Event) -> Json | None:
        if isinstance(event.data, Delta):
            self._last_id = event.id
            return writer.delta(event.data.text)
        if isinstance(event.data, Progress):
            self._last_id = event.id
            return writer.progress(event, event.data, self._mesh.clock.now())
        return None

    async def _next(self, waiting: StoredTask) -> StoredTask:
        """Wait until a task that waits for input has changed, or the host's time is up."""
        stored, wait_s = waiting, FIRST_POLL_S
        while _turn_of(stored) == _turn_of(waiting) and not self._is_time_up():
            await self._mesh.clock.sleep(wait_s)
            stored, wait_s = await self._reader.find(waiting.id), min(2 * wait_s, LONGEST_POLL_S)
        return stored

    def _is_time_up(self) -> bool:
        until = self._context.until
        return self._mesh.stopping or (until is not None and self._mesh.clock.now() >= until)


async def _after_attempts(events: Events) -> Event:
    while isinstance((event := await anext(events)).data, AttemptStarted):
        pass
    return event


def _has_ended(task: StoredTask) -> bool:
    return task.state not in (*RUNNING, *INTERRUPTED)


def _turn_of(task: StoredTask) -> tuple[object, ...]:
    return task.state, task.latest.record.id, task.changed_at
