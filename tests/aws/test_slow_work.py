"""Work that outlasts the gateway, through the handlers. Each request arrives with 1 s left."""

import asyncio
import time

import pytest
from aiohttp import web

from intentmesh.hosts.aws.gateway import GATEWAY_LIMIT_S
from tests.a2a.scripted import params
from tests.aws.functions import Functions
from tests.mcp_protocol.callers import rpc
from tests.running.helpers import KEYED, SSE, FedPeer, Reader, tries
from tests.support.aws import aws_error
from tests.support.meshes import caller, eventually, peer

LOOKUP = "/v1/delegations/r"


@pytest.fixture
async def agent(fresh, cleanup):
    agent = await FedPeer().start()
    cleanup.push_async_callback(agent.stop)
    await fresh.apply({"peers": [peer("agent", agent)], "callers": [caller("planner")]})
    return agent


@pytest.fixture
async def other(fresh):
    """Further instances. Lambda sends no request to one that is still working."""
    functions = Functions(fresh.moto, fresh.aws, fresh.settings)
    yield functions
    await asyncio.to_thread(functions.close)


async def hurried(functions, method, path, body=None, headers=None):
    await functions.http("GET", "/v1/delegations/warm-up", "planner")
    began_ms = (time.time() - GATEWAY_LIMIT_S + 1) * 1000
    return await functions.http(
        method, path, "planner", body, headers=headers, requestTimeEpoch=began_ms
    )


async def outcome(functions, status, request_id="r"):
    async def check():
        answer = (await functions.http("GET", f"/v1/delegations/{request_id}", "planner")).json()
        return answer["status"] == status and answer

    return await eventually(check)


@pytest.mark.parametrize("key", [{"idempotency_key": "k"}, {}], ids=["keyed", "no key"])
async def test_a_slow_call_is_accepted_in_time_and_runs_once(fresh, other, agent, key):
    request = {"intent": "work", **key}
    reply = await hurried(fresh, "POST", "/v1/delegate", request)
    assert (reply.status_code, reply.json()["status"]) == (202, "accepted")
    request_id = reply.json()["request_id"]
    assert tries(await outcome(other, "accepted", request_id)) == [("agent", "running")]
    if key:
        assert (await other.delegate(**request)).json()["status"] == "in_progress"
    agent.finish()
    assert (await outcome(other, "ok", request_id))["result"] == "done"
    if key:
        assert (await other.delegate(**request)).json()["replayed"]
    assert len(agent.calls) == 1


async def test_an_emulator_may_send_requests_to_an_instance_that_still_works(fresh, agent):
    for request_id in ("r", "s"):
        assert (await fresh.delegate(intent="work", request_id=request_id, wait_ms=0)).is_success
    await outcome(fresh, "accepted")
    agent.finish()
    agent.finish()
    assert [len((await outcome(fresh, "ok", id))["attempts"]) for id in "rs"] == [1, 1]


async def test_accepted_work_can_be_cancelled_from_another_instance(fresh, other, agent):
    assert (await fresh.delegate(wait_ms=0, **KEYED)).status_code == 202
    await agent.arrived.wait()
    answer = (await other.http("POST", f"{LOOKUP}/cancel", "planner", {})).json()
    assert (answer["status"], answer["started"]) == ("cancelled", True)
    await agent.was_hung_up_on()


async def test_a_stream_comes_in_batches_with_no_gap_and_no_repeat(fresh, other, agent):
    agent.say("one ")
    first = Reader(await hurried(fresh, "POST", "/v1/delegate", KEYED, SSE))
    assert (await first.answer())["status"] == "accepted"
    text, last_id = first.text, first.heard[-2].id

    async def read_on(functions):
        nonlocal text, last_id
        headers = {"Last-Event-ID": str(last_id)}
        reader = Reader(await hurried(functions, "GET", f"{LOOKUP}/events", headers=headers))
        answer = await reader.answer()
        text, last_id = text + reader.text, [last_id, *(each.id for each in reader.heard)][-2]
        return answer

    for word, functions in (("two ", other), ("three ", fresh)):
        agent.say(word)
        while word not in text:
            assert (await read_on(functions))["status"] == "accepted"
    agent.say("four")
    agent.finish("one two three four")
    while (answer := await read_on(other))["status"] == "accepted":
        pass
    assert text == answer["result"] == "one two three four"


