"""A peer with the Chat Completions API. Its result is the text of the model's message."""

from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

from intentmesh.net.exchange import HttpFailure
from intentmesh.ports.transport import Call, Observer, Reply, Transport
from intentmesh.protocols.openai.completion_stream import CompletionStream
from intentmesh.protocols.openai.request import request_for
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh.protocols.peer_output import PeerOutput
from intentmesh.protocols.peer_response import PeerResponse, error_text
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.delivery.token_costs import BYTES_PER_TOKEN, TokenUsage, input_tokens_in
from intentmesh_core.model.addresses import address_under
from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.text.chat import Json, calls_a_tool, objects_in, text_of


class OpenAiTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http

    async def send(self, call: Call) -> Reply:
        request = request_for(call)
        return await self._http.deliver(
            call,
            write_json(request),
            partial(_read, call, request),
            url=address_under(call.peer.url, "chat/completions"),
            read_stream=partial(_read_stream, call, request),
        )


async def _read_stream(call: Call, request: Json, stream: PeerStream, observer: Observer) -> Reply:
    chat = call.envelope.chat_request
    reader = CompletionStream(stream, observer, wants_fragments=bool(chat and chat.get("stream")))
    try:
        await reader.read()
    except HttpFailure as failure:
        # The model may have gone on writing. With no cost here, the reservation is charged.
        has_usage = TokenUsage.read(reader.completion.get("usage")) is not None
        cost_usd = _cost_usd(call, request, reader.completion) if has_usage else None
        return Reply(failure.outcome, message=failure.message, cost_usd=cost_usd)
    return _reply(call, request, reader.completion, stream.credentials)


def _read(call: Call, request: Json, response: PeerResponse) -> Reply:
    if not response.ok:
        failure = response.failure()
        # A server that answers with an error bills no tokens. A proxy's error proves nothing.
        is_own = failure.outcome != "lost"
        return replace(failure, cost_usd=call.skill.cost_usd) if is_own else failure
    completion = response.json()
    if not isinstance(completion, dict):
        raise HttpFailure("malformed", "The reply is not a chat completion.")
    if completion.get("error"):
        message = error_text(completion) or "It reported an error."
        return Reply("failed", message=message, cost_usd=call.skill.cost_usd)
    return _reply(call, request, completion, response.credentials)


def _reply(call: Call, request: Json, completion: Json, credentials: tuple[str, ...]) -> Reply:
    completion = PeerOutput(Observer(), credentials).redact_json(completion)
    choices = objects_in(completion.get("choices"))
    if not (choices and all(isinstance(choice.get("message"), dict) for choice in choices)):
        raise HttpFailure("malformed", "The reply has no `choices`, each with a `message`.")
    message, details = choices[0]["message"], None
    result: Any = message if calls_a_tool(message) else text_of(message)
    if not result and isinstance(message.get("refusal"), str):
        result = message["refusal"]
    if call.envelope.chat_request:
        # A tool call is a question to the client, so the next turn must come back to this peer.
        whole = completion | {"choices": choices}
        details = ReplyDetails(chat_completion=whole, needs_input=calls_a_tool(message))
    elif _should_be_json(call, result):
        details = ReplyDetails(result_is_json_text=True)
    return Reply(
        "ok",
        result,
        cost_usd=_cost_usd(call, request, completion),
        details=details,
        span_attributes=_span_attributes(completion, choices),
    )


def _should_be_json(call: Call, result: Any) -> bool:
    """Whether the caller's schema is for JSON, and the model's text holds some."""
    schema = call.envelope.response_schema
    if not (schema and schema.schema_type == "json" and isinstance(result, str)):
        return False
    try:
        return isinstance(read_json(result), dict | list)
    except MeshError:
        return False


def _cost_usd(call: Call, request: Json, completion: Json) -> Decimal | None:
    """The cost of the reported usage or, if none was reported, of an estimate from the bytes."""
    if (prices := call.peer.token_prices) is None:
        return None
    if (usage := TokenUsage.read(completion.get("usage"))) is None:
        messages = [choice.get("message") for choice in objects_in(completion.get("choices"))]
        usage = TokenUsage(input_tokens_in(request), len(write_json(messages)) // BYTES_PER_TOKEN)
        if limit := call.max_output_tokens:
            usage = usage._replace(output_tokens=min(usage.output_tokens, limit * len(messages)))
    return min(call.skill.cost_usd + usage.cost_usd(prices), Decimal(10**9))


def _span_attributes(completion: Json, choices: list[Json]) -> Json:
    """What OpenTelemetry's conventions for GenAI record of a response."""
    usage = TokenUsage.read(completion.get("usage"))
    return {
        "gen_ai.response.id": _name(completion.get("id")),
        "gen_ai.response.model": _name(completion.get("model")),
        "gen_ai.response.finish_reasons": [_name(c.get("finish_reason")) or "" for c in choices],
        "gen_ai.usage.input_tokens": usage and usage.input_tokens,
        "gen_ai.usage.output_tokens": usage and usage.output_tokens,
    }


def _name(value: Any) -> str | None:
    return value[:256] if isinstance(value, str) else None
