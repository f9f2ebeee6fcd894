"""A conversation in the store: one item, which each turn writes once."""

from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.request import HeldTurn, HistoryEnd, Turn
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import ITEM_BYTES, Item, Key, new_token
from intentmesh.ports.update import WriteContention, update
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.conversation import Conversation, PendingTurn
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.speakers import without_turns
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.limits import DAY_S


def private_id(caller_id: str, user: str | None, conversation_id: str) -> str:
    """A conversation's name in the store and at peers, which no other caller or user shares."""
    return short_digest(to_json([caller_id, user, conversation_id]))


def _key(caller_id: str, user: str | None, conversation_id: str) -> Key:
    return Key(f"conversation#{private_id(caller_id, user, conversation_id)}")


def _conversation_in(item: Item | None) -> Conversation:
    return Conversation.model_validate_json(item.data) if item else Conversation()


async def open_turn(mesh: Mesh, caller_id: str, user: str | None, conversation_id: str) -> Turn:
    """Read a conversation, with the outcome of each turn that has ended. It may be a new one."""
    item = await mesh.store.table.get(_key(caller_id, user, conversation_id))
    conversation = _conversation_in(item)
    for pending in conversation.pending:
        conversation = await _take_in(mesh, conversation, pending)
    return Turn(caller_id, user, conversation_id, conversation, item)


async def _take_in(mesh: Mesh, conversation: Conversation, pending: PendingTurn) -> Conversation:
    stored = await mesh.ledger.load(pending.record_id)
    if stored and pending.is_recorded_in(stored.record):
        stored = await mesh.ledger.expire_if_overdue(stored)
        if not stored.record.final:
            return conversation.waiting_for(pending, stored.record)
        result = await _result(mesh, stored, is_needed=pending.text is not None)
        return conversation.with_outcome(pending, stored.record, result)
    # A turn with no key has no record while it runs, and one with a key may be about to claim it.
    may_yet_appear = stored is None or (
        stored.record.state == "freed" and stored.record.created_at < (pending.arrived_at or 0)
    )
    if may_yet_appear and mesh.clock.now() < pending.deadline:
        return conversation
    return conversation.without(pending)


async def _result(mesh: Mesh, stored: StoredDelegation, *, is_needed: bool) -> Any:
    """A delegation's result. One that is in a blob is read only if it is needed."""
    if stored.record.body_blob and not is_needed:
        return None
    return (await mesh.ledger.answer(stored)).result_to_write


def needs_earlier_turns(catalogue: Catalogue, intent: str | None) -> bool:
    offers = catalogue.offers.get(intent or "", ())
    return any(peer.protocol_spec.needs_earlier_turns for peer, _ in offers)


async def after_delegation(
    mesh: Mesh, catalogue: Catalogue, turn: Turn, earlier: StoredDelegation
) -> Turn:
    """Go on from a delegation. If nothing is stored of its conversation, it becomes a turn."""
    conversation, record = turn.conversation, earlier.record
    is_known = turn.item is not None
    keeps_text = not is_known and needs_earlier_turns(catalogue, record.answer.intent)
    result = await _result(mesh, earlier, is_needed=keeps_text)
    if is_known:
        conversation = conversation.continuing(record, result, conversation.turns)
        return replace(turn, conversation=conversation)
    pending = PendingTurn(
        number=conversation.turns + 1,
        record_id=record.id,
        intent=record.answer.intent,
        text=(record.text or "") if keeps_text else None,
    )
    conversation = conversation.with_turn(pending, None)
    if record.final:
        conversation = conversation.with_outcome(pending, record, result)
    else:
        conversation = conversation.waiting_for(pending, record)
    return replace(turn, conversation=conversation)


async def save_turn(
    mesh: Mesh, turn: Turn, pending: PendingTurn | None, held: HeldTurn | None = None
) -> None:
    """Add a turn to its conversation, or else hand it to `held`."""
    if held is not None:
        # A retry is saved under the same name as its first try, so it stands for that one.
        held.turn, held.pending = turn, pending and pending.model_copy(update={"arrived_at": None})
        return
    key = _key(turn.caller_id, turn.user, turn.conversation_id)

    async def add(item: Item | None) -> Item:
        conversation = turn.conversation if item is turn.item else _conversation_in(item)
        return _item(mesh, key, conversation.with_turn(pending, turn.pick))

    try:
        await update(mesh.store.table, key, add, current=turn.item, sync=False, resend=True)
    except WriteContention:
        raise still_running() from None


