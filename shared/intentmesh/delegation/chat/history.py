"""Names a chat's conversation after its history, which is all that its client sends."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce

from pydantic_core import to_json

from intentmesh.delegation.conversations.storing import save_turn_as
from intentmesh.delegation.request import HeldTurn
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.speakers import with_speaker
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.text.chat import INSTRUCTION_ROLES, Json, attachments_of, objects_in, text_of


class ChatHistory:
    """One request's messages: the turns that are over, and the turn that it asks for."""

    def __init__(self, messages: list[Json], person: object) -> None:
        """`person` is whatever the client says of who is talking."""
        said = [message for message in messages if message["role"] not in INSTRUCTION_ROLES]
        while said and said[-1]["role"] == "assistant":  # the start of a reply, to be continued
            said.pop()
        ends = [at + 1 for at, message in enumerate(said) if message["role"] == "assistant"]
        self._turns, over = len(ends), ends[-1] if ends else 0
        self._this_turn = said[over:]
        self._digest = short_digest(write_json(person))
        self.held = HeldTurn()
        for message in said[:over]:
            self.held.fallback_id = f"chat-{self._digest}-unfinished"
            self._digest = _with_message(self._digest, message)
        self.conversation_id = f"chat-{self._digest}"

    async def remember(self, mesh: Mesh, reply: Json | None, answer: Answer) -> None:
        """Store the conversation under the name that the client's next request will give it.

        `reply` is None if it was cut short. The client may keep any part of it, so the name then
        leaves it out.
        """
        if (turn := self.held.turn) is None:
            return
        digest = reduce(_with_message, self._this_turn, self._digest)
        name = f"chat-{_with_message(digest, reply)}" if reply else f"chat-{digest}-unfinished"
        was_picked = turn.link == "new_task"
        speakers = with_speaker(turn.conversation.speakers, self._turns, answer, was_picked)
        conversation = turn.conversation.model_copy(update={"speakers": speakers})
        self.held.turn = replace(turn, conversation=conversation)
        # The work is done, so its reply goes out in any case. The next turn then starts afresh.
        with suppress(StoreUnavailable):
            asks = answer.status == "confirm"
            await save_turn_as(mesh, self.held, name, is_shared=not reply, asks_to_confirm=asks)


def _with_message(digest: str, message: Json) -> str:
    """Add only what clients send back as they got it. They rewrite spaces, and tools' arguments."""
    calls = [str(call.get("id")) for call in objects_in(message.get("tool_calls"))]
    words = "".join(text_of(message).split())
    files = write_json(attachments_of(message))
    return short_digest(to_json([digest, message["role"], words, calls]) + files)
