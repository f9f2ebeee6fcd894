"""What the mesh remembers of a conversation, and how each turn changes that.

A turn is added as `pending` before it is sent. The next turn reads its record, and takes in how it
ended. So a turn costs one write, and that write holds whichever way the work ends: at once, as a
job, with a late result, or after a crash.

Every part is bounded, so a conversation may have any number of turns.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from intentmesh_core.delivery.record import Record
from intentmesh_core.model.conversation import EarlierTurn, PeerIds, ReplyDetails, Speaker
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.payloads.replies import text_of_result

NAMES_KEPT = 20  # each of peers, skills, picks and pending turns: the most recent
TURNS_KEPT = 100  # for peers that need their earlier turns, all together
TEXT_KEPT_BYTES = 64 * 1024  # of those turns
SAID_KEPT_CHARS = 500
_FAILED_ANSWERS = 2  # after which a question is given up

_Value = TypeVar("_Value")


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Question(_Stored):
    """A peer's question that awaits an answer."""

    ids: PeerIds
    guessed: bool = False  # the mesh chose the skill of its task
    failed_answers: int = 0


class LastTurn(_Stored):
    """The latest turn that reached a peer."""

    number: int
    intent: str
    peer: str
    said: str = ""  # the end of the peer's reply
    question: Question | None = None


class PeerContext(_Stored):
    """One peer's own part of the conversation."""

    context_id: str | None = None
    last_request_id: str | None = None


class PendingTurn(_Stored):
    """A turn whose outcome has not been taken in yet."""

    number: int
    record_id: str
    # When it arrived, which tells its record from another use of the key. None: any use counts.
    arrived_at: float | None = None
    deadline: float = 0
    intent: str | None = None
    answers_question: bool = False
    # It has a key, and its record has not been seen. It may have failed before it claimed the key.
    may_be_unsent: bool = False
    text: str | None = None  # only if a peer may need it again

    def is_recorded_in(self, record: Record) -> bool:
        report = record.answer.turn
        return self.arrived_at is None or (
            record.created_at == self.arrived_at and bool(report and report.number == self.number)
        )


class ConfirmTurn(NamedTuple):
    """A turn that was answered `confirm`, and where its record is."""

    number: int
    record_id: str
    owner: str


