"""Follow-ups: requests that continue an earlier delegation, at the peer that answered it.

A caller names the earlier delegation by `follows`, or by an A2A task or context (see `tasks`). In
each case its record gives a `FollowUp`, which then addresses the request.
"""

from typing import NamedTuple, Self

from intentmesh.delegation.request import RequestContext
from intentmesh.mesh import Mesh
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid, not_found


class FollowUp(NamedTuple):
    """Where a follow-up goes, and the ids by which that peer knows the conversation."""

    peer: str | None
    intent: str | None
    peer_ids: PeerIds

    @classmethod
    def after(cls, earlier: Record, *, intent: str | None = None, new_task: bool = False) -> Self:
        """Continue a delegation, with its own intent unless another is given.

        If the peer asked for input, the follow-up answers that task, unless `new_task` is set.
        """
        details = earlier.reply_details or ReplyDetails()
        task_id = details.task_id if details.needs_input and not new_task else None
        peer_ids = PeerIds(context_id=details.context_id, task_id=task_id)
        return cls(earlier.answer.peer, intent or earlier.answer.intent, peer_ids)

    def allows_recipient_of(self, envelope: Envelope) -> bool:
        return envelope.recipient in (None, self.peer)

    def address(
        self, envelope: Envelope, context: RequestContext
    ) -> tuple[Envelope, RequestContext]:
        """Pin a request to the peer and the skill, and add the peer's ids."""
        pinned = envelope.model_copy(update={"recipient": self.peer, "intent": self.intent})
        return pinned, context.with_details(context.origin.details.with_peer_ids(self.peer_ids))


async def find_follow_up(
    mesh: Mesh, caller_id: str, envelope: Envelope, request_id: str
) -> FollowUp:
    """Return the follow-up to one of the caller's delegations, which `follows` names."""
    earlier = await mesh.ledger.find(request_id, caller_id, any_caller=False)
    if earlier is None:
        message = "follows: you have no delegation with this request_id. It may have expired."
        raise not_found("no_delegation", message)
    follow_up = FollowUp.after(earlier.record, intent=envelope.intent)
    if not follow_up.peer:
        raise invalid("nothing_to_follow", "follows: no peer has answered it. Leave `follows` out.")
    if not follow_up.allows_recipient_of(envelope):
        message = f"recipient: a follow-up goes to {follow_up.peer!r}. Leave `recipient` out."
        raise invalid("bad_envelope", message)
    return follow_up
