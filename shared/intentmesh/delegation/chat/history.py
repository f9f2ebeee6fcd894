"""Names a chat's conversation after its history, which is all that its client sends."""

from contextlib import suppress
from dataclasses import replace

from pydantic_core import to_json

from intentmesh.delegation.conversations.storing import save_declined_turn, save_turn_as
from intentmesh.delegation.request import HeldTurn, HistoryEnd
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.speakers import with_speaker
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.text.chat import INSTRUCTION_ROLES, Json, attachments_of, objects_in, text_of

# A history whose oldest messages were dropped is known by this many of its last ones. Fewer, such
# as "thanks" and its reply, may be anyone's. More would not fit in an index's sort key.
_FEWEST_TO_KNOW, _MOST_COMPARED = 4, 60
_DIGEST_CHARS = 12  # of each of them


class ChatHistory:
    """One request's messages: the turns that are over, and the turn that it asks for."""

    def __init__(self, messages: list[Json], person: object) -> None:
        """`person` is whatever the client says of who is talking."""
        said = [message for message in messages if message["role"] not in INSTRUCTION_ROLES]
        while said and said[-1]["role"] == "assistant":  # the start of a reply, to be continued
            said.pop()
        ends = [at + 1 for at, message in enumerate(said) if message["role"] == "assistant"]
        self._turns, over = len(ends), ends[-1] if ends else 0
        self._person = short_digest(write_json(person))
        self._digests = [_digest(message) for message in said]
        self.conversation_id = self._name(self._digests[:over])
        self.held = HeldTurn(history_end=self._end(self._digests[:over], self._turns))
        if over:
            self.held.fallback_id = self._name([*self._digests[: over - 1], "unfinished"])

    async def remember(self, mesh: Mesh, reply: Json | None, answer: Answer) -> None:
        """Store the conversation under the name that the client's next request will give it.

        `reply` is None if it was cut short. The client may keep any part of it, so the name then
        leaves it out.
        """
        if (turn := self.held.turn) is None:
            return
        digests = [*self._digests, _digest(reply) if reply else "unfinished"]
        end = self._end(digests, self._turns + 1) if reply else None
        # If the history is only a part, another chat may have the same part after other turns.
        name = self._name([turn.shown_id, *digests] if self.held.is_part else digests)
        was_picked = turn.link == "new_task"
        speakers = with_speaker(turn.conversation.speakers, self._turns, answer, was_picked)
        conversation = turn.conversation.model_copy(update={"speakers": speakers})
        self.held.turn = replace(turn, conversation=conversation)
        # The work is done, so its reply goes out in any case. The next turn then starts afresh.
        with suppress(StoreUnavailable):
            await save_turn_as(mesh, self.held, name, end, answer, is_shared=not reply)

    async def remember_declined(self, mesh: Mesh) -> None:
        with suppress(StoreUnavailable):
            await save_declined_turn(mesh, self.held)

    def _name(self, digests: list[str]) -> str:
        return f"chat-{short_digest(to_json([self._person, digests]))}"

    def _end(self, digests: list[str], turns: int) -> HistoryEnd | None:
        if len(digests) < _FEWEST_TO_KNOW:
            return None
        newest_first = (digest[:_DIGEST_CHARS] for digest in digests[::-1][:_MOST_COMPARED])
        return HistoryEnd(self._name(digests[-_FEWEST_TO_KNOW:]), "".join(newest_first), turns)


def _digest(message: Json) -> str:
    """Of only what clients send back as they got it. They rewrite spaces, and tools' arguments."""
    calls = [str(call.get("id")) for call in objects_in(message.get("tool_calls"))]
    words = "".join(text_of(message).split())
    files = write_json(attachments_of(message))
    return short_digest(to_json([message["role"], words, calls]) + files)
