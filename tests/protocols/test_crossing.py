"""Any caller reaches any peer, under the same delivery rules."""

import asyncio
import json
from functools import partial
from typing import Any, NamedTuple

import pytest
from aiohttp import web

from intentmesh import sdk
from tests.hercules import agents as hercules
from tests.support import a2a
from tests.support.aws import pointed_at
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.mcp import McpPeer, delegate_by_mcp
from tests.support.meshes import as_caller, caller, peer, token_of
from tests.support.peers import ScriptedPeer

CAUSE = "the ink has run dry"


class Work:
    """The same work behind every protocol. `runs` holds what it was asked each time."""

    def __init__(self, clock):
        self.clock = clock
        self.runs = []

    async def __call__(self, value):
        self.runs.append(value)
        if value == "hang":
            skip_ahead(self.clock)
            await asyncio.Event().wait()
        if value == "fail":
            raise RuntimeError(CAUSE)
        return {"done": value}


async def _scripted(cleanup, work, read, succeeded, failed):
    async def behaviour(seen):
        try:
            return succeeded(await work(read(seen.json)["value"]))
        except RuntimeError as error:
            return failed(str(error))

    server = await ScriptedPeer(behaviour).start()
    cleanup.push_async_callback(server.stop)
    return server.url


async def envelope_peer(cleanup, work):
    return await _scripted(
        cleanup,
        work,
        lambda body: body["payload"],
        lambda result: {"status": "ok", "result": result},
        lambda cause: {"status": "error", "error": cause},
    )


async def http_peer(cleanup, work):
    return await _scripted(
        cleanup,
        work,
        lambda body: body,
        lambda result: result,
        lambda cause: web.json_response({"detail": cause}, status=500),
    )


async def hercules_peer(cleanup, work):
    return await _scripted(
        cleanup,
        work,
        lambda body: json.loads(body["payload"]),
        lambda result: hercules.response(result=json.dumps(result)),
        lambda cause: hercules.response("error", error=cause),
    )


async def lambda_peer(cleanup, work):
    invoke_api = await _scripted(
        cleanup,
        work,
        lambda event: event["payload"],
        lambda result: {"status": "ok", "result": result},
        lambda cause: web.json_response(
            {"errorMessage": cause}, headers={"X-Amz-Function-Error": "Unhandled"}
        ),
    )
    cleanup.enter_context(pointed_at(invoke_api))
    return "worker"


async def a2a_peer(version, cleanup, work):
    async def behaviour(context, task):
        await task.start_work()
        try:
            result = await work(context.message.parts[0].data.struct_value["value"])
        except RuntimeError as error:
            await a2a.fail(str(error))(context, task)
        else:
            await task.add_artifact([a2a.new_data_part(result)])
            await task.complete()

    return (await cleanup.enter_async_context(a2a.sdk_peer(behaviour, version=version))).url


async def mcp_peer(cleanup, work):
    server = await McpPeer(work).start()
    cleanup.push_async_callback(server.stop)
    return server.url


class Seen(NamedTuple):
    status: str  # the mesh's own
    state: Any  # as the caller's protocol puts it
    result: Any
    error: str
    replayed: bool | None  # None where the protocol cannot say


def _seen(answer, state, result):
    error = (answer.get("error") or {}).get("message", "")
    return Seen(answer["status"], state, result, error, answer["replayed"])


async def by_http(mesh, payload, **options):
    reply = await mesh.delegate("planner", payload=payload, **options)
    return _seen(reply.json(), reply.status_code, reply.json()["result"])


async def by_sdk(mesh, payload, idempotency_key, timeout_ms):
    async with sdk.AsyncClient(mesh.url, token_of("planner")) as client:
        try:
            answer = await client.delegate(
                "work", payload, key=idempotency_key, timeout_s=timeout_ms / 1000
            )
            kind = sdk.Result
        except sdk.DelegationError as error:
            answer, kind = error.answer, type(error)
    return _seen(answer.model_dump(), kind, answer.result)


async def by_a2a(version, mesh, payload, **options):
    fields = {"version": version, "headers": as_caller("planner"), "intent": "work"}
    state, result, answer = await a2a.delegate_over_a2a(
        mesh.url, payload=payload, **fields, **options
    )
    return _seen(answer, state, result)


async def by_mcp(mesh, payload, **options):
    answer = await delegate_by_mcp(mesh.url, "planner", intent="work", payload=payload, **options)
    return _seen(answer, answer["status"], answer.get("result"))


async def by_hercules(mesh, payload, idempotency_key, timeout_ms):
    """It sends each failed request three times, as Hercules does."""
    body = hercules.envelope(
        payload=json.dumps(payload),
        idempotency_key=idempotency_key,
        deadline=hercules.dotnet_time(timeout_ms / 1000),
    )
    reply = await hercules.call(mesh, body, hercules.api_key("planner"))
    status, _, error = (reply["error"] or "ok").partition(": ")
    return Seen(status, reply["status"], json.loads(reply["result"] or "null"), error, None)


_TASK_STATES = ("TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_UNSPECIFIED")
# How each caller sends, and its own words for success, failure and silence.
CALLERS = {
    "native": (by_http, (200, 502, 504)),
    "sdk": (by_sdk, (sdk.Result, sdk.PeerError, sdk.Unknown)),
    "a2a 1.0": (partial(by_a2a, "1.0"), _TASK_STATES),
    "a2a 0.3": (partial(by_a2a, "0.3"), _TASK_STATES),
    "mcp": (by_mcp, ("ok", "error", "unknown")),
    "hercules": (by_hercules, ("ok", "error", "timeout")),
}
PEERS = {
    "envelope": envelope_peer,
    "http": http_peer,
    "a2a 1.0": partial(a2a_peer, "1.0"),
    "a2a 0.3": partial(a2a_peer, "0.3"),
    "mcp": mcp_peer,
    "hercules": hercules_peer,
    "lambda": lambda_peer,
}


@pytest.mark.parametrize("to", PEERS)
@pytest.mark.parametrize("by", CALLERS)
async def test_success_failure_and_a_deadline_each_run_once_and_replay(
    start_mesh, cleanup, movable_clock, by, to
):
    work, (send, (succeeded, failed, silent)) = Work(movable_clock), CALLERS[by]
    entry = peer("worker", await PEERS[to](cleanup, work), protocol=to.split()[0])
    mesh = await start_mesh(peers=[entry], callers=[caller("planner")])

    for value, expected, cause in [
        ("succeed", ("ok", succeeded, {"done": "succeed"}), ""),
        ("fail", ("error", failed, None), CAUSE),
        ("hang", ("unknown", silent, None), "may have run"),
    ]:
        work.runs.clear()
        first = await send(mesh, {"value": value}, idempotency_key=value, timeout_ms=TIMEOUT_MS)
        assert (first.status, first.state, first.result) == expected
        assert cause in first.error
        assert not first.replayed
        assert work.runs == [value]

        again = await send(mesh, {"value": value}, idempotency_key=value, timeout_ms=TIMEOUT_MS)
        assert again == first._replace(replayed=None if by == "hercules" else True)
        assert work.runs == [value]
