"""Delegate an A2A message, as the start of a new task or as a follow-up to one."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from intentmesh.components.ledger.turn_log import LoggedTurn, TurnLog
from intentmesh.delegation.confirmations import NextTurn, read_next_turn
from intentmesh.delegation.conversations.storing import save_turn
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.request import RequestContext, Turn
from intentmesh.delegation.steps.admit import with_canonical_payload
from intentmesh.delegation.steps.forwarded import check_forwarded
from intentmesh.delegation.tasks.contexts import open_context, task_awaiting_pick
from intentmesh.delegation.tasks.store import (
    CONTEXT_PREFIX,
    FOLLOW_UP_SEPARATOR,
    StoredTask,
    TaskStore,
    advances_task,
    task_not_found,
)
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols.a2a.caller import CallerMessage, Task, state_of
from intentmesh.protocols.a2a.wire import INTERRUPTED, RUNNING, Malformed, a2a_error
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.conversation import Question
from intentmesh_core.delivery.record import record_id
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope, rounded
from intentmesh_core.model.errors import MeshError, too_large
from intentmesh_core.policy.effects import effect_of
from intentmesh_core.policy.trust import usable_skills
from intentmesh_core.policy.users import may_continue, other_user, user_of

JOB_METADATA_BYTES = 64 * 1024  # limited, because a job keeps the metadata in its record
_MAX_REOPENINGS = 100
_OTHER_CONTEXT = "message.contextId: is not this task's context. Leave it out."
_REOPENING_SUFFIX = re.compile(r"(?<=^[0-9a-f]{32})-[0-9]+$")


def _digest(*fields: str | None) -> str:
    return short_digest(to_json(fields))


def _as_error(answer: Answer) -> MeshError:
    code, message = (answer.error.code, answer.error.message) if answer.error else ("", "")
    wait_s = answer.retry_after_s
    return MeshError(answer.status, code, message, http=answer.http, retry_after_s=wait_s)


def _is_request_error(answer: Answer) -> bool:
    """Whether an answer is reported as an error. Any other answer becomes a task's state."""
    return (
        answer.status in ("invalid", "conflict")
        or answer.http in (401, 403, 429)
        or (answer.error is not None and answer.error.code == "store_unavailable")
    ) and answer.status != "unknown"


