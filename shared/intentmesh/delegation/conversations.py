"""Follow-ups: requests that continue an earlier delegation, at the peer that answered it.

A caller names the earlier delegation by `follows`, or by an A2A task or context (see `tasks`). In
each case its record gives a `FollowUp`, which then addresses the request.
"""

from dataclasses import replace
from typing import NamedTuple, Self

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.confirmations import read_next_turn
from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import forbidden, invalid, not_found
from intentmesh_core.model.questions import question_in
from intentmesh_core.policy.users import may_continue, other_user, user_of


class FollowUp(NamedTuple):
    """Where a follow-up goes, and the ids by which that peer knows the conversation."""

    peer: str | None
    intent: str | None
    peer_ids: PeerIds
    answers_question: bool = False  # it continues the peer's task, and so needs no confirmation
    task_guessed: bool = False  # the mesh chose the skill of that task

    @classmethod
    def after(cls, earlier: Record, *, intent: str | None = None, new_task: bool = False) -> Self:
        """Continue a delegation, with its own intent unless another is given.

        If the peer asked for input, the follow-up answers that task, unless `new_task` is set.
        """
        details = earlier.reply_details or ReplyDetails()
        answers = details.needs_input and not new_task
        ids = PeerIds(context_id=details.context_id, task_id=details.task_id if answers else None)
        intent = intent or earlier.answer.intent
        return cls(earlier.answer.peer, intent, ids, answers, earlier.guessed)

    def allows_recipient_of(self, envelope: Envelope) -> bool:
        return envelope.recipient in (None, self.peer)

    def address(
        self, envelope: Envelope, context: RequestContext
    ) -> tuple[Envelope, RequestContext]:
        """Pin a request to the peer and the skill, and add the peer's ids."""
        pinned = envelope.model_copy(update={"recipient": self.peer, "intent": self.intent})
        context = context.with_details(context.origin.details.with_peer_ids(self.peer_ids))
        if envelope.intent and envelope.intent == self.intent:
            return pinned, context
        if self.answers_question:
            return pinned, replace(context, task_guessed=self.task_guessed)
        return pinned, replace(context, intent_assumed=True)


async def continue_from(
    mesh: Mesh, caller_id: str, envelope: Envelope, context: RequestContext
) -> tuple[Envelope, RequestContext]:
    """Address a request that has `follows`, which names one of the caller's delegations."""
    earlier = await _find_followed(mesh, caller_id, envelope)
    if earlier.record.answer.status == "confirm":
        turn = await read_next_turn(mesh, earlier, envelope, context)
        if turn is None:
            raise forbidden("declined", "Nothing ran, as you asked.")
        envelope, context, resumes = turn
        if resumes or not envelope.follows:
            return envelope, context
        earlier = await _find_followed(mesh, caller_id, envelope)
    follow_up = FollowUp.after(earlier.record, intent=envelope.intent)
    if not follow_up.peer:
        raise invalid("nothing_to_follow", "follows: no peer has answered it. Leave `follows` out.")
    if not follow_up.allows_recipient_of(envelope):
        message = f"recipient: a follow-up goes to {follow_up.peer!r}. Leave `recipient` out."
        raise invalid("bad_envelope", message)
    # An `envelope` or `http` peer asks its question in its result, and gives no details.
    if not (envelope.intent or earlier.record.reply_details or earlier.record.body_blob):
        asked = question_in((await mesh.ledger.answer(earlier)).result)
        follow_up = follow_up._replace(answers_question=bool(asked))
    return follow_up.address(envelope, context)


async def _find_followed(mesh: Mesh, caller_id: str, envelope: Envelope) -> StoredDelegation:
    earlier = await mesh.ledger.find(envelope.follows or "", caller_id, any_caller=False)
    if earlier is None:
        message = "follows: you have no delegation with this request_id. It may have expired."
        raise not_found("no_delegation", message)
    if not may_continue(earlier.record, user_of(envelope.auth.token)):
        raise other_user()
    return earlier
