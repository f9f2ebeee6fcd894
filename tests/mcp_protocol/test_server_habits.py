"""What real MCP servers do, and the official clients accept."""

import asyncio
import json

import pytest
from aiohttp import web
from mcp.server.mcpserver import Context
from mcp.shared.inbound import find_invalid_x_mcp_header

from intentmesh.hosts.serve.mcp_servers import ToolListWatch
from intentmesh.hosts.serve.server import listening
from intentmesh.protocols.mcp import handshake, http_link, wire
from intentmesh.protocols.mcp.tools import Tool, has_valid_headers, skills_of
from tests.mcp_protocol.scripted import DONE, count, events, method_of, result, rpc_error, server
from tests.support.mcp import McpPeer
from tests.support.meshes import eventually, peer
from tests.support.peers import HANG, status

STRING = {"type": "string"}
STATELESS = {"server/discover": result({"supportedVersions": [wire.STATELESS]})}


def tool(name="work", **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "inputSchema": schema}


def in_turn(*steps):
    """Answer each request with the next step, and with the last one from then on."""
    left = list(steps)
    return lambda seen: (left.pop(0) if len(left) > 1 else left[0])(seen)


@pytest.fixture
def join(start_peer, start_mesh):
    async def start(methods, **fields):
        scripted = await start_peer(server(methods))
        return scripted, await start_mesh(peers=[peer("tools", scripted, protocol="mcp", **fields)])

    return start


async def outcome(mesh, **envelope):
    answer = (await mesh.delegate(**envelope)).json()
    return answer["result"] if answer["status"] == "ok" else answer["status"]


async def skill_ids(mesh):
    return [skill["id"] for skill in (await mesh.get("/v1/peers/tools")).json()["skills"]]


async def test_a_server_that_ignores_the_probe_gets_the_handshake(join, monkeypatch):
    monkeypatch.setattr(handshake, "PROBE_S", 0.01)
    _, mesh = await join({"server/discover": HANG})
    assert await outcome(mesh) == "done"


async def test_a_slow_stateless_server_is_not_taken_for_an_old_one(join, monkeypatch):
    monkeypatch.setattr(handshake, "PROBE_S", 0)
    _, mesh = await join(STATELESS | {"initialize": rpc_error(wire.UNSUPPORTED_VERSION, http=400)})
    assert await outcome(mesh) == "done"


async def test_an_answer_counts_while_its_stream_stays_open(join):
    async def endless(id):
        yield f"data: {json.dumps({'jsonrpc': '2.0', 'id': id, 'result': DONE})}\n\n".encode()
        await asyncio.Event().wait()

    def call(seen):
        return web.Response(body=endless(seen.json["id"]), content_type="text/event-stream")

    _, mesh = await join({"tools/call": call})
    assert await outcome(mesh) == "done"


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(lambda seen: [result(DONE)(seen)], id="a batch"),
        pytest.param(
            lambda seen: result(DONE)(seen) | {"id": str(seen.json["id"])}, id="id as text"
        ),
        pytest.param(
            events('event: ping\ndata: x\n\ndata: {"id": ID, "result": %s}\n\n' % json.dumps(DONE)),  # noqa: UP031
            id="another kind of event",
        ),
    ],
)
async def test_an_answer_in_an_unusual_form_is_read(join, reply):
    _, mesh = await join({"tools/call": reply})
    assert await outcome(mesh) == "done"


async def test_a_broken_stream_is_resumed_and_the_tool_is_not_called_again(join, monkeypatch):
    monkeypatch.setattr(http_link, "RECONNECT_S", 0)

    def get(seen):
        if seen.headers.get("Last-Event-ID") != "7":
            return web.Response(status=405)
        [call] = [one for one in scripted.calls if method_of(one) == "tools/call"]
        return events(f'data: {{"id": ID, "result": {json.dumps(DONE)}}}\n\n')(call)

    scripted, mesh = await join({"tools/call": events("id: 7\ndata:\n\n"), None: get})
    assert await outcome(mesh) == "done"
    assert count(scripted, "tools/call") == 1


