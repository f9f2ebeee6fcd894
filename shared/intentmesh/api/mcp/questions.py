"""A peer's question as an MCP elicitation, and the user's answer as a follow-up request."""

import secrets
from typing import Any, NamedTuple, Self

from intentmesh.api.mcp.exchange import McpExchange
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.payloads.questions import question_in

ANSWER_WITHIN_S = 600
ASKED_PREFIX = "asked-"  # of the id of each request that the mesh sends to a client
_METHOD = "elicitation/create"
_WORDS = "answer"  # the one field of a question that was asked in words
_WORDS_SCHEMA = {"type": "object", "properties": {_WORDS: {"type": "string"}}, "required": [_WORDS]}


def _is_response(value: Any) -> bool:
    return isinstance(value, dict) and value.get("action") in ("accept", "decline", "cancel")


class McpQuestion(NamedTuple):
    asked_in: Answer
    requests: dict[str, Any]  # MCP's `inputRequests`
    in_words: bool  # the peer is not an MCP server, and takes its answer as text

    @classmethod
    def of(cls, answer: Answer) -> Self | None:
        """The question in an answer, if a form or a link can put it to the user."""
        details, words = answer.reply_details, question_in(answer.result_to_write)
        if not (details and details.needs_input and words):
            return None
        requests = answer.result.get("input_requests")
        if isinstance(requests, dict) and requests:
            return cls(answer, requests, False)
        if answer.result["state"] != "input-required":
            return None
        form = {"message": words, "requestedSchema": _WORDS_SCHEMA}
        return cls(answer, {_WORDS: {"method": _METHOD, "params": form}}, True)

    @property
    def answer_id(self) -> str:
        """The request id of the follow-up. It is also its key, so the peer gets one answer only."""
        asked = f"{self.asked_in.request_id} {self.asked_in.trace_id}"
        return f"answer-{short_digest(asked.encode())}"

    def can_be_put(self, exchange: McpExchange) -> bool:
        client = exchange.client
        return (client.is_stateless or exchange.can_stream) and all(
            isinstance(request, dict)
            and request.get("method") == _METHOD
            and isinstance(request.get("params"), dict)
            and request["params"].get("mode", "form") in client.elicitation_modes
            for request in self.requests.values()
        )

    def responses_among(self, given: Any) -> dict[str, Any] | None:
        """The client's response to each request, or None if one is missing or malformed."""
        if isinstance(given, dict) and all(_is_response(given.get(key)) for key in self.requests):
            return {key: given[key] for key in self.requests}
        return None

    async def put_on_stream(self, exchange: McpExchange) -> dict[str, Any] | None:
        """Ask a client of a handshake revision, and wait. None if no answer came in time."""
        assert exchange.mailbox  # only a session's id says that its client can be asked
        responses = {}
        for key, request in self.requests.items():
            id, params = ASKED_PREFIX + secrets.token_hex(8), request["params"]
            if params.get("mode") == "url":
                params = {"elicitationId": id} | params  # later revisions have dropped it
            await exchange.send(_METHOD, params, id)
            response = await exchange.mailbox.wait(id, for_s=ANSWER_WITHIN_S)
            if response is None:
                return None
            responses[key] = response if _is_response(response) else {"action": "cancel"}
        return responses

    def follow_up(self, first: Envelope, responses: dict[str, Any]) -> Envelope | None:
        """The request that answers it, under the first one's limits. None if nothing is to send."""
        text, payload = None, {"input_responses": responses}
        if self.in_words:
            response = responses[_WORDS]
            content = response.get("content") if response["action"] == "accept" else None
            text = content.get(_WORDS) if isinstance(content, dict) else None
            if not (text and isinstance(text, str)):
                return None
        return first.model_copy(
            update={
                "follows": self.asked_in.request_id,
                "request_id": self.answer_id,
                "trace_id": self.asked_in.trace_id,
                "idempotency_key": None,
                "intent": self.asked_in.intent,
                "text": text,
                "payload": None if self.in_words else payload,
            }
        )
