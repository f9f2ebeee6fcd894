"""Delegating, the dry run, and what follows a delegation."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from intentmesh.api.endpoint import Endpoint, Incoming, respond, respond_answer
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation import delegations
from intentmesh.delegation.delegate import delegate
from intentmesh.delegation.route import route
from intentmesh_core.model.answer import Answer, Decision
from intentmesh_core.model.envelope import Envelope, Name
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.values import Usd


class Whose(BaseModel, defer_build=True):
    caller: Name | None = Field(
        default=None, description="For operators, when callers share an id."
    )


class LateResult(BaseModel, defer_build=True):
    status: Literal["ok", "error"]
    result: Any = None
    error: str | None = None
    cost_usd: Usd | None = None


class Recorded(BaseModel, defer_build=True):
    status: Literal["ok"] = "ok"
    recorded: bool


async def _delegate(incoming: Incoming) -> Response:
    data = await incoming.json()
    try:
        envelope = incoming.envelope(data)
    except MeshError as error:
        given = data.get("request_id") if isinstance(data, dict) else None
        echoed = given[:256] if isinstance(given, str) else None
        return respond_answer(Answer.refusal(error, request_id=echoed))
    return respond_answer(
        await delegate(incoming.mesh, incoming.caller, envelope, incoming.context())
    )


async def _route(incoming: Incoming) -> Decision:
    return await route(incoming.mesh, incoming.caller, incoming.envelope(await incoming.json()))


async def _find_entry(incoming: Incoming) -> StoredDelegation:
    owner = incoming.query(Whose).caller
    return await delegations.lookup(
        incoming.mesh, incoming.caller, incoming.path("request_id"), owner
    )


async def _outcome(incoming: Incoming) -> Response:
    entry = await _find_entry(incoming)
    answer = await incoming.mesh.ledger.answer(entry)
    return respond(answer) if entry.record.final else respond(answer, 202, {"Retry-After": "1"})


async def _feedback(incoming: Incoming) -> Recorded:
    feedback = await incoming.parse(delegations.Feedback)
    await delegations.give_feedback(
        incoming.mesh, incoming.caller, incoming.path("request_id"), feedback
    )
    return Recorded(recorded=True)


async def _cancel(incoming: Incoming) -> Answer:
    return await delegations.cancel(incoming.mesh, await _find_entry(incoming))


async def _result(incoming: Incoming) -> Recorded:
    key, data = incoming.path("key"), await incoming.json()
    return Recorded(
        recorded=await delegations.post_result(incoming.mesh, incoming.caller, key, data)
    )


_ONE = "/v1/delegations/{request_id:path}"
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
        f"{_ONE}/feedback",
        _feedback,
        "Score a result, or name the right skill",
        body=delegations.Feedback,
        reply=Recorded,
    ),
    Endpoint(
        "POST",
        f"{_ONE}/cancel",
        _cancel,
        "Cancel a job that has not started",
        query=Whose,
        reply=Answer,
    ),
    Endpoint("GET", _ONE, _outcome, "The stored outcome", query=Whose, reply=Answer),
    Endpoint(
        "POST",
        "/v1/results/{key}",
        _result,
        "Post the result of accepted work",
        body=LateResult,
        reply=Recorded,
    ),
]
