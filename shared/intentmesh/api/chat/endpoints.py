"""POST /v1/chat/completions and GET /v1/models."""

from asyncio import CancelledError
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial

from starlette.responses import Response

from intentmesh.api.chat.chunks import Chunks
from intentmesh.api.chat.errors import answer_headers, error_body, respond_failure, respond_refusal
from intentmesh.api.chat.replies import completion_for, head_of
from intentmesh.api.chat.request import (
    AUTO,
    checked_request,
    envelope_fields,
    no_such_model,
    try_in,
)
from intentmesh.api.endpoint import ApiRequest, Endpoint, respond
from intentmesh.api.sse import KEEP_ALIVE_S, EventStream, frame
from intentmesh.components.ledger.runs import PassOn
from intentmesh.delegation.chat.history import ChatHistory
from intentmesh.delegation.chat.live import LiveOutput
from intentmesh.delegation.chat.retries import key_for
from intentmesh.delegation.delegate import delegate
from intentmesh.mesh import Mesh
from intentmesh_core.delivery.failures import own_fault
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import CHAT_REQUEST
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.policy.trust import usable_skills
from intentmesh_core.text.chat import Json


@dataclass(frozen=True, slots=True)
class _Exchange:
    """One request, and the ways to answer it."""

    mesh: Mesh
    chat: Json
    history: ChatHistory
    has_key: bool

    async def whole(self, answer: Answer) -> Response:
        if completion := await self._complete(answer):
            return respond(completion, headers=answer_headers(answer))
        return respond_failure(answer, has_key=self.has_key)

    async def streamed(self, live: LiveOutput) -> Response:
        # Hold the response back until there is output, so that a failure before it keeps its HTTP
        # status. After a long silence it starts anyway, as proxies close a silent connection.
        await live.until_begun(KEEP_ALIVE_S)
        if live.answering.done() and not live.has_begun:
            answer = live.answering.result()
            if completion_for(self.chat, answer, 0) is None:
                return await self.whole(answer)
        so_far = live.answer_so_far
        chunks = Chunks(head_of(self.chat, so_far, self.mesh.clock.now()))
        frames = self._frames(live, chunks, lambda text, _: response.send_now(chunks.text(text)))
        response: EventStream = EventStream(frames, answer_headers(so_far) if so_far else None)
        return response

    async def _frames(
        self, live: LiveOutput, chunks: Chunks, pass_on: PassOn
    ) -> AsyncGenerator[bytes, None]:
        frames = chunks.opening()  # it goes out in one write with the first output
        try:
            while output := await live.next(None if frames else pass_on):
                fragments, text = output
                if fragments:
                    frames += chunks.fragments(fragments)
                if text:
                    frames += chunks.text(text)
                if frames:
                    yield frames
                    frames = b""
        except (GeneratorExit, CancelledError):  # the client hung up, as when a person presses stop
            if so_far := live.answer_so_far:
                self.mesh.background.spawn(self.history.remember(self.mesh, None, so_far))
            raise
        streamed = live.text
        try:
            answer = live.answering.result()
            completion = await self._complete(answer, streamed)
        except Exception as error:  # the response has begun, so its last event must say so
            self.mesh.telemetry.fault(error)
            answer, completion = Answer.refusal(own_fault()), None
        if completion is None:
            yield frames + frame(error_body(answer))
        else:
            with_usage = bool((self.chat.get("stream_options") or {}).get("include_usage"))
            yield frames + chunks.rest_of(completion, streamed, with_usage=with_usage)

    async def _complete(self, answer: Answer, streamed: str = "") -> Json | None:
        """The completion, once the next turn can find its conversation. None for an error."""
        now, is_repeat = self.mesh.clock.now(), answer.replayed and not self.has_key
        completion = completion_for(self.chat, answer, now, streamed, is_repeat=is_repeat)
        if completion:
            await self.history.remember(self.mesh, completion["choices"][0]["message"], answer)
        elif streamed:  # a client may keep the part that it got, and go on from there
            await self.history.remember(self.mesh, None, answer)
        elif answer.error and answer.error.code == "peer_declined":
            await self.history.remember_declined(self.mesh)
        return completion


async def _chat(request: ApiRequest) -> Response:
    mesh, caller, body = request.mesh, request.caller, await request.body()
    chat = checked_request(read_json(body))
    envelope = request.envelope(envelope_fields(chat, request.catalogue, request.headers))
    history = ChatHistory(chat["messages"], [chat.get("user"), chat.get("safety_identifier")])
    key = envelope.idempotency_key
    if not key and (this_try := try_in(request.headers)):
        key = await key_for(mesh, caller.id, request.user, body, this_try)
    added = {"idempotency_key": key, "conversation_id": history.conversation_id, CHAT_REQUEST: chat}
    start = partial(delegate, mesh, caller, envelope.model_copy(update=added))
    context = replace(
        request.context(), held_turn=history.held, retry_scope=None if key else "chat"
    )
    exchange = _Exchange(mesh, chat, history, has_key=bool(key))
    if chat.get("stream"):
        return await exchange.streamed(LiveOutput(mesh, context, start))
    return await exchange.whole(await start(context))


def _models_for(request: ApiRequest) -> list[Json]:
    skills = usable_skills(request.catalogue, request.caller)
    described = {AUTO: "Chooses a skill by the words."}
    described |= {skill.id: skill.description for skill in skills if skill.id != AUTO}
    shared = {"object": "model", "created": 0, "owned_by": request.catalogue.identity.agent_id}
    return [{"id": id, **shared, "description": text} for id, text in described.items()]


async def _models(request: ApiRequest) -> Json:
    return {"object": "list", "data": _models_for(request)}


async def _model(request: ApiRequest) -> Json:
    for model in _models_for(request):
        if model["id"] == request.path("model"):
            return model
    raise no_such_model()


ENDPOINTS = [
    Endpoint("POST", "/v1/chat/completions", _chat, on_error=respond_refusal),
    Endpoint("GET", "/v1/models", _models, on_error=respond_refusal),
    Endpoint("GET", "/v1/models/{model:path}", _model, on_error=respond_refusal),
]
