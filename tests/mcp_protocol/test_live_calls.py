"""What passes between an MCP caller and a tool during a call, in each revision on each side."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from itertools import cycle

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context
from mcp_types import (
    AudioContent,
    CallToolResult,
    ElicitResult,
    EmbeddedResource,
    ImageContent,
    InputRequiredResult,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from intentmesh.api import sse
from intentmesh.protocols.mcp import wire
from tests.mcp_protocol.callers import MODES, connect, rpc
from tests.mcp_protocol.test_commands import entry, serve  # noqa: F401
from tests.support.a2a import ask_then_book, sdk_peer
from tests.support.mcp import McpPeer
from tests.support.meshes import as_caller, caller, eventually, peer

STREAMS = {"Accept": "application/json, text/event-stream"}
NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
MIXED = CallToolResult(
    content=[
        TextContent(text='{ "spaced":  1.50 }'),
        ImageContent(data="aW1hZ2U=", mime_type="image/png", annotations={"priority": 0.5}),
        AudioContent(data="YXVkaW8=", mime_type="audio/wav"),
        EmbeddedResource(resource=TextResourceContents(uri="file:///a.txt", text="a")),
        ResourceLink(uri="file:///b.txt", name="b"),
    ],
    structured_content={"pages": 2},
)


class Tools(McpPeer):
    def __init__(self, **options):
        super().__init__(**options)
        self.started, self.release, self.stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.answers = []

        @self.server.tool()
        def mixed(fails: bool = False) -> CallToolResult:
            self.calls.append("mixed")
            return MIXED.model_copy(update={"is_error": fails})

        @self.server.tool()
        async def slow(context: Context) -> str:
            self.started.set()
            for done in (0, 1, 4):
                await context.report_progress(done, 4, f"{done} done")
            try:
                await self.release.wait()
            except asyncio.CancelledError:
                self.stopped.set()
                raise
            return "finished"

        @self.server.tool()
        async def greet(context: Context, greeting: str) -> CallToolResult | InputRequiredResult:
            if context.session.protocol_version != wire.STATELESS:
                said = await context.session.elicit_form("Who?", NAME_FORM, context.request_id)
            elif not (said := (context.input_responses or {}).get("who")):
                form = {"message": "Who?", "requestedSchema": NAME_FORM}
                asked = {"who": {"method": "elicitation/create", "params": form}}
                return InputRequiredResult(input_requests=asked)
            self.answers.append(said.action)
            text = f"{greeting}, {said.content['name']}" if said.content else said.action
            return CallToolResult(content=[TextContent(text=text)])


@pytest.fixture
def start_tools(cleanup):
    async def start(**options):
        tools = await Tools(**options).start()
        cleanup.push_async_callback(tools.stop)
        cleanup.callback(tools.release.set)
        return tools

    return start


@pytest.fixture
async def tools(start_tools):
    return await start_tools()


@pytest.fixture
async def mesh(start_mesh, tools):
    return await start_mesh(peers=[tools.entry()])


def user(*said):
    """An elicitation callback, whose `asked` has each message."""
    replies = cycle(said)

    async def answer(context, params):
        answer.asked.append(params.message)
        return next(replies)

    answer.asked = []
    return answer


ADA = ElicitResult(action="accept", content={"name": "Ada"})


@asynccontextmanager
async def behind_balancer(meshes, **options):
    """A client of /mcp/tools whose requests go to each instance in turn."""
    ports = cycle(int(mesh.url.rpartition(":")[2]) for mesh in meshes)

    async def balance(request):
        request.url = request.url.copy_with(port=next(ports))

    async with (
        httpx2.AsyncClient(event_hooks={"request": [balance]}, timeout=60, trust_env=False) as http,
        Client(
            streamable_http_client(f"{meshes[0].url}/mcp/tools", http_client=http), **options
        ) as client,
    ):
        yield client


@MODES
@pytest.mark.parametrize("fails", [False, True])
async def test_content_arrives_as_it_was_sent_and_so_does_its_replay(mesh, tools, mode, fails):
    async with connect(f"{mesh.url}/mcp/tools", mode=mode) as client:
        for _ in range(2):
            key = {"intentmesh/idempotency_key": "k"}
            result = await client.call_tool("mixed", {"fails": fails}, meta=key)
            assert result.content == MIXED.content
            assert (result.structured_content, result.is_error) == ({"pages": 2}, fails)
    assert len(tools.calls) == 1


async def test_delegate_gives_the_content_after_an_answer_that_has_no_base64(mesh):
    async with connect(f"{mesh.url}/mcp") as client:
        result = await client.call_tool("delegate", {"intent": "mixed", "request_id": "r"})
        stored = await client.call_tool("get_result", {"request_id": "r"})
    assert result.content[1:] == stored.content[1:] == MIXED.content
    assert json.loads(result.content[0].text)["result"] == {"pages": 2}
    assert result.structured_content["result"]["pages"] == 2


async def test_an_old_revision_gets_only_blocks_that_it_has(mesh):
    called, headers = rpc("tools/call", name="mixed"), {"MCP-Protocol-Version": "2024-11-05"}
    result = (await mesh.post("/mcp/tools", json=called, headers=headers)).json()["result"]
    kinds = [block["type"] for block in result["content"]]
    assert kinds == ["text", "image", "resource", "resource", "text"]
    assert "structuredContent" not in result


@MODES
async def test_progress_arrives_while_the_tool_runs(mesh, tools, mode):
    seen = []

    async def on_progress(progress, total, message):
        seen.append((progress / total, message))
        if len(seen) == 3:
            tools.release.set()

    async with connect(f"{mesh.url}/mcp/tools", mode=mode) as client:
        result = await client.call_tool("slow", {}, progress_callback=on_progress)
    assert seen == [(0, "0 done"), (0.25, "1 done"), (1, "4 done")]
    assert result.content[0].text == "finished"


@pytest.mark.parametrize("meta", [{}, {"progressToken": 7}])
async def test_a_silent_call_is_kept_alive(start_mesh, start_peer, monkeypatch, meta):
    monkeypatch.setattr(sse, "KEEP_ALIVE_S", 0.01)
    release = asyncio.Event()

    async def wait(seen):
        await release.wait()
        return {"status": "ok", "result": "late"}

    mesh = await start_mesh(peers=[peer("a", await start_peer(wait))])
    called, lines = rpc("tools/call", name="work", _meta=meta), []
    async with mesh.stream("POST", "/mcp/tools", json=called, headers=STREAMS) as reply:
        async for line in reply.aiter_lines():
            lines.append(line)
            if (
                sum("notifications/progress" in each if meta else each[:1] == ":" for each in lines)
                == 3
            ):
                release.set()
    *notices, response = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    progress = [notice["params"]["progress"] for notice in notices]
    assert progress == sorted(set(progress))
    assert bool(progress) == bool(meta)
    assert response["result"]["content"][0]["text"] == "late"


async def test_a_quick_call_is_answered_in_plain_json(mesh):
    reply = await mesh.post("/mcp/tools", json=rpc("tools/call", name="work"), headers=STREAMS)
    assert not reply.json()["result"]["isError"]


@MODES
async def test_a_clients_cancel_stops_the_tool_from_any_instance(mesh, start_mesh, tools, mode):
    async with behind_balancer([mesh, await start_mesh()], mode=mode) as client:
        call = asyncio.create_task(client.call_tool("slow", {}))
        await tools.started.wait()
        call.cancel()
        await tools.stopped.wait()
        assert not (await client.call_tool("work", {})).is_error

    async def is_recorded():
        return '"cancelled"' in (await mesh.get("/v1/history")).text

    await eventually(is_recorded)


async def test_a_cancel_reaches_only_its_own_session_and_caller(start_mesh, tools):
    mesh = await start_mesh(peers=[tools.entry()], callers=[caller("ann"), caller("bob")])

    async def session(who):
        reply = await mesh.post("/mcp/tools", json=rpc("initialize"), headers=as_caller(who))
        return STREAMS | as_caller(who) | {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}

    own, other = await session("ann"), await session("ann")
    call = asyncio.create_task(
        mesh.post("/mcp/tools", json=rpc("tools/call", name="slow"), headers=own)
    )
    await tools.started.wait()
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    for headers in (other, own | as_caller("bob"), as_caller("ann")):
        assert (await mesh.post("/mcp/tools", json=notice, headers=headers)).status_code == 202
    await asyncio.sleep(0.4)  # the call looks for a notice twice in this time
    tools.release.set()
    assert "finished" in (await call).text


@pytest.mark.parametrize("is_stateless", [False, True])
async def test_keyed_work_outlives_a_lost_connection(mesh, tools, is_stateless):
    meta, headers = {"progressToken": 1}, dict(STREAMS)
    if is_stateless:
        meta |= {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {}}
        headers |= {"MCP-Protocol-Version": wire.STATELESS, "Mcp-Method": "tools/call"}
        headers["Mcp-Name"] = "delegate"
    asked = {"intent": "slow", "request_id": "r"}
    called = rpc("tools/call", name="delegate", arguments=asked, _meta=meta)
    async with mesh.stream("POST", "/mcp", json=called, headers=headers) as reply:
        assert "message" in await anext(reply.aiter_lines())
    await mesh.get("/healthz")
    tools.release.set()

    async def finished():
        return (await mesh.outcome("r"))["result"] == "finished"

    await eventually(finished)


@MODES
@pytest.mark.parametrize("handshake", [False, True])
async def test_a_tools_question_is_put_to_the_user(start_mesh, start_tools, mode, handshake):
    tools = await start_tools(handshake=handshake)
    mesh = await start_mesh(peers=[tools.entry()])
    answer = user(ADA, ElicitResult(action="decline"))
    async with connect(f"{mesh.url}/mcp/tools", mode=mode, elicitation_callback=answer) as client:
        results = [await client.call_tool("greet", {"greeting": "Hello"}) for _ in range(2)]
    assert [result.content[0].text for result in results] == ["Hello, Ada", "decline"]
    assert answer.asked == ["Who?", "Who?"]
    # A server that has both kinds of revision is called in the client's, as it would be directly.
    is_stateless = tools.requests[-1].get("mcp-protocol-version") == wire.STATELESS
    assert is_stateless == (mode == "auto" and not handshake)


ASKING_COMMAND = f"""
import os
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("asks", log_level="CRITICAL")

