"""A caller's tasks, read from the ledger.

A task's id is the request_id of its first delegation, so a task of one message needs nothing but
that record. Each follow-up is a delegation too. A `Trail` lists them, for a task or for a context,
and is written before the delegation that it names.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from intentmesh.components.ledger.ledger import StoredDelegation, time_position
from intentmesh.components.ledger.timeline import Row, page_past
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, new_token
from intentmesh.protocols.a2a.caller import Task, state_of
from intentmesh.protocols.a2a.parts import Json
from intentmesh.protocols.a2a.wire import INTERRUPTED, RUNNING, State, a2a_error
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import LATE_S, UNKNOWN_KEPT_S
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Answer

TURNS_KEPT = 50
LISTED = 1_000  # of a caller's newest delegations
FOLLOW_UP_MARK = "~"  # in a follow-up's request_id, after its task's id
CONTEXT_PREFIX = "context-"  # and then the id of the task that opened it
RACES = 8
_READS_AT_ONCE = 25
_TRAIL_KEPT_S = limits.TIMEOUT_S + UNKNOWN_KEPT_S  # as long as any record that it names


class Turn(NamedTuple):
    record: str  # its id in the ledger
    # Where it was sent. A retry gets the same, or the ledger would take it for another request.
    peer: str | None = None
    intent: str | None = None
    handles: Json | None = None


class Trail(BaseModel):
    model_config = ConfigDict(defer_build=True)

    turns: list[Turn] = []
    cancelled_at: float | None = None
    version: str | None = None

    def turn(self, record: str) -> Turn | None:
        return next((turn for turn in self.turns if turn.record == record), None)

    def then(self, turn: Turn) -> "Trail":
        turns = [*(held for held in self.turns if held.record != turn.record), turn]
        return self.model_copy(update={"turns": turns[-TURNS_KEPT:]})


class Held(NamedTuple):
    """A stored task."""

    id: str
    entry: StoredDelegation  # of the turn that gives it its state
    trail: Trail

    @property
    def context(self) -> str:
        return self.entry.record.thread or CONTEXT_PREFIX + self.id

    @property
    def state(self) -> State:
        record = self.entry.record
        if self.trail.cancelled_at:
            return "canceled"
        if record.state == "running":
            return "working"
        return state_of(record.answer, record.conversation)

    @property
    def at(self) -> float:
        record = self.entry.record
        return self.trail.cancelled_at or record.finished_at or record.created_at

    @property
    def closed_by_caller(self) -> bool:
        followed = self.entry.record.answer.request_id != self.id
        ended = self.state in ("completed", "failed", "canceled")
        return ended and (followed or self.trail.cancelled_at is not None)


def no_task() -> Exception:
    message = "You have no task with this id. Check the id; the task may have expired."
    return a2a_error("TASK_NOT_FOUND", message)


def moves_its_task(answer: Answer, said: Json | None) -> bool:
    """False for a follow-up that no peer took. Its task still waits for input."""
    if answer.status in ("ok", "accepted", "in_progress", "unknown") or said:
        return True
    code = answer.error and answer.error.code
    return code == "cancelled" or not (code == "peer_declined" or answer.peer is None)


def _changed_at(row: Row) -> int:
    """A short call is filed under its start, and a long one under its end."""
    took_ms = int(row.labels.get("ms", 0))
    return round(row.at * 1000) + (took_ms if took_ms <= LATE_S * 1000 else 0)


class Tasks:
    def __init__(self, mesh: Mesh, caller: str) -> None:
        self._mesh, self._caller = mesh, caller
        self._cancellations = f"cancelled#{caller}"

    def task_key(self, id: str) -> Key:
        return Key(f"tasks#{self._caller}", id)

    def context_key(self, id: str) -> Key:
        return Key(f"context#{self._caller}#{id}")

    async def trail(self, key: Key) -> Trail:
        item = await self._mesh.store.table.get(key)
        return Trail.model_validate_json(item.data) if item else Trail()

    async def save(self, key: Key, trail: Trail, *, sync: bool = True) -> bool:
        """False if the trail has changed since it was read."""
        version, mesh = new_token(), self._mesh
        data = trail.model_copy(update={"version": version}).model_dump_json().encode()
        item = Item(key, data, version, mesh.clock.now() + _TRAIL_KEPT_S)
        if trail.cancelled_at:  # a change of status that the ledger does not see
            place = Key(self._cancellations, f"{time_position(trail.cancelled_at)}#{key.sk}")
            item = replace(item, indexes={"by_id": place})
        return (await mesh.store.table.put(item, if_version=trail.version, sync=sync)).applied

    async def entry(self, turn: Turn) -> StoredDelegation | None:
        entry = await self._mesh.ledger.load(turn.record)
        return entry and await self._mesh.ledger.expire_if_overdue(entry)

    async def follow_up(self, id: str, turn: Turn) -> StoredDelegation | None:
        """The turn's record, if a peer took it. A key that was in use names another's record."""
        entry = await self.entry(turn)
        if entry is None or not moves_its_task(entry.record.answer, entry.record.conversation):
            return None
        task, mark, _ = (entry.record.answer.request_id or "").rpartition(FOLLOW_UP_MARK)
        return entry if mark and task[:32] == id[:32] else None

    async def first_turn(self, id: str) -> StoredDelegation | None:
        return await self._mesh.ledger.find(id, self._caller, any_caller=False)

    async def find(self, id: str) -> Held | None:
        trail = await self.trail(self.task_key(id))
        for turn in reversed(trail.turns):
            if entry := await self.follow_up(id, turn):
                return Held(id, entry, trail)
        entry = await self.first_turn(id)
        return Held(id, entry, trail) if entry else None

    async def change(self, id: str, edit: Callable[[Held], Trail | None]) -> Held | None:
        """Compare and swap a task's trail. `edit` raises to refuse, or gives None to leave it."""
        for _ in range(RACES):
            held = await self.find(id)
            if held is None or (trail := edit(held)) is None:
                return held
            if await self.save(self.task_key(id), trail):
                return held._replace(trail=trail)
        raise still_running()

    async def until_stopped(self, id: str, until: float) -> Held | None:
        clock, wait_s = self._mesh.clock, 0.02
        while (held := await self.find(id)) and held.state in RUNNING and clock.now() < until:
            await clock.sleep(min(wait_s, until - clock.now()))
            wait_s = min(2 * wait_s, 0.5)
        return held

    async def show(self, held: Held, *, with_result: bool = True) -> Task:
        answer = held.entry.record.answer
        if not held.trail.cancelled_at and (with_result or held.state in INTERRUPTED):
            answer = await self._mesh.ledger.answer(held.entry)
        return Task(held.id, held.context, held.state, held.at, answer)

    async def recent(self, context: str | None) -> list[tuple[int, str]]:
        """When each task's status last changed, in milliseconds, and its id. The newest first."""
        table = self._mesh.store.table
        where = {"caller": [self._caller]} | ({"thread": [context]} if context else {})
        page, cancelled = await asyncio.gather(
            page_past(table, None, limit=LISTED, reverse=True, where=where),
            table.query(self._cancellations, index="by_id", limit=LISTED, reverse=True),
        )
        changed: dict[str, int] = {}
        for row in page.rows[:LISTED]:
            if "thread" in row.labels:
                id = row.labels["request_id"].rsplit(FOLLOW_UP_MARK, 1)[0]
                changed[id] = max(changed.get(id, 0), _changed_at(row))
        for item in cancelled:
            if item.key.sk in changed:
                changed[item.key.sk] = int(item.indexes["by_id"].sk[:13])
        return sorted(((at, id) for id, at in changed.items()), reverse=True)

    async def find_each(self, ids: list[str]) -> dict[str, Held]:
        found: list[Held | None] = []
        for start in range(0, len(ids), _READS_AT_ONCE):
            found += await asyncio.gather(*map(self.find, ids[start : start + _READS_AT_ONCE]))
        return {held.id: held for held in found if held}