@pytest.mark.parametrize(
    "refusal",
    [
        rpc_error(-32603, "Session not found", 500),
        rpc_error(-32000, "Who are you?"),
        rpc_error(-32602, "Invalid request parameters"),
        status(401),
        status(410),
        status(503, "no such session"),
    ],
)
async def test_a_dead_session_costs_one_call_however_it_is_refused(join, refusal):
    scripted, mesh = await join({})
    await mesh.delegate()
    usual = scripted.behaviour

    def restarted(seen):
        if method_of(seen) == "initialize":
            scripted.behaviour = usual
        return (refusal if "Mcp-Session-Id" in seen.headers else usual)(seen)

    scripted.behaviour = restarted
    assert await outcome(mesh) != "done"
    assert await outcome(mesh) == "done"
    assert count(scripted, "tools/call") == 3


async def test_a_tools_failure_does_not_cost_the_session_its_state(join):
    scripted, mesh = await join({"tools/call": in_turn(status(500), result(DONE))})
    assert [await outcome(mesh), await outcome(mesh)] == ["error", "done"]
    assert count(scripted, "initialize") == 1


async def test_a_removed_peers_session_is_deleted(join, movable_clock):
    scripted, mesh = await join({})
    await mesh.delegate()
    scripted.calls.clear()
    await mesh.delete("/v1/peers/tools")
    movable_clock.advance(120)

    async def deleted():
        await mesh.get("/v1/peers")
        return [seen.headers["Mcp-Session-Id"] for seen in scripted.calls]

    assert await eventually(deleted) == ["s-1"]


@pytest.mark.parametrize(
    ("after_empty", "offered"),
    [
        pytest.param(result({"tools": [tool("two")]}), ["one", "two"], id="a second page"),
        pytest.param(result({"tools": [tool("one")], "nextCursor": ""}), ["one"], id="the first"),
        pytest.param(rpc_error(-32602), ["one"], id="refused"),
    ],
)
async def test_an_empty_cursor_is_tried(join, after_empty, offered):
    pages = in_turn(result({"tools": [tool("one")], "nextCursor": ""}), after_empty)
    _, mesh = await join({"tools/list": pages}, skills=[])
    assert await skill_ids(mesh) == offered


async def test_a_redirect_is_followed_only_within_the_origin(start_peer, start_mesh):
    usual, other = server({}), await start_peer()
    moves = {"/mcp": "/mcp/", "/away": other.url}

    def behaviour(seen):
        return (status(307, Location=moves[seen.path]) if seen.path in moves else usual)(seen)

    scripted, mesh = await start_peer(behaviour), await start_mesh()
    near, far = [
        await mesh.put("/v1/peers/tools", json={"url": scripted.url + path, "protocol": "mcp"})
        for path in ("mcp", "away")
    ]
    assert near.status_code == 200
    assert other.url in far.json()["error"]["message"]
    assert not other.calls


async def test_a_call_that_lacks_a_new_header_is_sent_again_with_it(join):
    lists = [{"tools": [tool(zone=zone)]} for zone in (STRING, STRING | {"x-mcp-header": "Zone"})]

    def call(seen):
        has_it = "Mcp-Param-Zone" in seen.headers
        return (result(DONE) if has_it else rpc_error(wire.HEADER_MISMATCH, http=400))(seen)

    _, mesh = await join(
        STATELESS | {"tools/list": in_turn(*map(result, lists)), "tools/call": call}
    )
    assert await outcome(mesh, payload={"zone": "a"}) == "done"


