"""Endpoints to delegate, to explain a route, and to act on an earlier delegation."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.responses import Response

from intentmesh.api.endpoint import ApiRequest, Endpoint, respond, respond_answer
from intentmesh.api.sse import EventStream, frame, wants_events
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation import endings
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.events import Events, follow, stream
from intentmesh.delegation.learning.feedback import Feedback, give_feedback
from intentmesh.delegation.lookup import lookup
from intentmesh.delegation.route import route
from intentmesh.delegation.running.waiting import until_final
from intentmesh.delegation.search import SkillSearch, search
from intentmesh.delegation.sign_in import after_sign_in
from intentmesh_core.model.answer import Answer, Decision, Found
from intentmesh_core.model.envelope import Envelope, Name
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.values import Usd

_PAYLOAD = ("payload",)
LONGEST_WAIT_MS = 30_000  # proxies close a connection that is silent for much longer


class OwnerQuery(BaseModel, defer_build=True):
    caller: Name | None = Field(
        default=None, description="For operators, when callers share an id."
    )


class OutcomeQuery(OwnerQuery):
    wait_ms: int = Field(
        default=0, ge=0, le=LONGEST_WAIT_MS, description="How long to wait for the work to end."
    )


class LateResult(BaseModel, defer_build=True):
    status: Literal["ok", "error"]
    result: Any = None
    error: str | None = None
    cost_usd: Usd | None = None


class Recorded(BaseModel, defer_build=True):
    status: Literal["ok"] = "ok"
    recorded: bool


async def _delegate(request: ApiRequest) -> Response:
    data = await request.json(unparsed=_PAYLOAD)
    try:
        envelope = request.envelope(data)
    except MeshError as error:
        given = data.get("request_id") if isinstance(data, dict) else None
        echoed = given[:256] if isinstance(given, str) else None
        return respond_answer(Answer.refusal(error, request_id=echoed))
    context = request.context()
    start = partial(delegate, request.mesh, request.caller, envelope)
    if not wants_events(request.headers):
        return respond_answer(await start(context))

    def pass_on(text: str, id: int) -> bool:
        return response.send_now(_delta_frame(text, id))

    events = await stream(request.mesh, context, start, pass_on=pass_on)
    if isinstance(events, Answer):
        return respond_answer(events)
    response = EventStream(_frames(events))
    return response


def _delta_frame(text: str, id: int) -> bytes:
    """What `frame` makes of a delta, in a fraction of the time."""
    return b'id: %d\nevent: delta\ndata: {"text":%b}\n\n' % (id, to_json(text))


async def _frames(events: Events) -> AsyncGenerator[bytes, None]:
    async with aclosing(events):
        async for event in events:
            yield frame(event.json, event=event.name, id=event.id)


async def _events(request: ApiRequest) -> Response:
    last_id = request.headers.get("last-event-id", "").strip() or "0"
    if not (last_id.isascii() and last_id.isdecimal() and len(last_id) <= 16):
        raise invalid("bad_event_id", "Last-Event-ID: must be the `id` of an event, a number.")
    stored = await _find_delegation(request)
    return EventStream(_frames(follow(request.mesh, stored, int(last_id), request.context().until)))


async def _route(request: ApiRequest) -> Decision:
    envelope = request.envelope(await request.json(unparsed=_PAYLOAD))
    return await route(request.mesh, request.caller, envelope)


async def _search(request: ApiRequest) -> Found:
    return await search(request.mesh, request.caller, await request.parse(SkillSearch))


async def _find_delegation(request: ApiRequest) -> StoredDelegation:
    owner = request.query(OwnerQuery).caller
    return await lookup(
        request.mesh, request.caller, request.path("request_id"), owner, user=request.user
    )


async def _outcome(request: ApiRequest) -> Response:
    wait_ms = request.query(OutcomeQuery).wait_ms
    stored, token = await _find_delegation(request), request.headers.get("x-forwarded-token")
    if wait_ms and not request.context().until:  # behind a gateway, a wait is paid for by time
        stored = await until_final(request.mesh, stored, request.mesh.clock.now() + wait_ms / 1000)
    stored = await after_sign_in(request.mesh, request.catalogue, stored, token)
    answer = await request.mesh.ledger.answer(stored)
    return respond(answer) if stored.record.final else respond(answer, 202, {"Retry-After": "1"})


async def _feedback(request: ApiRequest) -> Recorded:
    feedback = await request.parse(Feedback)
    await give_feedback(request.mesh, request.caller, request.path("request_id"), feedback)
    return Recorded(recorded=True)


async def _cancel(request: ApiRequest) -> Answer:
    return await endings.cancel(request.mesh, await _find_delegation(request))


async def _result(request: ApiRequest) -> Recorded:
    key, data = request.path("key"), await request.json(unparsed=["result"])
    return Recorded(recorded=await endings.post_result(request.mesh, request.caller, key, data))


_DELEGATION_PATH = "/v1/delegations/{request_id:path}"
ENDPOINTS = [
    Endpoint(
        "POST",
        "/v1/delegate",
        _delegate,
        "Choose a peer, deliver at most once, and answer",
        body=Envelope,
        reply=Answer,
    ),
    Endpoint(
        "POST",
        "/v1/route",
        _route,
        "Explain what delegating would do",
        body=Envelope,
        reply=Decision,
    ),
    Endpoint(
        "POST",
        "/v1/search",
        _search,
        "Find the skills that fit some words",
        body=SkillSearch,
        reply=Found,
    ),
    Endpoint(
        "POST",
        f"{_DELEGATION_PATH}/feedback",
        _feedback,
        "Score a result, or name the right skill",
        body=Feedback,
        reply=Recorded,
    ),
    Endpoint(
        "POST",
        f"{_DELEGATION_PATH}/cancel",
        _cancel,
        "Stop a delegation that is queued or running",
        query=OwnerQuery,
        reply=Answer,
    ),
    Endpoint(
        "GET",
        f"{_DELEGATION_PATH}/events",
        _events,
        "Follow a delegation as server-sent events, after Last-Event-ID",
        query=OwnerQuery,
    ),
    Endpoint(
        "GET", _DELEGATION_PATH, _outcome, "The stored outcome", query=OutcomeQuery, reply=Answer
    ),
    Endpoint(
        "POST",
        "/v1/results/{key}",
        _result,
        "Post the result of accepted work",
        body=LateResult,
        reply=Recorded,
    ),
]
