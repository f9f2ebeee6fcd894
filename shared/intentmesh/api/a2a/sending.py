"""A caller's message through the one delegation flow: its key, its peer, and the wait."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from intentmesh.api.a2a.tasks import (
    CONTEXT_PREFIX,
    FOLLOW_UP_MARK,
    RACES,
    Held,
    Tasks,
    Trail,
    Turn,
    moves_its_task,
    no_task,
)
from intentmesh.delegation.conversations import handles
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.request import RequestContext
from intentmesh.delegation.route import route
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols.a2a.caller import Sent, Task, state_of
from intentmesh.protocols.a2a.wire import INTERRUPTED, RUNNING, Malformed, a2a_error
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import Record, record_id
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope, rounded
from intentmesh_core.model.errors import MeshError, too_large
from intentmesh_core.policy.trust import usable_skills

JOB_METADATA_BYTES = 64 * 1024  # a job keeps it in its record
_REOPENINGS = 100
_REOPENED = re.compile(r"(?<=^[0-9a-f]{32})-[0-9]+$")


def _digest(*fields: str | None) -> str:
    return short_digest(to_json(fields))


def _refusal(answer: Answer) -> MeshError:
    code, message = (answer.error.code, answer.error.message) if answer.error else ("", "")
    wait_s = answer.retry_after_s
    return MeshError(answer.status, code, message, http=answer.http, retry_after_s=wait_s)


def _is_no_task(answer: Answer) -> bool:
    """A request that was wrong, or not allowed, is an error. Other endings are a task's state."""
    return (
        answer.status in ("invalid", "conflict")
        or answer.http in (401, 403, 429)
        or (answer.error is not None and answer.error.code == "store_unavailable")
    ) and answer.status != "unknown"


