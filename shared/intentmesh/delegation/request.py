"""A request as it moves through the steps: what arrived, what was admitted, and what is to run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from intentmesh.components.budgets.meters import Hold
from intentmesh.components.ledger.runs import Run
from intentmesh.components.registry.registry import Snapshot
from intentmesh.ports.immutable import immutable
from intentmesh.ports.storage import Item
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.conversation import ConfirmTurn, Conversation, PendingTurn
from intentmesh_core.delivery.record import RequestOrigin
from intentmesh_core.delivery.time_limits import TimeLimits
from intentmesh_core.model.answer import Matched, TurnReport
from intentmesh_core.model.conversation import RequestDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError


@immutable
class Turn:
    """A request's place in a conversation."""

    caller_id: str
    user: str | None
    conversation_id: str
    conversation: Conversation  # as it stands before this turn
    item: Item | None  # as it was read
    # What the request says that it continues. If it names a `delegation`, it answers any question
    # that this asked, and at that peer only. A `new_task` never enters the peer's waiting task.
    link: Literal["conversation", "delegation", "new_task"] = "conversation"
    pick: tuple[str, ConfirmTurn] | None = None  # its own record id, and the `confirm` it answers
    report: TurnReport | None = None  # once it has been addressed

    @property
    def shown_id(self) -> str:
        """The conversation's id in answers and in history, which is the same for all turns."""
        return self.conversation.lasting_id or self.conversation_id


@immutable
class HistoryEnd:
    """The last messages of a chat, which find it again after its client has dropped older ones."""

    name: str  # a digest of who is talking, and of the very last few messages
    digests: str  # one for each message, newest first, so a shorter history's are a prefix
    turns: int  # how many the client's history has


@dataclass(slots=True)
class HeldTurn:
    """Takes a turn in place of the store, for an endpoint that names a conversation afterwards."""

    turn: Turn | None = None
    pending: PendingTurn | None = None
    fallback_id: str | None = None  # the conversation to go on with, if the named one is unknown
    history_end: HistoryEnd | None = None  # finds the conversation, if that one is unknown too
    is_part: bool = False  # it was found that way
    shares_key: bool = False  # with any identical request, which may be another person's


@immutable
class RequestContext:
    """What an endpoint knows of a request beside its envelope."""

    credential: str | None = field(default=None, repr=False)  # the caller's token for the mesh
    origin: RequestOrigin = field(default_factory=RequestOrigin)
    until: float | None = None  # when the host must have answered, if it has a time limit
    work_until: float | None = None  # when it will stop the work, which may be later
    thread: str | None = None  # a label to list related delegations by
    fingerprint: str | None = None  # the envelope's, if the endpoint has already computed it
    rate_hold: Hold | None = None  # if the endpoint has already counted it against the rate
    # The mesh filled in `intent`, as for a follow-up, so the skill's effect decides if it runs.
    intent_assumed: bool = False
    task_guessed: bool = False  # it answers a question in a task whose skill the mesh chose
    picked: bool = False  # its `intent` is the caller's pick after a `confirm`
    turn: Turn | None = None
    held_turn: HeldTurn | None = None
    matched: Matched | None = None  # the skill, if its conversation has already chosen one
    # If set, the same request in the same scope may be a retry, even if it has no key.
    retry_scope: str | None = None
    listener: Callable[[Run], None] | None = None  # is given the work as it starts, to follow it

    def with_details(self, details: RequestDetails) -> Self:
        return replace(self, origin=self.origin.model_copy(update={"details": details}))


@immutable
class Arrival:
    """What is fixed when a request arrives, and holds for all of its steps."""

    request_id: str
    trace_id: str
    snapshot: Snapshot  # the catalogue and its matching index
    limits: TimeLimits


@immutable
class AdmittedRequest:
    """The result of `admit`."""

    caller: Caller  # the caller that it acts as
    envelope: Envelope  # with no credential for the mesh left in it
    context: RequestContext
    arrival: Arrival
    rate_hold: Hold | None  # its count against the caller's rate, which a repeat gets back
    # Set if the caller is over its rate. The request goes on, as its key may have an answer.
    refusal: MeshError | None
    sent_by: str  # the id of the caller that signed in
    user: str | None  # names the forwarded user
