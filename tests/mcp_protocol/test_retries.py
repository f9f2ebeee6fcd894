"""A proxy that sends a tool call again repeats no change. The client's next call is a new one."""

import json

import pytest

from tests.support.meshes import peer

CALLS = {
    "/mcp": {"name": "delegate", "arguments": {"intent": "work", "payload": {"n": 1}}},
    "/mcp/tools": {"name": "work", "arguments": {"payload": {"n": 1}}},
}


@pytest.mark.parametrize("path", CALLS)
async def test_a_call_that_is_sent_again_in_its_session_runs_once(start_mesh, start_peer, path):
    worker = await start_peer()
    one = await start_mesh(peers=[peer("a", worker, effect="destructive")])
    two = await start_mesh()

    async def new_session():
        hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
        return (await one.post(path, json=hello)).headers["Mcp-Session-Id"]

    async def runs_after(mesh, session, id):
        call = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": CALLS[path]}
        reply = await mesh.post(path, json=call, headers={"Mcp-Session-Id": session})
        assert not reply.json()["result"]["isError"]
        return len(worker.calls)

    session = await new_session()
    assert await runs_after(one, session, 1) == 1
    assert await runs_after(two, session, 1) == 1
    assert await runs_after(one, session, 2) == 2
    assert await runs_after(one, await new_session(), 1) == 3


async def delegating_in_a_session(mesh):
    hello = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
    session = {"Mcp-Session-Id": (await mesh.post("/mcp", json=hello)).headers["Mcp-Session-Id"]}

    async def delegate(id, **arguments):
        params = {"name": "delegate", "arguments": arguments}
        call = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
        reply = await mesh.post("/mcp", json=call, headers=session)
        return json.loads(reply.json()["result"]["content"][0]["text"])

    return delegate


async def test_a_turn_that_is_sent_again_counts_once(start_mesh, start_peer):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("a", worker, effect="write")])
    delegate = await delegating_in_a_session(mesh)
    answers = [await delegate(id, intent="work", conversation_id="c") for id in (1, 1, 2)]
    assert [answer["turn"]["number"] for answer in answers] == [1, 1, 2]
    assert len(worker.calls) == 2


async def test_a_yes_that_is_sent_again_gets_the_same_answer(start_mesh, start_peer):
    worker = await start_peer()
    skills = [{"id": "pay", "keywords": ["pay"], "effect": "destructive"}]
    delegate = await delegating_in_a_session(
        await start_mesh(peers=[peer("a", worker, skills=skills)])
    )
    assert (await delegate(1, text="Pay the bill", conversation_id="c"))["status"] == "confirm"
    for _ in range(2):
        assert (await delegate(2, text="yes", intent="pay", conversation_id="c"))["status"] == "ok"
    assert [seen.json["text"] for seen in worker.calls] == ["Pay the bill"]