class Sending:
    def __init__(
        self,
        mesh: Mesh,
        catalogue: Catalogue,
        caller: Caller,
        sent: Sent,
        parse: Callable[[dict[str, Any]], Envelope],
        request: RequestContext,
    ) -> None:
        self._mesh, self._catalogue, self._caller = mesh, catalogue, caller
        self._sent, self._request = sent, request
        self._tasks = Tasks(mesh, caller.id)
        # Parts with no text say nothing to match. Then the conversation gives the intent.
        self._wordless = not (sent.fields.get("intent") or sent.fields["text"].strip())
        self._envelope = parse(sent.fields | {"intent": "-"} if self._wordless else sent.fields)
        if self._envelope.respond_async and len(to_json(sent.conversation)) > JOB_METADATA_BYTES:
            raise too_large(
                f"A message that does not wait may have {JOB_METADATA_BYTES:,} bytes of metadata. "
                "Move it into a part."
            )

    @cached_property
    def _asked(self) -> str:
        """The envelope's fingerprint, which is slow for a large one."""
        return self._envelope.fingerprint()

    def _key(self, within: str | None) -> str:
        """The same for a retry of this message. A messageId alone is not: some are used again."""
        if key := self._envelope.idempotency_key:
            return _digest(self._caller.id, key)
        return _digest(self._caller.id, self._sent.message_id, within, rounded(self._asked))

    def _record_id(self, key: str) -> str:
        return record_id(self._caller.id, self._envelope.idempotency_key or key)

    async def run(self) -> Task:
        if self._sent.task_id:
            task = await self._continue(self._sent.task_id)
        else:
            task = await self._open()
        if task.state in RUNNING and not self._envelope.respond_async:
            return await self._wait(task)
        return task

    async def _open(self) -> Task:
        key = self._key(self._sent.context_id)
        task = await self._open_as(key)
        if not (task.answer.replayed and task.state in INTERRUPTED):
            return task
        held = await self._tasks.find(task.id)
        # A caller that has taken a task to its end has seen it, so this is no retry.
        for count in range(2, _REOPENINGS):
            if not (held and held.closed_by_caller) or self._envelope.idempotency_key:
                break
            held = await self._tasks.find(f"{key}-{count}")
            if held is None or held.state == "rejected":
                return await self._open_as(f"{key}-{count}")
        return await self._tasks.show(held) if held else task

    async def _open_as(self, id: str) -> Task:
        context, turn = self._sent.context_id, Turn(self._record_id(id))
        if context:
            turn = await self._join(context, turn)
        answer = await self._delegate(id, id, turn, context or CONTEXT_PREFIX + id)
        if _is_no_task(answer):
            raise _refusal(answer)
        id = answer.request_id or id  # a key may replay what another protocol asked for
        return self._task(id, context or CONTEXT_PREFIX + id, answer)

    def _task(self, id: str, context: str, answer: Answer) -> Task:
        state = state_of(answer, answer.conversation)
        return Task(id, context, state, self._mesh.clock.now(), answer)

    async def _join(self, context: str, new: Turn) -> Turn:
        """Add a new task to a context, and send it where the context's last one went."""
        key = self._tasks.context_key(context)
        for _ in range(RACES):
            trail, turn = await self._tasks.trail(key), new
            if known := trail.turn(new.record):
                return known
            if earlier := await self._last_in(context, trail):
                intent, ids = await self._intent_after(earlier), handles(earlier, same_task=False)
                turn = Turn(new.record, earlier.answer.peer, intent, ids)
            if await self._tasks.save(key, trail.then(turn), sync=False):
                return turn
        raise still_running()

    async def _last_in(self, context: str, trail: Trail) -> Record | None:
        for turn in reversed(trail.turns):
            entry = await self._tasks.entry(turn)
            if entry and entry.record.thread == context and self._may_follow(entry.record):
                return entry.record
        if context.startswith(CONTEXT_PREFIX):
            entry = await self._tasks.first_turn(context.removeprefix(CONTEXT_PREFIX))
            if entry and self._may_follow(entry.record):
                return entry.record
        return None

    def _may_follow(self, record: Record) -> bool:
        """The caller's own choice of peer or intent can take a context elsewhere."""
        envelope, peer = self._envelope, self._catalogue.peer_by_id.get(record.answer.peer or "")
        if peer is None or envelope.recipient not in (None, peer.id):
            return False
        if envelope.candidates is not None and peer.id not in envelope.candidates:
            return False
        if self._wordless or not envelope.intent:
            return True
        intent = resolve_intent(self._catalogue, envelope.intent)
        return any(skill.id == intent for skill in peer.skills)

    async def _intent_after(self, earlier: Record) -> str | None:
        """The peer's skill that the text fits, or else the one in use: "yes" fits none."""
        envelope, peer = self._envelope, earlier.answer.peer or ""
        if self._wordless:
            return earlier.answer.intent
        if envelope.intent or len(self._catalogue.peer_by_id[peer].skills) == 1:
            return envelope.intent or earlier.answer.intent
        at_peer = envelope.model_copy(update={"recipient": peer})
        return (await route(self._mesh, self._caller, at_peer)).intent or earlier.answer.intent

    async def _continue(self, id: str) -> Task:
        # Tasks that one message opened share their follow-ups' keys, so that a caller which runs
        # a whole conversation again gets its answers back, and the work is not done twice.
        key = self._key(_REOPENED.sub("", id))
        record = self._record_id(key)

        def add_turn(held: Held) -> Trail:
            earlier = held.entry.record
            if self._sent.context_id not in (None, held.context):
                raise Malformed("message.contextId: is not this task's context. Leave it out.")
            if held.state not in INTERRUPTED:
                raise a2a_error(
                    "UNSUPPORTED_OPERATION",
                    f"This task is {held.state}, and only one that waits for input takes a "
                    "message. Leave taskId out to start another.",
                )
            if self._envelope.recipient not in (None, earlier.answer.peer):
                raise Malformed("metadata.recipient: a task stays with its peer. Leave it out.")
            ids = handles(earlier, same_task=True)
            return held.trail.then(Turn(record, earlier.answer.peer, earlier.answer.intent, ids))

        held = await self._tasks.find(id)
        turn = held.trail.turn(record) if held else None
        taken = await self._tasks.follow_up(id, turn) if turn else None
        if held and taken and taken.record.state == "freed":  # the peer's task has ended
            return await self._tasks.show(held)
        if not taken:
            held = await self._tasks.change(id, add_turn)
        if held is None or (turn := held.trail.turn(record)) is None:
            raise no_task()
        request_id = f"{id[:200]}{FOLLOW_UP_MARK}{key[:16]}"
        answer = await self._delegate(request_id, key, turn, held.context)
        if _is_no_task(answer) or not moves_its_task(answer, answer.conversation):
            raise _refusal(answer)  # the task still waits for input
        if taken and (held.entry.record.id != record or held.trail.cancelled_at):
            return await self._tasks.show(held)  # a late retry: the task has moved on since
        return self._task(id, held.context, answer)

    async def _delegate(self, request_id: str, key: str, turn: Turn, context: str) -> Answer:
        envelope = self._envelope
        changes = {}
        if turn.peer and turn.intent:
            changes = {"recipient": turn.peer, "intent": turn.intent}
        elif self._wordless:
            changes = {"intent": self._only_intent()}
        asked = None if changes else self._asked
        changes["request_id"] = request_id
        if key != request_id and not envelope.idempotency_key:
            changes["idempotency_key"] = key
        conversation = self._sent.conversation | (turn.handles or {})
        origin = self._request.origin.model_copy(update={"conversation": conversation})
        request = replace(self._request, origin=origin, thread=context, fingerprint=asked)
        return await delegate(
            self._mesh, self._caller, envelope.model_copy(update=changes), request
        )

    def _only_intent(self) -> str:
        peer = self._catalogue.peer_by_id.get(self._envelope.recipient or "")
        skills = peer.skills if peer else usable_skills(self._catalogue, self._caller)
        if len(skills) != 1:
            raise Malformed("message: has no text to match. Name a skill as `intent` in metadata.")
        return skills[0].id

    async def _wait(self, task: Task) -> Task:
        """The caller asked to wait, and another request or the peer itself has the work."""
        clock, envelope = self._mesh.clock, self._envelope
        wanted_ms = envelope.timeout_ms or self._catalogue.router.default_timeout_ms
        until = clock.now() + wanted_ms / 1000
        with suppress(StoreUnavailable):  # the caller has the task's id, and can poll
            held = await self._tasks.until_stopped(
                task.id, min(until, self._request.until or until)
            )
            if held:
                return await self._tasks.show(held)
        return task
