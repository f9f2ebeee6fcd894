"""What a protocol carries beside an envelope and a result, such as the ids of a conversation.

These are stored with delegations. Each alias is a field's stored name, and must not change. A
field that is not set is left out.
"""

from operator import not_
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

FunctionCalls = tuple[tuple[str, str], ...]  # the id and the name of each


def _is_none(value: object) -> bool:
    return value is None


class PeerIds(BaseModel):
    """A peer's own ids for a conversation. They come from its replies, never from a caller."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    context_id: str | None = Field(default=None, alias="context", exclude_if=_is_none)
    # The peer's task that waits for the caller's input.
    task_id: str | None = Field(default=None, alias="task", exclude_if=_is_none)
    # The function calls that this task's question consists of, if it does.
    calls: FunctionCalls = Field(default=(), exclude_if=not_)

    @property
    def peer_ids(self) -> "PeerIds":
        """Only the ids, without the fields of a subclass."""
        return PeerIds(context_id=self.context_id, task_id=self.task_id, calls=self.calls)


class EarlierTurn(NamedTuple):
    """A turn that a peer has answered. It is stored as a list, so the order is fixed."""

    number: int  # its place among all turns of the conversation, from 1
    text: str
    reply: str


class Speaker(NamedTuple):
    """Who had a chat's turns from this one on. It is stored as a list, so the order is fixed."""

    first_turn: int  # its place in the client's history, from 0
    skill: str
    peer: str  # empty, as `skill` is, for turns that the mesh answered itself


class RequestDetails(PeerIds):
    """What a transport needs beside the envelope: the ids to continue, and an A2A message."""

    # The peer that the conversation is with. It is tried first, and only it gets the ids and the
    # next three fields.
    peer: str | None = Field(default=None, exclude_if=_is_none)
    last_request_id: str | None = Field(default=None, exclude_if=_is_none)  # of its last turn
    answers_question: bool = Field(default=False, exclude_if=not_)
    # Its own turns, oldest first, if its protocol `needs_earlier_turns`.
    earlier_turns: tuple[EarlierTurn, ...] = Field(default=(), exclude_if=not_)

    speakers: tuple[Speaker, ...] = Field(default=(), exclude_if=not_)  # of a chat client's history

    # An A2A caller's message. Its parts give only the layout; their content is in the envelope.
    a2a_message: dict[str, Any] | None = Field(default=None, alias="message", exclude_if=not_)
    a2a_metadata: dict[str, Any] | None = Field(default=None, alias="metadata", exclude_if=not_)
    a2a_output_modes: list[str] | None = Field(default=None, alias="output_modes", exclude_if=not_)
    a2a_extensions: str | None = Field(default=None, alias="extensions", exclude_if=not_)

    # The caller is an MCP client that takes questions as the `initialize` revisions ask them. A
    # server that has both kinds of revision is then called in that kind, which its tools may need.
    mcp_handshake: bool = Field(default=False, exclude_if=not_)

    def with_peer_ids(self, ids: PeerIds) -> Self:
        return self.model_copy(update=vars(ids.peer_ids))

    def for_peer(self, peer: str) -> Self:
        """The details without anything that belongs to another peer's conversation."""
        if self.peer in (None, peer):
            return self
        own = {"peer": None, "last_request_id": None, "answers_question": False}
        return self.with_peer_ids(PeerIds()).model_copy(update={**own, "earlier_turns": ()})


class ReplyDetails(PeerIds):
    """What a transport reports beside the result: the ids to continue, and how to read it."""

    # The result is a question to the caller, so `response_schema` does not apply to it.
    needs_input: bool = Field(default=False, alias="interrupted", exclude_if=not_)
    # The question asks for a sign-in, after which the task may go on with no further message.
    awaits_sign_in: bool = Field(default=False, exclude_if=not_)
    # The result is a string that holds JSON, which is decoded before the schema is checked.
    result_is_json_text: bool = Field(default=False, alias="embedded", exclude_if=not_)
    # The peer has accepted the work, and has asked to be told if it is cancelled.
    takes_cancel: bool = Field(default=False, exclude_if=not_)

    a2a_state: str | None = Field(default=None, alias="state", exclude_if=_is_none)
    # The result holds the peer's artifacts, message and metadata, rather than one plain value.
    result_is_a2a_content: bool = Field(default=False, alias="whole", exclude_if=not_)
    # The peer replied with a message, and started no task.
    a2a_message_only: bool = Field(default=False, alias="bare", exclude_if=not_)
    # Those of the caller's extensions that the peer activated, as a header lists them.
    a2a_extensions: str | None = Field(default=None, alias="extensions", exclude_if=not_)

    # A tool's result as its server sent it. It may be large, so the ledger keeps it with the
    # result and not in the record.
    mcp_result: dict[str, Any] | None = Field(default=None, exclude=True, repr=False)
    # The same for a model's whole completion, if a chat client asked for it.
    chat_completion: dict[str, Any] | None = Field(default=None, exclude=True, repr=False)

    hercules_mode: str | None = Field(default=None, alias="mode", exclude_if=_is_none)
    hercules_confidence: float | None = Field(default=None, alias="confidence", exclude_if=_is_none)
