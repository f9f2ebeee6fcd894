"""Finding tools: `search`, and the server at /mcp/tools."""

import json
import re

import pytest

from intentmesh.api.mcp import skill_tools
from intentmesh.api.mcp.skill_tools import tool_name
from tests.mcp_protocol.callers import MODES, connect, rpc
from tests.support.meshes import as_caller, caller, peer

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
SKILLS = [
    {"id": "order-status", "description": "Track an order.", "effect": "read", "idempotent": True},
    {"id": "open-ticket", "description": "Open a ticket about an order.", "effect": "write"},
    {"id": "refund", "description": "Refund an order.", "input_schema": ORDER},
    {"id": "shop.count", "description": "Count stock.", "input_schema": {"type": "string"}},
]


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    hidden = peer("new", worker, trust="unverified", skills=[{"id": "refund-an-order"}])
    callers = [caller("ann"), caller("bob", allow=["order-status"])]
    shop = peer("shop", worker, skills=SKILLS, effect=None)
    mesh = await start_mesh(peers=[shop, hidden], callers=callers)
    mesh.headers.update(as_caller("ann"))
    return mesh


@MODES
async def test_search_gives_the_same_skills_over_http_and_mcp(mesh, mode):
    found = (await mesh.post("/v1/search", json={"text": "refund an order", "limit": 2})).json()
    async with connect(f"{mesh.url}/mcp", "ann", mode=mode) as client:
        result = await client.call_tool("search", {"query": "refund an order", "limit": 2})
    assert result.structured_content == json.loads(result.content[0].text) == found
    best, second = found["skills"]
    assert best.pop("confidence") > second["confidence"]
    assert best == {
        "intent": "refund",
        "description": "Refund an order.",
        "effect": "destructive",
        "input_schema": ORDER,
    }


async def test_search_keeps_to_what_the_caller_may_use_as_the_catalogue_changes(
    mesh, start_mesh, worker, movable_clock
):
    async def found(who):
        asked = {"text": "refund an order", "limit": 50}
        reply = await mesh.post("/v1/search", json=asked, headers=as_caller(who))
        return {skill["intent"] for skill in reply.json()["skills"]}

    assert "refund-an-order" not in await found("ann")
    assert await found("bob") <= {"order-status"}
    trusted = peer("new", worker, skills=[{"id": "refund-an-order"}])
    await start_mesh(peers=[trusted], callers=[caller("ann")])
    movable_clock.advance(5)
    assert await found("ann") == {"refund-an-order"}


async def test_a_bad_search_names_its_field(mesh):
    for asked, field in [
        ({}, "text"),
        ({"text": " "}, "text"),
        ({"text": "a", "limit": 0}, "limit"),
    ]:
        reply = await mesh.post("/v1/search", json=asked)
        assert (reply.status_code, field in reply.json()["error"]["message"]) == (400, True)
    reply = await mesh.post("/mcp", json=rpc("tools/call", name="search", arguments={}))
    assert reply.json()["result"]["isError"]
    assert "query" in reply.json()["result"]["content"][0]["text"]


@MODES
async def test_each_usable_skill_is_a_tool_with_its_annotations(mesh, mode):
    async with connect(f"{mesh.url}/mcp/tools", "ann", mode=mode) as client:
        tools = {tool.title or tool.name: tool for tool in (await client.list_tools()).tools}
    hints = {
        id: (hint.read_only_hint, hint.destructive_hint, hint.idempotent_hint)
        for id, tool in tools.items()
        if (hint := tool.annotations)
    }
    assert hints == {
        "order-status": (True, False, True),
        "open-ticket": (False, False, False),
        "refund": (False, True, False),
        "shop.count": (False, True, False),
    }
    assert tools["refund"].input_schema == ORDER
    assert tools["shop.count"].input_schema["properties"] == {"payload": {"type": "string"}}


async def test_a_caller_neither_sees_nor_calls_a_skill_that_it_may_not_use(mesh, worker):
    mesh.headers.update(as_caller("bob"))
    listed = (await mesh.post("/mcp/tools", json=rpc("tools/list"))).json()["result"]
    assert [tool["name"] for tool in listed["tools"]] == ["order-status"]
    for name in ("refund", "absent"):
        reply = await mesh.post("/mcp/tools", json=rpc("tools/call", name=name))
        assert reply.json()["error"]["code"] == -32602
    assert not worker.calls


@MODES
async def test_arguments_reach_the_peer_and_its_result_comes_back_alone(mesh, worker, mode):
    async with connect(f"{mesh.url}/mcp/tools", "ann", mode=mode) as client:
        refunded = await client.call_tool("refund", {"order": 7})
        counted = await client.call_tool(tool_name("shop.count"), {"payload": "pens"})
        await client.call_tool("open-ticket", {"text": "It is late."})
        await client.call_tool("open-ticket", {"topic": "late"})
        unfit = await client.call_tool("refund", {"order": "seven"})
    assert refunded.structured_content == json.loads(refunded.content[0].text) == {"order": 7}
    assert refunded.meta["intentmesh/answer"]["peer"] == "shop"
    assert (counted.content[0].text, counted.structured_content) == ("pens", None)
    sent = [(call.json.get("text"), call.json.get("payload")) for call in worker.calls[2:]]
    assert sent == [("It is late.", None), (None, {"topic": "late"})]
    assert unfit.is_error
    assert "$.order" in unfit.content[0].text