@server.tool()
async def greet(context: Context) -> str:
    said = await context.session.elicit_form("Who?", {NAME_FORM}, context.request_id)
    return said.content["name"] + str(os.getpid())

server.run()
"""


async def test_a_command_that_has_both_revisions_can_ask_during_its_call(serve, monkeypatch):  # noqa: F811
    monkeypatch.setattr("intentmesh.protocols.mcp.handshake.PROBE_S", 60)
    monkeypatch.setattr("intentmesh.protocols.mcp.peer.START_WAIT_S", 60)
    monkeypatch.setattr("intentmesh.components.registry.registry._APPLY_READ_S", 90)
    mesh = await serve(entry(sys.executable, "-c", ASKING_COMMAND))
    url = f"{mesh.url}/mcp/tools"
    async with connect(url, mode="legacy", elicitation_callback=user(ADA)) as client:
        first, second = [(await client.call_tool("greet", {})).content[0].text for _ in "12"]
    assert first.startswith("Ada")
    assert first == second  # one process ran both


@MODES
async def test_an_answer_may_come_through_another_instance(mesh, start_mesh, mode):
    meshes = [mesh, await start_mesh()]
    async with behind_balancer(meshes, mode=mode, elicitation_callback=user(ADA)) as client:
        result = await client.call_tool("greet", {"greeting": "Hello"})
    assert result.content[0].text == "Hello, Ada"


@MODES
async def test_a_repeated_key_does_not_ask_again(mesh, tools, mode):
    answer = user(ADA)
    asked = {"intent": "greet", "payload": {"greeting": "Hi"}, "idempotency_key": "k"}
    async with connect(f"{mesh.url}/mcp", mode=mode, elicitation_callback=answer) as client:
        first, again = [
            (await client.call_tool("delegate", asked)).structured_content for _ in "12"
        ]
    assert (first["result"], again["result"], again["replayed"]) == ("Hi, Ada", "Hi, Ada", True)
    assert (answer.asked, tools.answers) == (["Who?"], ["accept"])


@MODES
async def test_a_client_that_cannot_ask_gets_the_question_as_a_result(mesh, mode):
    async with connect(f"{mesh.url}/mcp/tools", mode=mode) as client:
        stopped = await client.call_tool("greet", {"greeting": "Hi"})
    assert (stopped.is_error, "It asks: Who?" in stopped.content[0].text) == (True, True)
    async with connect(f"{mesh.url}/mcp", mode=mode) as client:
        asked = await client.call_tool("delegate", {"intent": "greet", "text": "Hi"})
        follows = asked.structured_content["request_id"]
        done = await client.call_tool("delegate", {"follows": follows, "text": "Ada"})
    assert asked.structured_content["result"]["question"] == "Who?"
    assert done.structured_content["result"] == "Hi, Ada"


async def test_a_request_state_works_only_for_the_caller_who_got_it(start_mesh, tools):
    mesh = await start_mesh(peers=[tools.entry()], callers=[caller("ann"), caller("bob")])
    meta = {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {"elicitation": {}}}
    mirrors = {"MCP-Protocol-Version": wire.STATELESS, "Mcp-Method": "tools/call"}

    async def call(who, **more):
        called = rpc("tools/call", name="greet", arguments={"greeting": "Hi"}, _meta=meta, **more)
        headers = mirrors | as_caller(who) | {"Mcp-Name": "greet"}
        return (await mesh.post("/mcp/tools", json=called, headers=headers)).json()

    state = (await call("ann"))["result"]["requestState"]
    said = {"who": {"action": "accept", "content": {"name": "Ada"}}}
    for who, given in [("bob", state), ("ann", state + "x"), ("ann", 7)]:
        assert (await call(who, requestState=given, inputResponses=said))["error"]["code"] == -32602
    again = await call("ann", requestState=state, inputResponses={"who": 1})
    assert again["result"]["resultType"] == "input_required"
    for _ in range(2):
        done = await call("ann", requestState=state, inputResponses=said)
        assert done["result"]["content"][0]["text"] == "Hi, Ada"
    assert tools.answers == ["accept"]


@MODES
async def test_an_a2a_agents_question_is_a_form_with_one_field(start_mesh, mode):
    answer = user(ElicitResult(action="accept", content={"answer": "Friday"}))
    async with sdk_peer(ask_then_book, skill="book") as agent:
        desk = {"id": "desk", "url": agent.url, "protocol": "a2a", "trust": "trusted"}
        mesh = await start_mesh(peers=[desk])
        async with connect(
            f"{mesh.url}/mcp/tools", mode=mode, elicitation_callback=answer
        ) as client:
            result = await client.call_tool("book", {"text": "book a table"})
    assert (len(answer.asked), result.is_error) == (1, False)
    assert "Friday" in result.content[0].text