class MessageSender:
    """Sends one message. `send` starts or continues a task, and both end in `_delegate`."""

    def __init__(
        self,
        mesh: Mesh,
        catalogue: Catalogue,
        caller: Caller,
        message: CallerMessage,
        parse_envelope: Callable[[dict[str, Any]], Envelope],
        request: RequestContext,
    ) -> None:
        self._mesh, self._catalogue, self._caller = mesh, catalogue, caller
        self._message, self._request = message, request
        self._tasks = TaskStore(mesh, caller.id)
        self._arrived_at = mesh.clock.now()
        self.ids = "", ""  # of the task and its context, from the moment that work can start
        # Give a message with neither intent nor text a placeholder intent, so that it parses.
        # `_delegate` replaces it with the intent of the conversation, or with the only skill.
        fields = message.fields
        self._routable = bool(fields.get("intent") or fields["text"].strip())
        self._envelope = parse_envelope(fields if self._routable else fields | {"intent": "-"})
        self._user = user_of(self._envelope.auth.token)
        if self._envelope.respond_async and len(to_json(message.details)) > JOB_METADATA_BYTES:
            raise too_large(
                f"A message that does not wait may have {JOB_METADATA_BYTES:,} bytes of metadata. "
                "Move it into a part."
            )

    async def start(self, request: RequestContext) -> Task:
        """Send the message under another context, without waiting for work that runs elsewhere."""
        self._request = request
        self._envelope = await with_canonical_payload(self._mesh, self._caller.id, self._envelope)
        if self._user:  # a message may be answered from a stored task, with no delegation
            await check_forwarded(self._mesh, self._catalogue, self._envelope.auth.token)
        if self._message.task_id:
            return await self._continue_task(self._message.task_id)
        if not self._message.context_id:
            return await self._start_task(None)
        turn = await self._open(self._message.context_id)
        return await self._pick_in_context(turn) or await self._start_task(turn)

    async def send(self) -> Task:
        task = await self.start(self._request)
        if task.state in RUNNING and not (
            self._envelope.respond_async or task.answer.awaits_approval
        ):
            return await self._wait(task)
        return task

    async def _start_task(self, turn: Turn | None) -> Task:
        """Start a task or, if the message is a retry, return the task that it started."""
        key = self._key(self._message.context_id)
        task = await self._start_task_as(key, turn)
        may_be_repeat = task.answer.replayed or task.answer.status == "confirm"
        if not (may_be_repeat and task.state in INTERRUPTED):
            return task
        stored = await self._tasks.find(task.id)
        # If the caller has already closed that task, reopen it under a numbered id, since some
        # clients reuse a messageId. A skill that changes something is never started again.
        for count in range(2, _MAX_REOPENINGS):
            if not (stored and stored.closed_by_caller and self._may_reopen(task.answer)):
                break
            stored = await self._tasks.find(f"{key}-{count}")
            if stored is None or stored.state == "rejected":
                return await self._start_task_as(f"{key}-{count}", turn)
        moved_on = stored and not stored.awaits_confirmation
        return await self._tasks.view(stored) if stored and moved_on else task

    def _may_reopen(self, first: Answer) -> bool:
        only_reads = effect_of(self._catalogue.offers.get(first.intent or "", [])) == "read"
        return not self._envelope.idempotency_key and (only_reads or first.status == "confirm")

    async def _start_task_as(self, task_id: str, turn: Turn | None) -> Task:
        context_id = self._message.context_id
        self.ids = task_id, context_id or CONTEXT_PREFIX + task_id
        answer = await self._delegate(
            task_id, task_id, turn, context_id or CONTEXT_PREFIX + task_id
        )
        if _is_request_error(answer):
            raise _as_error(answer)
        # Use the answer's id, which differs if the key replays a request from another protocol.
        if not (answer.request_id or "").startswith(task_id + FOLLOW_UP_SEPARATOR):
            task_id = answer.request_id or task_id
        return self._as_task(task_id, context_id or CONTEXT_PREFIX + task_id, answer)

    async def _continue_task(self, task_id: str) -> Task:
        """Send the input that a task waits for."""
        request_id, key = self._follow_up_ids(task_id)
        record_id = self._record_id(key)

        task = await self._tasks.find(task_id)
        if task and not may_continue(task.latest.record, self._user):
            raise other_user()
        if task and await self._tasks.has_turn_after_confirm(task, request_id):  # a retry
            return await self._tasks.view(task)
        if task and task.awaits_confirmation:
            return await self._answer_confirm(task, await self._read_next_turn(task))
        logged = task.log.find(record_id) if task else None
        first_try = await self._tasks.load_follow_up(task_id, logged) if logged else None
        if task and first_try and first_try.record.state == "freed":  # the peer's task has ended
            return await self._tasks.view(task)
        if not first_try:
            task = await self._tasks.update(task_id, lambda task: self._add_turn(task, record_id))
        if task is None or (logged := task.log.find(record_id)) is None:
            raise task_not_found()
        turn = await self._open(task.context_id)
        question = Question(ids=logged.peer_ids or PeerIds(), guessed=task.latest.record.guessed)
        asking = turn.conversation.asking(logged.peer or "", logged.intent or "", question)
        turn = replace(turn, conversation=asking, link="delegation")
        self.ids = task_id, task.context_id
        answer = await self._delegate(request_id, key, turn, task.context_id)
        if _is_request_error(answer) or not advances_task(answer, answer.reply_details):
            raise _as_error(answer)  # the task still waits for input
        if first_try and (task.latest.record.id != record_id or task.log.cancelled_at):
            return await self._tasks.view(task)  # a late retry: the task has moved on since
        return self._as_task(task_id, task.context_id, answer)

    def _follow_up_ids(self, task_id: str) -> tuple[str, str]:
        """The request_id and the key of this message, as a follow-up to a task."""
        # Derive the key from the id without its reopening suffix. A caller that repeats a whole
        # conversation then gets its stored answers, and the work is not done twice.
        key = self._key(_REOPENING_SUFFIX.sub("", task_id))
        return f"{task_id[:200]}{FOLLOW_UP_SEPARATOR}{key[:16]}", key

    async def _pick_in_context(self, turn: Turn) -> Task | None:
        """Take a message with no taskId as a pick, if its context's last task awaits one."""
        task = await task_awaiting_pick(self._tasks, turn)
        if task is None or not may_continue(task.latest.record, self._user):
            return None
        if await self._tasks.has_turn_after_confirm(task, self._follow_up_ids(task.id)[0]):
            return await self._tasks.view(task)  # a retry
        if not task.awaits_confirmation:
            return None
        pick = await self._read_next_turn(task)
        return await self._answer_confirm(task, pick) if pick is None or pick.resumes else None

    async def _read_next_turn(self, task: StoredTask) -> NextTurn | None:
        request = self._request.with_details(self._message.details)
        return await read_next_turn(self._mesh, task.latest, self._as_sent, request)

    async def _answer_confirm(self, task: StoredTask, pick: NextTurn | None) -> Task:
        """Run the choice that this message picks, or the new request that it makes instead."""
        request_id, key = self._follow_up_ids(task.id)
        asked = task.latest.record
        record_id = asked.id if pick and pick.resumes else self._record_id(key)

        def add(current: StoredTask) -> TurnLog | None:
            if current.log.cancelled_at or current.latest.record.owner != asked.owner:
                return None  # another message came first
            if pick is None:
                return current.log.model_copy(update={"cancelled_at": self._mesh.clock.now()})
            return current.log.with_turn(LoggedTurn(record_id))

        if self._message.context_id not in (None, task.context_id):
            raise Malformed(_OTHER_CONTEXT)
        task = await self._tasks.update(task.id, add)
        turn = await self._open(task.context_id)
        if pick is None:
            await save_turn(self._mesh, turn, None)
        if pick is None or task.log.cancelled_at or task.latest.record.owner != asked.owner:
            return await self._tasks.view(task)
        self.ids = task.id, task.context_id
        if pick.resumes:
            envelope = pick.envelope.model_copy(update={"request_id": request_id})
            request = replace(pick.context, thread=task.context_id, turn=turn)
            answer = await delegate(self._mesh, self._caller, envelope, request)
        else:
            answer = await self._delegate(request_id, key, turn, task.context_id)
        if _is_request_error(answer):
            raise _as_error(answer)
        return self._as_task(task.id, task.context_id, answer)

    def _add_turn(self, task: StoredTask, record_id: str) -> TurnLog:
        """Return the task's log with this message added, or raise if the task cannot take it."""
        if self._message.context_id not in (None, task.context_id):
            raise Malformed(_OTHER_CONTEXT)
        if task.state not in INTERRUPTED:
            raise a2a_error(
                "UNSUPPORTED_OPERATION",
                f"This task is {task.state}, and only one that waits for input takes a "
                "message. Leave taskId out to start another.",
            )
        asked, details = task.latest.record.answer, task.latest.record.reply_details
        if self._envelope.recipient not in (None, asked.peer):
            raise Malformed("metadata.recipient: a task stays with its peer. Leave it out.")
        ids = details.peer_ids if details else None
        return task.log.with_turn(LoggedTurn(record_id, asked.peer, asked.intent, ids))

    async def _delegate(
        self, request_id: str, key: str, turn: Turn | None, context_id: str
    ) -> Answer:
        envelope = self._as_sent
        fingerprint: str | None = self._fingerprint
        request = self._request.with_details(self._message.details)
        present = turn.conversation.skill if turn else None
        if turn and turn.link == "delegation" and envelope.intent != present:
            envelope = envelope.model_copy(update={"intent": None})  # a task keeps its skill
        elif not (self._routable or present):
            envelope = envelope.model_copy(update={"intent": self._only_intent()})
            request = replace(request, intent_assumed=True)
            fingerprint = fingerprint if turn else None
        ids = {"request_id": request_id}
        if key != request_id and not envelope.idempotency_key:
            ids["idempotency_key"] = key
        request = replace(request, thread=context_id, fingerprint=fingerprint, turn=turn)
        return await delegate(self._mesh, self._caller, envelope.model_copy(update=ids), request)

    async def _wait(self, task: Task) -> Task:
        """Poll a task that another request, or the peer itself, is still working on."""
        timeout_ms = self._envelope.timeout_ms or self._catalogue.router.default_timeout_ms
        until = self._mesh.clock.now() + timeout_ms / 1000
        until = min(until, self._request.until or until)
        if self._envelope.wait_ms is not None:
            until = min(until, self._arrived_at + self._envelope.wait_ms / 1000)
        with suppress(StoreUnavailable):  # return the running task, which the caller can poll
            if stored := await self._tasks.wait_while_running(task.id, until):
                return await self._tasks.view(stored)
        return task

    @cached_property
    def _as_sent(self) -> Envelope:
        """The envelope without its placeholder intent."""
        return (
            self._envelope if self._routable else self._envelope.model_copy(update={"intent": None})
        )

    async def _open(self, context_id: str) -> Turn:
        return await open_context(
            self._mesh, self._catalogue, self._caller.id, self._user, context_id
        )

    @cached_property
    def _fingerprint(self) -> str:
        """The envelope's fingerprint. It is cached, because it is slow for a large payload."""
        return self._envelope.fingerprint()

    def _key(self, scope: str | None) -> str:
        """Derive the message's idempotency key within a task or a context.

        The content is part of the key, because some clients reuse a messageId for other messages.
        """
        if key := self._envelope.idempotency_key:
            return _digest(self._caller.id, key)
        return _digest(self._caller.id, self._message.message_id, scope, rounded(self._fingerprint))

    def _record_id(self, key: str) -> str:
        return record_id(self._caller.id, self._envelope.idempotency_key or key)

    def _only_intent(self) -> str:
        peer = self._catalogue.peer_by_id.get(self._envelope.recipient or "")
        skills = peer.skills if peer else usable_skills(self._catalogue, self._caller)
        if len(skills) != 1:
            raise Malformed("message: has no text to match. Name a skill as `intent` in metadata.")
        return skills[0].id

    def _as_task(self, task_id: str, context_id: str, answer: Answer) -> Task:
        state = state_of(answer, answer.reply_details)
        return Task(task_id, context_id, state, self._mesh.clock.now(), answer)