async def test_a_key_in_meta_makes_a_call_run_once(mesh, worker):
    meta = {"intentmesh/idempotency_key": "k"}
    called = rpc("tools/call", name="refund", arguments={"order": 7}, _meta=meta)
    first, again = [(await mesh.post("/mcp/tools", json=called)).json()["result"] for _ in "12"]
    assert first["content"] == again["content"]
    assert again["_meta"]["intentmesh/answer"]["replayed"]
    assert len(worker.calls) == 1


async def test_a_call_that_awaits_approval_says_so(start_mesh, worker):
    mesh = await start_mesh(peers=[peer("a", worker, skills=[{"id": "pay", "approval": True}])])
    async with connect(f"{mesh.url}/mcp/tools") as client:
        held = await client.call_tool("pay", {})
    assert held.structured_content["status"] == "accepted"
    assert f"intentmesh result {held.structured_content['request_id']}" in held.content[0].text
    assert not worker.calls


async def test_confirm_shows_its_choices_with_their_schemas(start_mesh, worker):
    mesh = await start_mesh(peers=[peer("shop", worker, skills=SKILLS, effect="destructive")])
    async with connect(f"{mesh.url}/mcp") as client:
        asked = await client.call_tool("delegate", {"text": "Refund an order."})
    assert asked.is_error
    assert json.loads(asked.content[0].text)["choices"][0]["input_schema"] == ORDER
    assert not worker.calls


async def test_every_id_gets_a_valid_name_that_calls_that_skill(start_mesh, worker):
    ids = ["a.b", "a b", "a_b", "a/b", "перевод", "翻訳", "x" * 200, "x" * 201]
    imitator = peer("late", worker, tool_name("a.b"))
    mesh = await start_mesh(peers=[peer("a", worker, skills=[{"id": id} for id in ids]), imitator])
    async with connect(f"{mesh.url}/mcp/tools") as client:
        tools = (await client.list_tools()).tools
        for tool in tools:
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name)
            await client.call_tool(tool.name, {})
            assert worker.calls[-1].json["intent"] == (tool.title or tool.name)
    assert sorted(tool.title or tool.name for tool in tools) == sorted(ids)


async def test_pages_hold_each_tool_once(mesh, monkeypatch):
    monkeypatch.setattr(skill_tools, "PAGE_TOOLS", 3)
    async with connect(f"{mesh.url}/mcp/tools", "ann") as client:
        first = await client.list_tools()
        last = await client.list_tools(cursor=first.next_cursor)
    assert (len(first.tools), len(last.tools), last.next_cursor) == (3, 1, None)
    assert len({tool.name for tool in first.tools + last.tools}) == 4
    reply = await mesh.post("/mcp/tools", json=rpc("tools/list", cursor="made up"))
    assert reply.json()["error"]["code"] == -32602


@MODES
async def test_one_odd_schema_does_not_spoil_the_list(start_mesh, worker, mode):
    schemas = [
        {"type": "object", "properties": [], "required": "a"},
        {"properties": {"any": True, "zone": {"type": "string", "x-mcp-header": "Zone"}}},
        {"type": ["string", "null"]},
        {"type": "object", "$schema": 7},
    ]
    skills = [{"id": f"s{n}", "input_schema": schema} for n, schema in enumerate(schemas)]
    mesh = await start_mesh(peers=[peer("a", worker, skills=skills)])
    async with connect(f"{mesh.url}/mcp/tools", mode=mode) as client:
        tools = (await client.list_tools()).tools
    assert len(tools) == len(schemas)
    assert tools[1].input_schema["properties"] == {"any": {}, "zone": {"type": "string"}}


@pytest.mark.parametrize(
    ("content_type", "revision", "block"),
    [
        ("image/png", "2025-11-25", "image"),
        ("audio/wav", "2025-11-25", "audio"),
        ("audio/wav", "2024-11-05", "resource"),
        ("application/pdf", "2025-11-25", "resource"),
    ],
)
async def test_any_peers_binary_result_is_a_content_block(
    mesh, worker, content_type, revision, block
):
    worker.behaviour = {"status": "ok", "result": {"content_type": content_type, "base64": "AAAA"}}
    headers = {"MCP-Protocol-Version": revision}
    reply = await mesh.post(
        "/mcp/tools", json=rpc("tools/call", name="open-ticket"), headers=headers
    )
    assert [each["type"] for each in reply.json()["result"]["content"]] == [block]
    assert reply.text.count("AAAA") == 1


async def test_delegate_runs_no_skill_whose_input_is_outside_the_payload(mesh, worker):
    async with connect(f"{mesh.url}/mcp", "ann") as client:
        for asked in [
            {"intent": "open-ticket", "arguments": {"order": 7}},
            {"intent": "refund", "order": 7},
        ]:
            result = await client.call_tool("delegate", asked)
            assert "goes in `payload`" in result.structured_content["error"]["message"]
        assert not worker.calls
        result = await client.call_tool("delegate", {"intent": "open-ticket", "sessionId": "s"})
    assert not result.is_error