async def save_turn_as(
    mesh: Mesh,
    held: HeldTurn,
    conversation_id: str,
    end: HistoryEnd | None,
    answer: Answer,
    *,
    is_shared: bool = False,
) -> None:
    """Store a held turn's conversation under a new name, and leave the one that it came from."""
    if (turn := held.turn) is None:  # the request was refused before it became a turn
        return
    key = _key(turn.caller_id, turn.user, conversation_id)
    after = turn.conversation.with_turn(held.pending, turn.pick)
    is_borrowed = held.shares_key and answer.turn and answer.turn.conversation_id != turn.shown_id
    if is_borrowed and held.pending:
        # The answer is a replay from another conversation, so the peer's context is not this one's.
        after = (await _take_in(mesh, after, held.pending)).without_contexts(turn.shown_id)
        after = after.model_copy(update={"pending": ()})
    elif answer.status == "confirm" and held.pending:
        # Take the `confirm` in now. A pick replaces its record, and a retry of the pick reads this
        # same conversation, so it would otherwise be asked again about work that has run.
        after = await _take_in(mesh, after, held.pending)

    async def overwrite(item: Item | None) -> Item:
        other = item and _conversation_in(item)
        has_twin = bool(other and (other.is_shared or other.lasting_id != after.lasting_id))
        sharing = {"is_shared": is_shared or has_twin, "taken_by": None}
        saved = _item(mesh, key, after.model_copy(update=sharing))
        return _found_by(end, saved, turn, conversation_id)

    await update(mesh.store.table, key, overwrite, current=None, sync=False, resend=True)


async def save_declined_turn(mesh: Mesh, held: HeldTurn) -> None:
    """If a held turn answered a question, count that as failed in the conversation it came from.

    A client keeps no error in its history, so each later turn would be taken for the answer too.
    """
    turn = held.turn
    if turn and turn.item and held.pending and held.pending.answers_question:
        saved = _item(mesh, turn.item.key, turn.conversation.with_failed_answer())
        saved = _found_by(held.history_end, saved, turn, turn.conversation_id)
        await mesh.store.table.put(saved, if_version=turn.item.version, sync=False)


async def open_held_turn(mesh: Mesh, turn: Turn, held: HeldTurn, own_id: str) -> Turn:
    """Make a turn that was opened by its history the only one to continue the peers' contexts.

    Two people may have the same history, as after the same greeting. The first to go on keeps the
    stored contexts. Any other starts new ones, so that neither sees what the other says next.
    """
    if turn.item is None and held.fallback_id:
        turn = await open_turn(mesh, turn.caller_id, turn.user, held.fallback_id)
    if turn.item is None and held.history_end:
        turn = await _open_by_end(mesh, turn, held.history_end)
        held.is_part = turn.item is not None
    if turn.item and not turn.conversation.is_shared:
        return turn

    async def take(item: Item | None) -> Item | None:
        stored = _conversation_in(item)
        if not (item and turn.item and item.version == turn.item.version) or stored.taken_by:
            return None
        return _item(mesh, item.key, stored.model_copy(update={"taken_by": own_id}))

    if turn.item and (
        turn.conversation.taken_by == own_id
        or (await update(mesh.store.table, turn.item.key, take, current=turn.item)).applied
    ):
        return turn
    return replace(turn, conversation=turn.conversation.without_contexts(f"chat-{new_token()}"))


def _partition_of(turn: Turn, end: HistoryEnd) -> str:
    return f"chat-end#{private_id(turn.caller_id, turn.user, end.name)}"


def _found_by(end: HistoryEnd | None, item: Item, turn: Turn, conversation_id: str) -> Item:
    """A conversation's item, with its place in the index that `_open_by_end` reads."""
    if end is None:
        return item
    place = Key(_partition_of(turn, end), f"{end.digests}.")
    labels = {"name": conversation_id, "turns": str(end.turns)}
    return replace(item, labels=labels, indexes={"by_id": place})


async def _open_by_end(mesh: Mesh, turn: Turn, end: HistoryEnd) -> Turn:
    """The conversation whose history ends with all of the client's, if there is exactly one."""
    partition = _partition_of(turn, end)
    rows = await mesh.store.table.query(partition, index="by_id", after=end.digests, limit=2)
    found = [row.labels for row in rows if row.indexes["by_id"].sk.startswith(end.digests)]
    if len(found) != 1:
        return turn
    turn = await open_turn(mesh, turn.caller_id, turn.user, found[0]["name"])
    speakers = without_turns(turn.conversation.speakers, int(found[0]["turns"]) - end.turns)
    return replace(turn, conversation=turn.conversation.model_copy(update={"speakers": speakers}))


def _item(mesh: Mesh, key: Key, conversation: Conversation) -> Item:
    data = to_json(conversation, exclude_none=True)
    while len(data) > ITEM_BYTES and (smaller := conversation.with_less_text()):
        conversation, data = smaller, to_json(smaller, exclude_none=True)
    # It lasts as long as the record of its last turn is sure to.
    kept_until = mesh.clock.now() + max(mesh.ledger.retention_s, DAY_S)
    expires_at = max([kept_until, *(turn.deadline for turn in conversation.pending)])
    return Item(key, data, new_token(), expires_at)
