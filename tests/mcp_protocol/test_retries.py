"""A proxy that sends a tool call again repeats no change. The client's next call is a new one."""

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