class Conversation(_Stored):
    # Its id as others see it, if it is stored under a new name after each turn.
    lasting_id: str | None = None
    turns: int = 0
    last: LastTurn | None = None
    last_request_id: str | None = None  # of the latest turn, however it ended
    # In these two the most recent comes last.
    peer_of_skill: dict[str, str] = {}
    peers: dict[str, PeerContext] = {}
    transcript: tuple[tuple[str, EarlierTurn], ...] = ()  # each turn with its peer
    pending: tuple[PendingTurn, ...] = ()
    confirm: ConfirmTurn | None = None
    # The `confirm` that a turn answered, by the turn's record id. A retry answers the same one.
    picks: dict[str, ConfirmTurn] = {}
    speakers: tuple[Speaker, ...] = ()  # only in a chat
    # Several chats may have this history. Only the turn `taken_by` gets the peers' contexts.
    is_shared: bool = False
    taken_by: str | None = None

    @property
    def skill(self) -> str | None:
        """The present skill, which may be that of a turn that is still running."""
        if self.pending and (not self.last or self.pending[-1].number > self.last.number):
            return self.pending[-1].intent or (self.last.intent if self.last else None)
        return self.last.intent if self.last else None

    @property
    def open_question(self) -> Question | None:
        """The last peer's question, unless an answer to it is on its way."""
        sent = (turn.number for turn in self.pending if not turn.may_be_unsent)
        return (
            self.last.question if self.last and max(sent, default=0) <= self.last.number else None
        )

    @property
    def open_confirm(self) -> ConfirmTurn | None:
        """The `confirm` that the next turn may answer. Any turn in between ends it."""
        return self.confirm if self.confirm and self.confirm.number == self.turns else None

    def turns_of(self, peer: str) -> tuple[EarlierTurn, ...]:
        return tuple(turn for owner, turn in self.transcript if owner == peer)

    def without_contexts(self, lasting_id: str) -> Self:
        """The same subject and peers, as a conversation that those peers have not seen."""
        return self._with(
            lasting_id=lasting_id,
            peers=dict.fromkeys(self.peers, PeerContext()),
            last=self.last and self.last.model_copy(update={"question": None}),
        )

    def with_turn(self, turn: PendingTurn | None, pick: tuple[str, ConfirmTurn] | None) -> Self:
        """Count one more turn. It is None if it has no delegation, as when it declines."""
        return self._with(
            turns=self.turns + 1,
            pending=(*self.pending, turn)[-NAMES_KEPT:] if turn else self.pending,
            picks=_with_recent(self.picks, *pick) if pick else self.picks,
        )

    def without(self, turn: PendingTurn) -> Self:
        """Forget a turn that only repeated a key, or was never sent."""
        turns = self.turns - (turn is self.pending[-1] and turn.number == self.turns)
        return self._with(turns=turns, pending=self._other_than(turn))

    def waiting_for(self, turn: PendingTurn, record: Record) -> Self:
        """Note a turn that has not ended yet."""
        after = self._replacing(turn, may_be_unsent=False)
        is_latest = turn.number >= self.turns
        return after._with(last_request_id=record.answer.request_id) if is_latest else after

    def with_less_text(self) -> Self | None:
        """Without its oldest text, or None if it has none. Many long turns may be pending."""
        if self.transcript:
            return self._with(transcript=self.transcript[1:])
        oldest = next((turn for turn in self.pending if turn.text), None)
        return self._replacing(oldest, text=None) if oldest else None

    def with_outcome(self, turn: PendingTurn, record: Record, result: Any) -> Self:
        """Take in how a turn ended. `result` may be None if it is large and `turn` has no text."""
        answer = record.answer
        after = self._with(pending=self._other_than(turn))
        if self.lasting_id and answer.turn:  # a retry of the first turn made up another
            after = after._with(lasting_id=answer.turn.conversation_id)
        if turn.number >= self.turns:
            after = after._with(last_request_id=answer.request_id)
        if answer.status == "confirm":
            return after._with(confirm=ConfirmTurn(turn.number, record.id, record.owner))
        was_declined = answer.error and answer.error.code == "peer_declined"
        if turn.answers_question and (was_declined or not answer.peer):
            return after.with_failed_answer()
        if answer.peer and turn.text is not None and answer.status == "ok":
            earlier = EarlierTurn(turn.number, turn.text, text_of_result(result))
            kept = sorted([*self.transcript, (answer.peer, earlier)], key=lambda one: one[1].number)
            after = after._with(transcript=_within_limits(kept))
        newer = self.last if self.last and self.last.number > turn.number else None
        if newer and answer.peer in self.peers:
            return after
        after = after.continuing(record, result, turn.number)
        return after._with(last=newer) if newer else after

    def continuing(self, record: Record, result: Any, number: int) -> Self:
        """The conversation as it stands after this delegation, if that reached a peer."""
        peer, intent = record.answer.peer, record.answer.intent
        if not (peer and intent):
            return self
        details, known = record.reply_details or ReplyDetails(), self.peers.get(peer)
        context_id = details.context_id or (known.context_id if known else None)
        question = None
        if details.needs_input or question_in(result):
            question = Question(ids=details.peer_ids, guessed=record.guessed)
        said = text_of_result(result)[-SAID_KEPT_CHARS:]
        context = PeerContext(context_id=context_id, last_request_id=record.answer.request_id)
        return self._with(
            last=LastTurn(number=number, intent=intent, peer=peer, said=said, question=question),
            peer_of_skill=_with_recent(self.peer_of_skill, intent, peer),
            peers=_with_recent(self.peers, peer, context),
        )

    def asking(self, peer: str, intent: str, question: Question) -> Self:
        """The conversation with this question open, whichever turn asked it."""
        last = LastTurn(number=self.turns, intent=intent, peer=peer, question=question)
        return self._with(last=last)

    def without_question(self) -> Self:
        return self._with(last=self.last and self.last.model_copy(update={"question": None}))

    def with_failed_answer(self) -> Self:
        if not (self.last and (question := self.last.question)):
            return self
        failed = question.model_copy(update={"failed_answers": question.failed_answers + 1})
        if failed.failed_answers >= _FAILED_ANSWERS:
            return self.without_question()
        return self._with(last=self.last.model_copy(update={"question": failed}))

    def _replacing(self, turn: PendingTurn, **changes: object) -> Self:
        changed = turn.model_copy(update=changes)
        return self._with(pending=tuple(changed if one is turn else one for one in self.pending))

    def _other_than(self, turn: PendingTurn) -> tuple[PendingTurn, ...]:
        return tuple(other for other in self.pending if other is not turn)

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def _with_recent(known: Mapping[str, _Value], name: str, value: _Value) -> dict[str, _Value]:
    others = [entry for entry in known.items() if entry[0] != name]
    return dict([*others, (name, value)][-NAMES_KEPT:])


def _within_limits(turns: list[tuple[str, EarlierTurn]]) -> tuple[tuple[str, EarlierTurn], ...]:
    """Keep the words of the newest turns that fit, and only the numbers of the others.

    The newest is cut to fit, since a peer can make nothing of a follow-up without it.
    """
    peer, (number, text, reply) = turns[-1]
    text = cut_to_bytes(text, max(TEXT_KEPT_BYTES // 2, TEXT_KEPT_BYTES - _size(reply)))
    reply = cut_to_bytes(reply, TEXT_KEPT_BYTES - _size(text))
    kept, size = [], 0
    for owner, turn in reversed([*turns[-TURNS_KEPT:-1], (peer, EarlierTurn(number, text, reply))]):
        size += _size(turn.text) + _size(turn.reply)
        kept.append((owner, turn if size <= TEXT_KEPT_BYTES else EarlierTurn(turn.number, "", "")))
    return tuple(reversed(kept))


def cut_to_bytes(text: str, size: int) -> str:
    """The start of `text`, no larger than `size` when it is stored."""
    while (stored := _size(text)) > size:
        text = text[: len(text) * size // stored]
    return text


def _size(text: str) -> int:
    """Its bytes inside a JSON string, where a control character takes six."""
    return len(to_json(text)) - 2