@pytest.mark.parametrize("respond_async", [False, True], ids=["call", "job"])
async def test_a_late_result_replaces_unknown(fresh, other, agent, respond_async):
    await fresh.delegate(timeout_ms=3000, respond_async=respond_async, **KEYED)
    await fresh.run_jobs()
    await outcome(other, "unknown")
    agent.finish()
    assert ((await outcome(other, "ok"))["result"], len(agent.calls)) == ("done", 1)


async def test_a_hung_peer_holds_only_so_many_instances(fresh, other, agent, monkeypatch):
    monkeypatch.setenv("INTENTMESH_WORKERS", "1")
    await fresh.delegate(timeout_ms=1500, **KEYED)

    async def is_listening():
        return fresh.hosts["ingest"].mesh.health.in_flight("late results")

    await eventually(is_listening)
    assert (await other.delegate(intent="work", timeout_ms=1500)).json()["status"] == "unknown"
    assert await agent.was_hung_up_on() == 1
    agent.finish()
    await outcome(other, "ok")


async def test_a_result_that_the_store_refuses_at_first_is_not_lost(fresh, other, agent, moto):
    refused = []

    def refuse_once(request, forward):
        if request.operation == "PutItem" and b"call#" in request.body and not refused:
            refused.append(request)
            return aws_error("AccessDeniedException")
        return forward()

    await fresh.delegate(wait_ms=1000, **KEYED)
    moto.intercept = refuse_once
    agent.finish()
    assert ((await outcome(other, "ok"))["result"], len(refused)) == ("done", 1)


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_an_a2a_caller_gets_a_working_task_and_then_its_result(fresh, other, agent, method):
    version = {"A2A-Version": "1.0"}
    agent.say("do")
    sent = await hurried(fresh, "POST", "/a2a", rpc(method, **params()), version)
    assert "TASK_STATE_WORKING" in sent.text and "TASK_STATE_COMPLETED" not in sent.text
    agent.finish()

    async def completed():
        listed = await other.http("POST", "/a2a", "planner", rpc("ListTasks"), headers=version)
        return "TASK_STATE_COMPLETED" in listed.text

    await eventually(completed)
    assert len(agent.calls) == 1


async def test_an_mcp_caller_gets_an_id_to_ask_for_the_result_by(fresh, other, agent):
    call = rpc("tools/call", name="delegate", arguments=KEYED)
    result = (await hurried(fresh, "POST", "/mcp", call)).json()["result"]
    assert not result["isError"] and '"status":"accepted"' in result["content"][0]["text"]
    agent.finish()
    await outcome(other, "ok")
    ask = rpc("tools/call", name="get_result", arguments={"request_id": "r"})
    assert '\\"result\\":\\"done\\"' in (await other.http("POST", "/mcp", "planner", ask)).text


async def test_a_hercules_caller_retries_and_gets_the_result(fresh, other, agent):
    request = {"requestId": "r", "intent": "work", "payload": "x"}
    assert (await hurried(fresh, "POST", "/api/mesh/intent", request)).json()["status"] == "timeout"
    agent.finish()
    await outcome(other, "ok")
    again = (await other.http("POST", "/api/mesh/intent", "planner", request)).json()
    assert (again["status"], len(agent.calls)) == ("ok", 1)


async def test_a_stuck_request_does_not_last_until_the_functions_timeout(fresh, agent, monkeypatch):
    monkeypatch.setattr("intentmesh.hosts.aws.gateway.STUCK_S", 0)
    monkeypatch.setattr("intentmesh.delegation.delegate.admit", lambda *_: asyncio.Event().wait())
    assert (await hurried(fresh, "POST", "/v1/delegate", KEYED)).status_code == 500


async def test_without_its_extension_a_function_leaves_no_work_behind(
    fresh, agent, start_peer, monkeypatch
):
    refusing = await start_peer(lambda seen: web.Response(status=403))
    monkeypatch.setenv("AWS_LAMBDA_RUNTIME_API", f"127.0.0.1:{refusing.port}")
    await hurried(fresh, "POST", "/v1/delegate", KEYED | {"wait_ms": 0})
    assert fresh.hosts["ingest"].mesh.runs.tasks == []
    assert (await fresh.http("GET", LOOKUP, "planner")).json()["status"] in ("unknown", "timeout")
