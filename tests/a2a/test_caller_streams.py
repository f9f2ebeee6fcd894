"""A2A callers that stream and subscribe, and tasks that wait for a sign-in."""

import asyncio
import json

import pytest
from a2a.types import CancelTaskRequest, Message, Part, Role, SendMessageRequest
from a2a.types import SubscribeToTaskRequest as Subscribe
from aiohttp import web
from google.protobuf.json_format import MessageToDict

from intentmesh.api.a2a import streams
from tests.a2a.scripted import (
    a2a_peer,
    call,
    calls,
    chunk,
    error,
    events,
    params,
    send,
    state,
    task,
    update,
)
from tests.support.a2a import ask_then_book, hang, rpc, sdk_client, write
from tests.support.meshes import as_caller, caller, peer

VERSIONS = pytest.mark.parametrize("version", ["1.0", "0.3"])
SIGN_IN = task("AUTH_REQUIRED", says="Sign in, please")


@pytest.fixture(autouse=True)
def no_opening_for_slowness(monkeypatch):
    monkeypatch.setattr(streams, "QUIET_S", 60)


def request(text="go"):
    message = Message(message_id="m", role=Role.ROLE_USER, parts=[Part(text=text)])
    return SendMessageRequest(message=message, metadata={"intent": "work"})


def text_in(seen):
    """The text of the artifacts, as a client that follows the specification builds it."""
    artifacts = {}
    for each in (event["artifactUpdate"] for event in seen if "artifactUpdate" in event):
        id, text = each["artifact"]["artifactId"], each["artifact"]["parts"][0].get("text", "")
        artifacts[id] = artifacts[id] + text if each.get("append") else text
    return "".join(artifacts.values())


async def stream(mesh, method="SendStreamingMessage", given=None):
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": given or params()}
    async with mesh.stream("POST", "/a2a", json=body) as response:
        async for line in response.aiter_lines():
            if line.startswith("data:"):
                yield json.loads(line[5:])["result"]


@VERSIONS
async def test_the_official_client_gets_a_chunk_before_the_next_is_written(
    start_mesh, start_sdk_peer, version
):
    go_on, seen = asyncio.Event(), []
    agent = await start_sdk_peer(write("Hel", "lo", before_last=go_on), streaming=True)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    async with sdk_client(mesh.url, version=version, streaming=True) as client:
        async for event in client.send_message(request()):
            seen.append(MessageToDict(event))
            if text_in(seen) == "Hel":
                go_on.set()
    first, thinking, *_, last_chunk, last = seen
    assert (state(first["task"]), state(last["statusUpdate"])) == ("WORKING", "COMPLETED")
    assert thinking["statusUpdate"]["status"]["message"]["parts"] == [{"text": "thinking"}]
    assert (text_in(seen), last_chunk["artifactUpdate"]["lastChunk"]) == ("Hello", True)
    assert last["statusUpdate"]["status"]["message"]["parts"] == [{"text": "Hello"}]
    assert last["statusUpdate"]["metadata"]["intentmesh"]["peer"] == "a"


@VERSIONS
async def test_a_subscriber_on_another_instance_gets_the_whole_text(
    start_mesh, start_sdk_peer, version
):
    go_on, seen = asyncio.Event(), []
    agent = await start_sdk_peer(write("a", "b", "c", before_last=go_on), streaming=True)
    mesh, other = await start_mesh(peers=[a2a_peer("a", agent)]), await start_mesh()
    first = stream(mesh)
    task_id = (await anext(first))["task"]["id"]
    await first.aclose()
    async with sdk_client(other.url, version=version, streaming=True) as client:
        async for event in client.subscribe(Subscribe(id=task_id)):
            seen.append(MessageToDict(event))
            if text_in(seen) == "ab":
                go_on.set()
    assert (text_in(seen), state(seen[-1]["statusUpdate"])) == ("abc", "COMPLETED")
    assert (await call(mesh, "SubscribeToTask", {"id": task_id}))["code"] == -32004


async def test_a_retry_of_a_running_message_joins_its_stream(start_mesh, start_sdk_peer):
    go_on, given, seen = asyncio.Event(), params(), []
    agent = await start_sdk_peer(write("a", "b", before_last=go_on), streaming=True)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    first = stream(mesh, given=given)
    await anext(first)
    async for event in stream(mesh, given=given):
        seen.append(event)
        if text_in(seen):
            go_on.set()
    await first.aclose()
    assert (text_in(seen), len(agent.calls)) == ("ab", 1)


async def test_quick_work_that_streams_nothing_is_one_event(start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("p", await start_peer({"status": "ok", "result": "hi"}))])
    [only] = [event["task"] async for event in stream(mesh)]
    assert (state(only), only["artifacts"][0]["parts"]) == ("COMPLETED", [{"text": "hi"}])