@pytest.mark.parametrize(
    ("properties", "is_valid"),
    [
        ({"a": {"properties": {"b": STRING | {"x-mcp-header": "B"}}}}, True),
        ({"x-mcp-header": STRING | {"default": {"x-mcp-header": 1}}}, True),
        ({"a": STRING | {"x-mcp-header": "My Zone"}}, False),
        ({"a": STRING | {"x-mcp-header": ""}}, False),
        ({"a": {"type": "number", "x-mcp-header": "A"}}, False),
        ({"a": {"items": STRING | {"x-mcp-header": "A"}}}, False),
        ({"a": STRING | {"x-mcp-header": "A"}, "b": STRING | {"x-mcp-header": "a"}}, False),
    ],
)
def test_header_marks_are_judged_as_the_official_client_judges_them(properties, is_valid):
    listed = tool(**properties)
    assert has_valid_headers(listed) == is_valid
    assert (find_invalid_x_mcp_header(listed["inputSchema"]) is None) == is_valid


@pytest.mark.parametrize(
    ("schema", "argument"),
    [
        ({"$ref": "#/$defs/Text"}, "query"),
        ({"allOf": [{"$ref": "#/$defs/Text"}]}, "query"),
        ({"oneOf": [{"type": "null"}, STRING]}, "query"),
        ({"enum": ["a", "b"]}, "query"),
        ({"$ref": "#/properties/query"}, None),
        ({"$ref": "http://127.0.0.1:1/text.json"}, None),
    ],
)
def test_text_fills_a_string_however_the_schema_says_so(schema, argument):
    listed = tool(query=schema)
    listed["inputSchema"]["$defs"] = {"Text": STRING}
    assert Tool.listed(listed).text_argument == argument


@pytest.mark.parametrize(
    ("hints", "effect"),
    [
        ({}, None),
        ({"readOnlyHint": True, "destructiveHint": True}, "read"),
        ({"destructiveHint": False}, "write"),
        ({"readOnlyHint": False}, "destructive"),
        ({"readOnlyHint": "true"}, "destructive"),
    ],
)
def test_a_tools_effect_comes_from_its_hints(hints, effect):
    [skill] = skills_of([tool() | {"annotations": hints | {"idempotentHint": True}}])
    assert (skill.own_effect, skill.idempotent) == (effect, False)
    assert skill.input_schema == tool()["inputSchema"]


async def test_an_unknown_kind_of_result_is_no_success(join):
    _, mesh = await join(STATELESS | {"tools/call": result(DONE | {"resultType": "deferred"})})
    assert await outcome(mesh) == "error"


@pytest.mark.parametrize(
    ("second", "ending"),
    [(result(DONE), "done"), (status(429), "unknown"), (status(400, "bad session"), "unknown")],
)
async def test_a_call_goes_on_from_its_state_and_never_starts_again(join, second, ending):
    first = result({"resultType": "input_required", "requestState": "step-1"})
    scripted, mesh = await join(STATELESS | {"tools/call": in_turn(first, second)})
    assert await outcome(mesh) == ending
    calls = [seen.json["params"] for seen in scripted.calls if method_of(seen) == "tools/call"]
    assert [params.get("requestState") for params in calls] == [None, "step-1"]


async def test_the_older_sse_transport_works(cleanup, start_mesh):
    tools = McpPeer()
    url = await cleanup.enter_async_context(listening(tools.server.sse_app()))
    mesh = await start_mesh(peers=[tools.entry(url=f"{url}/sse")])
    assert await outcome(mesh, payload={"value": 1}) == {"value": 1}


@pytest.mark.parametrize("handshake", [False, True])
async def test_a_changed_list_of_tools_is_noticed(cleanup, start_mesh, handshake):
    tools = McpPeer(handshake=handshake)

    @tools.server.tool()
    async def grow(ctx: Context) -> None:
        tools.server.add_tool(lambda: "new", name="grown")
        await (ctx.session.send_tool_list_changed() if handshake else ctx.notify_tools_changed())

    cleanup.push_async_callback((await tools.start()).stop)
    mesh = await start_mesh(peers=[tools.entry()])
    watch = ToolListWatch(mesh.mesh)
    cleanup.push_async_callback(watch.stop)
    await mesh.delegate(intent="grow")

    async def is_offered():
        await watch.poll()
        return "grown" in await skill_ids(mesh)

    await eventually(is_offered)
