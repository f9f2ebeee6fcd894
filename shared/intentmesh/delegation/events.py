"""How an endpoint gets a delegation's events: live as it delegates, or later from any instance."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from intentmesh.components.ledger.event_store import rest_of_result, stored_after
from intentmesh.components.ledger.followers import Follower
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.runs import PassOn, Reader, Run
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh.ports.alarm import Alarm
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.event_log import IDS_PER_BYTE, IDS_PER_USE, first_id
from intentmesh_core.delivery.events import Event
from intentmesh_core.delivery.failures import own_fault, superseded
from intentmesh_core.delivery.record import LEASE_S
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.payloads.unparsed import top_level

POLL_S = 0.1  # while events keep coming; it doubles while none does
LONGEST_POLL_S = 0.5

Events = AsyncGenerator[Event, None]  # ends with the answer; closing it early stops no work


async def stream(
    mesh: Mesh,
    context: RequestContext,
    start: Callable[[RequestContext], Coroutine[Any, Any, Answer]],
    *,
    deltas: bool = True,
    pass_on: PassOn | None = None,
) -> Events | Answer:
    """Run `start`, which calls `delegate` with the context that it is given, and follow it.

    Returns the answer itself if the request is refused or held before any work. An endpoint that
    cannot pass on output turns `deltas` off, which leaves failover possible, and ignores any
    that come. A delta that comes while the endpoint waits for an event goes to `pass_on` instead,
    if that takes it.
    """
    reader = Reader(mesh.clock)
    run: Run | None = None

    def listen(started: Run) -> None:
        nonlocal run
        run = started
        run.readers.add(reader)
        if deltas:
            run.follow()
        if context.listener:
            context.listener(run)

    answering = mesh.background.spawn(start(replace(context, listener=listen)))
    answering.add_done_callback(reader.ring)
    while not (answering.done() or (run and run.log.last_id)):
        await reader.wait()
    if answering.done() and not (run and run.log.last_id):
        answer = answering.result()
        if (answer.error and not answer.replayed) or answer.awaits_approval:
            return answer
    first = first_id(run.earlier_uses) if run else 0
    reader.pass_on = (lambda text, id: pass_on(text, first + id)) if first and pass_on else pass_on
    return _counted_from(first, _live(mesh, run, reader, answering))


def _counted_from(first: int, events: Events) -> Events:
    async def shifted() -> Events:
        async with aclosing(events):
            async for event in events:
                yield Event(first + event.id, event.data)

    return shifted() if first else events


async def _live(
    mesh: Mesh, run: Run | None, reader: Reader, answering: asyncio.Task[Answer]
) -> Events:
    while True:
        if run and (events := run.log.after(reader.last_id)):
            for event in events:
                yield event
            reader.last_id = events[-1].id
        elif answering.done():
            break
        else:
            await reader.wait()
    try:
        answer = answering.result()
    except Exception as error:  # the response has begun, so its last event must say so
        mesh.telemetry.fault(error)
        answer = Answer.refusal(own_fault())
    yield Event(reader.last_id + 1, answer)


def follow(
    mesh: Mesh, stored: StoredDelegation, after: int = 0, until: float | None = None
) -> Events:
    """The events of a delegation that come after the one with the id `after`.

    If the host is stopping, or its time ends at `until`, the last event is the answer so far.
    Raises `MeshError` if it has too many followers.
    """
    first, place = first_id(stored.record.earlier_uses), after % IDS_PER_USE
    if after - place != first:
        if place >= IDS_PER_BYTE:  # the reader has some of the text of another use of the key
            return _only(Event(after + 1, stored.record.answer_for(superseded())))
        place = 0
    follower = mesh.runs.followers.join(stored.record.id)
    return _read_by(follower, _counted_from(first, _follow(mesh, stored, place, until)))


async def _read_by(follower: Follower, events: Events) -> Events:
    try:
        async for event in events:
            yield event
    finally:
        follower.leave()
        await events.aclose()


async def _only(event: Event) -> Events:
    yield event


async def _follow(mesh: Mesh, stored: StoredDelegation, after: int, until: float | None) -> Events:
    clock, wait_s = mesh.clock, POLL_S
    alarm, last_read_at, told_owner = Alarm(clock), clock.now(), None
    while True:
        if run := mesh.runs.get(stored.record):
            async with aclosing(_local(mesh, run, after, until)) as events:
                async for event in events:
                    after = event.id
                    yield event
        try:
            # Read the record before its events. The owner stores them in the other order, so no
            # event is missed once the record is final.
            stored = await mesh.ledger.reload(stored)
            while batch := await stored_after(mesh.store.table, stored.record, after):
                for event in batch:
                    yield event
                after, wait_s = batch[-1].id, POLL_S
            if stored.record.final or mesh.stopping or (until and clock.now() >= until):
                answer, table = await mesh.ledger.answer(stored), mesh.store.table
                result = top_level(answer.result_to_write)
                for event in await rest_of_result(table, stored.record, result, after):
                    yield event
                    after = event.id
                yield Event(after + 1, answer)
                return
            if stored.record.state == "running" and stored.record.owner != told_owner:
                if mesh.runs.get(stored.record):
                    continue
                await mesh.runs.signal(stored.record, "follow")
                told_owner, wait_s = stored.record.owner, POLL_S
            last_read_at = clock.now()
        except StoreUnavailable:
            if clock.now() - last_read_at > LEASE_S:
                raise
        await alarm.wait(clock.now() + wait_s)
        wait_s = min(2 * wait_s, LONGEST_POLL_S)


async def _local(mesh: Mesh, run: Run, after: int, until: float | None) -> Events:
    """The events of work that runs on this instance, until its outcome is recorded or `until`."""
    reader = Reader(mesh.clock)
    run.readers.add(reader)
    run.follow()
    try:
        while (events := run.log.after(after)) or not run.has_ended:
            for event in events:
                after = event.id
                yield event
            if until and mesh.clock.now() >= until:
                return
            if not events:
                await reader.wait(until)
    finally:
        run.readers.discard(reader)