async def test_quiet_work_shows_its_task_so_that_it_can_be_cancelled(
    start_mesh, start_sdk_peer, monkeypatch
):
    monkeypatch.setattr(streams, "QUIET_S", 0)
    agent = await start_sdk_peer(hang, streaming=True)
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    async with sdk_client(mesh.url, streaming=True) as client:
        async for event in client.send_message(request()):
            if event.HasField("task"):
                await agent.arrived.wait()
                await client.cancel_task(CancelTaskRequest(id=event.task.id))
    assert state(MessageToDict(event)["statusUpdate"]) == "CANCELED"


@pytest.mark.parametrize(
    ("after", "ending"), [([], "UNSPECIFIED"), ([update("FAILED")], "FAILED"), (["{"], "FAILED")]
)
async def test_half_an_answer_has_no_last_chunk(start_mesh, start_agent, after, ending):
    agent = await start_agent(stream=events(task("WORKING"), chunk("a"), *after), get=error(-32001))
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    _, half, last = [event async for event in stream(mesh)]
    assert (half["artifactUpdate"]["lastChunk"], state(last["statusUpdate"])) == (False, ending)


async def test_a_result_that_differs_from_the_chunks_replaces_them(start_mesh, start_agent):
    said = chunk("draft"), chunk("final", append=False), update("COMPLETED")
    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(stream=events(*said)))])
    assert text_in([event async for event in stream(mesh)]) == "final"


async def test_a_subscription_lasts_through_a_question(start_mesh, start_sdk_peer):
    mesh = await start_mesh(peers=[a2a_peer("a", await start_sdk_peer(ask_then_book))])
    asked = await send(mesh, "book")
    subscription = stream(mesh, "SubscribeToTask", {"id": asked["id"]})
    assert state((await anext(subscription))["task"]) == "INPUT_REQUIRED"
    await send(mesh, "Monday", taskId=asked["id"])
    rest = [event async for event in subscription]
    assert (text_in(rest), state(rest[-1]["statusUpdate"])) == ("booked for Monday", "COMPLETED")


async def test_a_refusal_is_a_plain_error_and_others_cannot_subscribe(start_mesh, start_agent):
    peers = [a2a_peer("a", await start_agent(send=task("INPUT_REQUIRED", says="?")))]
    mesh = await start_mesh(peers=peers, callers=[caller("ann"), caller("bob")])
    asked = await send(mesh, who="ann")
    assert (await call(mesh, "SubscribeToTask", {"id": asked["id"]}, "bob"))["code"] == -32001
    refused = await rpc(mesh, "SendStreamingMessage", params(taskId="none"), as_caller("ann"))
    assert refused.json()["error"]["code"] == -32001


@pytest.mark.parametrize(
    ("later", "ending"), [(task("COMPLETED", {"text": "done"}), "ok"), (task("FAILED"), "error")]
)
async def test_a_task_goes_on_after_a_sign_in(start_mesh, start_agent, later, ending):
    agent = await start_agent(send=SIGN_IN, get=[SIGN_IN, task("WORKING"), later])
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    asked = (await mesh.delegate(request_id="r")).json()
    assert asked["result"]["question"] == "Sign in, please"
    seen = [await mesh.outcome("r") for _ in range(4)]
    assert [each["result"] for each in seen[:2]] == [asked["result"]] * 2
    assert (seen[2]["status"], seen[2]["result"]) == (ending, "done" if ending == "ok" else None)
    assert (seen[3], len(calls(agent, "GetTask")), len(calls(agent))) == (seen[2], 3, 1)
    assert (await mesh.delegate(request_id="r")).json()["result"] == seen[2]["result"]


async def test_a_subscriber_sees_the_end_of_a_sign_in(start_mesh, start_agent):
    agent = await start_agent(send=SIGN_IN, get=[SIGN_IN, task("COMPLETED", {"text": "done"})])
    mesh = await start_mesh(peers=[a2a_peer("a", agent)])
    asked = await send(mesh)
    seen = [event async for event in stream(mesh, "SubscribeToTask", {"id": asked["id"]})]
    assert (state(seen[0]["task"]), text_in(seen)) == ("AUTH_REQUIRED", "done")
    assert state(await call(mesh, "GetTask", {"id": asked["id"]})) == "COMPLETED"


async def test_a_reply_names_the_extensions_that_the_peer_activated(start_mesh, start_agent):
    def answer(seen):
        headers = {"A2A-Extensions": "urn:one, urn:unasked"}
        return web.json_response(task("COMPLETED", {"text": "hi"}), headers=headers)

    mesh = await start_mesh(peers=[a2a_peer("a", await start_agent(send=answer))])
    reply = await rpc(mesh, "SendMessage", params(), {"A2A-Extensions": "urn:one,urn:two"})
    assert reply.headers["A2A-Extensions"] == "urn:one"


async def test_a_proxys_headers_shape_the_card_but_not_where_results_go(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("p", worker)], callers=[caller("ann")])
    headers = {
        "Host": "mesh.invalid",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "x.invalid",
    }
    card = (await mesh.get("/.well-known/agent-card.json", headers=headers)).json()
    assert card["supportedInterfaces"][0]["url"] == "https://mesh.invalid/a2a"
    await rpc(mesh, "SendMessage", params(), headers | as_caller("ann"))
    assert worker.calls[0].json["reply_to"].startswith(f"{mesh.url}/")
