"""Read a caller's tasks from the ledger and their turn logs."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.timeline import Row, page_past
from intentmesh.components.ledger.turn_log import LoggedTurn, TurnLog, TurnLogs
from intentmesh.mesh import Mesh
from intentmesh.protocols.a2a.caller import Task, state_of
from intentmesh.protocols.a2a.wire import INTERRUPTED, RUNNING, State, a2a_error
from intentmesh_core.delivery.record import LATE_S
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.policy.users import may_see

MAX_LISTED = 1_000  # a list covers this many of the caller's newest delegations
FOLLOW_UP_SEPARATOR = "~"  # a follow-up's request_id is its task's id, this, and a digest
CONTEXT_PREFIX = "context-"  # a context that the mesh names is this, and its first task's id
_READS_AT_ONCE = 25


class StoredTask(NamedTuple):
    id: str
    latest: StoredDelegation  # the turn that gives the task its state
    log: TurnLog

    @property
    def context_id(self) -> str:
        return self.latest.record.thread or CONTEXT_PREFIX + self.id

    @property
    def state(self) -> State:
        record = self.latest.record
        if self.log.cancelled_at:
            return "canceled"
        if record.state == "running":
            return "working"
        return state_of(record.answer, record.reply_details)

    @property
    def changed_at(self) -> float:
        record = self.latest.record
        return self.log.cancelled_at or record.finished_at or record.created_at

    @property
    def awaits_confirmation(self) -> bool:
        return self.latest.record.answer.status == "confirm" and not self.log.cancelled_at

    @property
    def closed_by_caller(self) -> bool:
        """Whether the task has ended after its caller answered or cancelled it."""
        followed_up = self.latest.record.answer.request_id != self.id
        ended = self.state in ("completed", "failed", "canceled")
        return ended and (followed_up or self.log.cancelled_at is not None)


def task_not_found() -> Exception:
    message = "You have no task with this id. Check the id; the task may have expired."
    return a2a_error("TASK_NOT_FOUND", message)


def advances_task(answer: Answer, details: ReplyDetails | None) -> bool:
    """Whether a follow-up changes its task. If no peer took it, the task still waits for input."""
    if answer.status in ("ok", "accepted", "in_progress", "unknown") or details:
        return True
    code = answer.error and answer.error.code
    return code == "cancelled" or not (code == "peer_declined" or answer.peer is None)


def _ended_at_ms(row: Row) -> int:
    """Return when a call ended. History files a short call by its start, a long one by its end."""
    took_ms = int(row.labels.get("ms", 0))
    return round(row.at * 1000) + (took_ms if took_ms <= LATE_S * 1000 else 0)


class TaskStore:
    """One caller's tasks. With a forwarded `user`, those of other users are absent."""

    def __init__(self, mesh: Mesh, caller_id: str, user: str | None = None) -> None:
        self._mesh, self._caller_id, self._user = mesh, caller_id, user
        self.logs = TurnLogs(mesh.store.table, mesh.clock, caller_id)

    async def load_first_turn(self, task_id: str) -> StoredDelegation | None:
        return await self._mesh.ledger.find(task_id, self._caller_id, any_caller=False)

    async def load_turn(self, turn: LoggedTurn) -> StoredDelegation | None:
        stored = await self._mesh.ledger.load(turn.record_id)
        return stored and await self._mesh.ledger.expire_if_overdue(stored)

    async def load_follow_up(self, task_id: str, turn: LoggedTurn) -> StoredDelegation | None:
        """Load a follow-up's delegation, if it advanced this task."""
        stored = await self.load_turn(turn)
        if stored is None:
            return None
        # The turn after a `confirm` has no peer yet. It advances the task as a first one would.
        if turn.peer and not advances_task(stored.record.answer, stored.record.reply_details):
            return None
        # Check whose it is, because a reused idempotency key names another request's record.
        request_id = stored.record.answer.request_id or ""
        its_task_id, separator, _ = request_id.rpartition(FOLLOW_UP_SEPARATOR)
        return stored if separator and its_task_id[:32] == task_id[:32] else None

    async def has_turn_after_confirm(self, task: StoredTask, request_id: str) -> bool:
        """Whether the task has taken this message as the turn after a `confirm`.

        A pick shares the record of the request that it confirms, so only its id identifies it.
        """
        for turn in task.log.turns:
            stored = None if turn.peer else await self.load_turn(turn)
            if stored and stored.record.answer.request_id == request_id:
                return True
        return False

    async def find(self, task_id: str) -> StoredTask | None:
        return await self._from_log(task_id, await self.logs.load(self.logs.task_key(task_id)))

    async def _from_log(self, task_id: str, log: TurnLog) -> StoredTask | None:
        latest = None
        for turn in reversed(log.turns):
            if latest := await self.load_follow_up(task_id, turn):
                break
        latest = latest or await self.load_first_turn(task_id)
        visible = latest and may_see(latest.record, self._user)
        return StoredTask(task_id, latest, log) if latest and visible else None

    async def find_many(self, task_ids: list[str]) -> dict[str, StoredTask]:
        found: list[StoredTask | None] = []
        for start in range(0, len(task_ids), _READS_AT_ONCE):
            found += await asyncio.gather(*map(self.find, task_ids[start : start + _READS_AT_ONCE]))
        return {task.id: task for task in found if task}

    async def update(
        self, task_id: str, edit: Callable[[StoredTask], TurnLog | None]
    ) -> StoredTask:
        """Change a task's turn log. `edit` returns None to change nothing, or raises to refuse."""
        task: StoredTask | None = None

        async def edit_log(log: TurnLog) -> TurnLog | None:
            nonlocal task
            task = await self._from_log(task_id, log)
            return edit(task) if task else None

        log = await self.logs.update(self.logs.task_key(task_id), edit_log)
        if task is None:
            raise task_not_found()
        return task._replace(log=log)

    async def wait_while_running(self, task_id: str, until: float) -> StoredTask | None:
        clock, wait_s = self._mesh.clock, 0.02
        while (task := await self.find(task_id)) and task.state in RUNNING and clock.now() < until:
            with self._mesh.ledger.watching(task.latest.record.id) as alarm:
                await alarm.wait(min(until, clock.now() + wait_s))
            wait_s = min(2 * wait_s, 0.5)
        return task

    async def view(self, task: StoredTask, *, with_result: bool = True) -> Task:
        """Return a task as its caller sees it. A peer's question is always included."""
        answer = task.latest.record.answer
        if not task.log.cancelled_at and (with_result or task.state in INTERRUPTED):
            answer = await self._mesh.ledger.answer(task.latest)
        return Task(task.id, task.context_id, task.state, task.changed_at, answer)

    async def recent(self, context_id: str | None) -> list[tuple[int, str]]:
        """List each task's last change of status, in milliseconds, and its id, newest first."""
        where = {"caller": [self._caller_id]} | ({"thread": [context_id]} if context_id else {})
        page, cancelled = await asyncio.gather(
            page_past(self._mesh.store.table, None, limit=MAX_LISTED, reverse=True, where=where),
            self.logs.cancellations(MAX_LISTED),
        )
        changed: dict[str, int] = {}
        for row in page.rows[:MAX_LISTED]:
            if "thread" in row.labels:
                task_id = row.labels["request_id"].rsplit(FOLLOW_UP_SEPARATOR, 1)[0]
                changed[task_id] = max(changed.get(task_id, 0), _ended_at_ms(row))
        return sorted(((cancelled.get(id, at), id) for id, at in changed.items()), reverse=True)
