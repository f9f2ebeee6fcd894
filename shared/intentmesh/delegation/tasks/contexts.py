"""Keep a new task in a context with the peer that answered the context's last task."""

from dataclasses import dataclass

from intentmesh.components.ledger.turn_log import Turn, TurnLog
from intentmesh.delegation.conversations import FollowUp
from intentmesh.delegation.route import route
from intentmesh.delegation.tasks.store import (
    CONTEXT_PREFIX,
    FOLLOW_UP_SEPARATOR,
    StoredTask,
    TaskStore,
)
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.record import Record
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.policy.users import may_continue, user_of


@dataclass(frozen=True, slots=True)
class ContextRouter:
    """Chooses where one message goes within its context."""

    mesh: Mesh
    catalogue: Catalogue
    caller: Caller
    tasks: TaskStore
    envelope: Envelope
    routable: bool  # whether the message has an intent or text of its own

    async def add_turn(self, context_id: str, record_id: str) -> Turn:
        """Add the message to a context's log, and return its turn. A retry gets the same turn."""

        async def add(log: TurnLog) -> TurnLog | None:
            if log.find(record_id):
                return None
            earlier = await self._last_to_follow(context_id, log)
            if earlier is None:
                return log.with_turn(Turn(record_id))
            follow_up = FollowUp.after(
                earlier, intent=await self._intent_at(earlier), new_task=True
            )
            return log.with_turn(
                Turn(record_id, follow_up.peer, follow_up.intent, follow_up.peer_ids)
            )

        logs = self.tasks.logs
        log = await logs.update(logs.context_key(context_id), add, sync=False)
        return log.find(record_id) or Turn(record_id)

    async def last_task(self, context_id: str) -> StoredTask | None:
        """The task that was started last in a context."""
        log = await self.tasks.logs.load(self.tasks.logs.context_key(context_id))
        if not log.turns:
            opened_here = context_id.startswith(CONTEXT_PREFIX)
            task_id = context_id.removeprefix(CONTEXT_PREFIX)
            return await self.tasks.find(task_id) if opened_here else None
        stored = await self.tasks.load_turn(log.turns[-1])
        # Only a turn that was asked to confirm, or that then picked, is of interest here.
        request_id = (stored and stored.record.answer.request_id) or ""
        task_id, separator, _ = request_id.partition(FOLLOW_UP_SEPARATOR)
        asked = stored and stored.record.answer.status == "confirm"
        return await self.tasks.find(task_id) if asked or separator else None

    async def _last_to_follow(self, context_id: str, log: TurnLog) -> Record | None:
        """Find the context's latest delegation whose peer may take this message."""
        for turn in reversed(log.turns):
            stored = await self.tasks.load_turn(turn)
            if stored and stored.record.thread == context_id and self._may_follow(stored.record):
                return stored.record
        if context_id.startswith(CONTEXT_PREFIX):  # the task that opened it is not in its log
            task = await self.tasks.find(context_id.removeprefix(CONTEXT_PREFIX))
            if task and self._may_follow(task.latest.record):
                return task.latest.record
        return None

    def _may_follow(self, earlier: Record) -> bool:
        """Whether the earlier peer fits the recipient, candidates and intent that were named."""
        envelope, peer = self.envelope, self.catalogue.peer_by_id.get(earlier.answer.peer or "")
        if peer is None or envelope.recipient not in (None, peer.id):
            return False
        if not may_continue(earlier, user_of(envelope.auth.token)):
            return False  # the peer's context holds another user's conversation
        if envelope.candidates is not None and peer.id not in envelope.candidates:
            return False
        if not (self.routable and envelope.intent):
            return True
        intent = resolve_intent(self.catalogue, envelope.intent)
        return any(skill.id == intent for skill in peer.skills)

    async def _intent_at(self, earlier: Record) -> str | None:
        """Choose among the earlier peer's skills. None keeps the last one, as "yes" should."""
        envelope, peer_id = self.envelope, earlier.answer.peer or ""
        if not self.routable:
            return None
        if envelope.intent or len(self.catalogue.peer_by_id[peer_id].skills) == 1:
            return envelope.intent
        at_peer = envelope.model_copy(update={"recipient": peer_id})
        return (await route(self.mesh, self.caller, at_peer)).intent
