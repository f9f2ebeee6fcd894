"""Find the conversation that a request belongs to, and read it as a pick if one is awaited."""

from dataclasses import replace

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.timeline import FOLLOWS_PREFIX, row_ids
from intentmesh.delegation.confirmations import NextTurn, read_next_turn
from intentmesh.delegation.conversations.storing import after_delegation, open_held_turn, open_turn
from intentmesh.delegation.request import RequestContext, Turn
from intentmesh.delegation.steps.forwarded import check_forwarded
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Key, new_token
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.conversation import ConfirmTurn
from intentmesh_core.delivery.record import Record, record_id
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, invalid, not_found
from intentmesh_core.policy.users import may_continue, other_user, user_of


class Declined(MeshError):
    """The turn said no to a `confirm`. `turn` must be saved, so that a later yes runs nothing."""

    def __init__(self, turn: Turn | None) -> None:
        super().__init__("rejected", "declined", "Nothing ran, as you asked.")
        self.turn = turn


async def join(
    mesh: Mesh, catalogue: Catalogue, caller_id: str, envelope: Envelope, context: RequestContext
) -> tuple[Envelope, RequestContext]:
    """The request to go on with, and its `turn` in the context if it has a conversation."""
    if envelope.auth.token:
        await check_forwarded(mesh, catalogue, envelope.auth.token)
    turn = context.turn  # an A2A endpoint has opened it already
    if turn is None and envelope.follows:
        envelope, context, turn = await _follow(mesh, catalogue, caller_id, envelope, context)
    elif turn is None and envelope.conversation_id:
        user = user_of(envelope.auth.token)
        turn = await open_turn(mesh, caller_id, user, envelope.conversation_id)
        if context.held_turn:
            own_id = envelope.idempotency_key or new_token()
            turn = await open_held_turn(mesh, turn, context.held_turn, own_id)
        envelope, context, turn = await _pick_if_awaited(mesh, turn, envelope, context)
    if turn is None:
        return envelope, context
    # The key stands for what the caller sent, since a retry may find the conversation elsewhere.
    fingerprint = context.fingerprint or envelope.fingerprint()
    envelope = envelope.model_copy(update={"conversation_id": turn.shown_id})
    return envelope, replace(context, turn=turn, fingerprint=fingerprint)


async def _pick_if_awaited(
    mesh: Mesh, turn: Turn, envelope: Envelope, context: RequestContext
) -> tuple[Envelope, RequestContext, Turn]:
    key = envelope.key
    own_id = record_id(turn.caller_id, key) if key else ""
    confirm = turn.conversation.picks.get(own_id) or turn.conversation.open_confirm
    asked = await _load_confirm(mesh, confirm) if confirm else None
    if not (confirm and asked):
        return envelope, context, turn
    if envelope.intent not in (None, *(choice.intent for choice in asked.record.answer.choices)):
        return envelope, context, turn
    picking = replace(turn, pick=(own_id, confirm) if key else None)
    next_turn = await read_next_turn(mesh, asked, envelope, context)
    if next_turn is None:
        raise Declined(picking)
    if not next_turn.resumes:
        return envelope, context, turn
    return next_turn.envelope, next_turn.context, replace(picking, link="new_task")


async def _load_confirm(mesh: Mesh, confirm: ConfirmTurn) -> StoredDelegation | None:
    """Its record, which has moved to a slot of its own if the key has been used since."""
    for slot in ("-", confirm.owner):
        stored = await mesh.ledger.load_at(Key(f"call#{confirm.record_id}", slot))
        if stored and stored.record.owner == confirm.owner:
            return stored
    return None


async def _follow(
    mesh: Mesh, catalogue: Catalogue, caller_id: str, envelope: Envelope, context: RequestContext
) -> tuple[Envelope, RequestContext, Turn | None]:
    """Continue from the delegation that `follows` names, in the conversation that it is part of."""
    earlier = await _find_followed(mesh, caller_id, envelope)
    report, user = earlier.record.answer.turn, user_of(envelope.auth.token)
    name = envelope.conversation_id or (report.conversation_id if report else None)
    if earlier.record.answer.status == "confirm":
        turn = await open_turn(mesh, caller_id, user, name) if name else None
        next_turn: NextTurn | None = await read_next_turn(mesh, earlier, envelope, context)
        if next_turn is None:
            raise Declined(turn)
        if next_turn.resumes:
            return next_turn.envelope, next_turn.context, turn and replace(turn, link="new_task")
        # It is a request of its own, which a peer must not take for the answer to a question.
        return envelope if turn else envelope.model_copy(update={"follows": None}), context, turn
    peer = earlier.record.answer.peer
    if not (peer or name):
        raise invalid("nothing_to_follow", "follows: no peer has answered it. Leave `follows` out.")
    if peer and envelope.recipient not in (None, peer):
        message = f"recipient: a follow-up goes to {peer!r}. Leave `recipient` out."
        raise invalid("bad_envelope", message)
    turn = await open_turn(mesh, caller_id, user, name or _named_after(earlier.record))
    turn = await after_delegation(mesh, catalogue, turn, earlier)
    return envelope, context, replace(turn, link="delegation" if peer else "conversation")


def _named_after(first: Record) -> str:
    """The name of a conversation that began with a request which named none."""
    return first.thread or FOLLOWS_PREFIX + row_ids(first)[0]


async def _find_followed(mesh: Mesh, caller_id: str, envelope: Envelope) -> StoredDelegation:
    earlier = await mesh.ledger.find(envelope.follows or "", caller_id, any_caller=False)
    if earlier is None:
        message = "follows: you have no delegation with this request_id. It may have expired."
        raise not_found("no_delegation", message)
    if not may_continue(earlier.record, user_of(envelope.auth.token)):
        raise other_user()
    return earlier
