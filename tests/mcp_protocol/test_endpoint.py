import json

import pytest

from intentmesh.api.mcp.mesh_tools import TOOLS
from intentmesh.api.mcp.results import REPEATED_BYTES
from intentmesh.protocols.mcp import wire
from intentmesh_core.model.envelope import Envelope
from tests.support.mcp import delegate_by_mcp, mcp_client
from tests.support.meshes import as_caller, caller, peer, run_jobs

MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])
META = {wire.VERSION_KEY: wire.STATELESS, wire.CAPABILITIES_KEY: {}}
MIRRORS = {"MCP-Protocol-Version": wire.STATELESS, "Mcp-Method": "tools/call"}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def work(**more):
    return rpc("tools/call", name="delegate", arguments={"intent": "work"}, **more)


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


@pytest.fixture
async def mesh(start_mesh, worker):
    callers = [caller("planner"), caller("other", allow=["nothing"])]
    mesh = await start_mesh(peers=[peer("a", worker)], callers=callers)
    mesh.headers.update(as_caller("planner"))
    return mesh


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_the_official_client_lists_routes_delegates_and_replays(mesh, worker, mode, revision):
    asked = {"intent": "work", "payload": {"n": 1}, "idempotency_key": "k"}
    async with mcp_client(mesh.url, "planner", mode=mode) as client:
        assert client.protocol_version == revision
        tools = (await client.list_tools()).tools
        routed = await client.call_tool("route", {"intent": "work"})
        first = await client.call_tool("delegate", asked)
    assert [tool.name for tool in tools] == ["delegate", "route", "get_result", "search"]
    assert routed.structured_content["candidates"][0]["peer"] == "a"
    assert not first.is_error
    assert first.structured_content["result"] == {"n": 1}
    assert json.loads(first.content[0].text) == first.structured_content
    assert (await mesh.delegate("planner", **asked)).json()["replayed"]
    assert len(worker.calls) == 1


@MODES
async def test_a_job_is_read_with_get_result_by_its_caller_only(mesh, mode):
    queued = await delegate_by_mcp(
        mesh.url, "planner", mode=mode, intent="work", payload=5, respond_async=True
    )
    asked = {"request_id": queued["request_id"]}
    async with mcp_client(mesh.url, "planner", mode=mode) as client:
        waiting = await client.call_tool("get_result", asked)
        await run_jobs(mesh.mesh)
        done = await client.call_tool("get_result", asked)
    async with mcp_client(mesh.url, "other", mode=mode) as client:
        hidden = await client.call_tool("get_result", asked)
    assert (waiting.is_error, waiting.structured_content["status"]) == (False, "accepted")
    assert (done.is_error, done.structured_content["result"]) == (False, 5)
    assert hidden.is_error
    assert hidden.structured_content["error"]["code"] == "no_delegation"


@pytest.mark.parametrize(
    ("who", "tool", "arguments", "cause"),
    [
        ("planner", "delegate", {"intent": "work"}, "out of paper"),
        ("planner", "delegate", {"intent": "absent"}, "No peer offers"),
        ("planner", "delegate", {}, "give `intent`"),
        ("planner", "delegate", {"intent": "work", "sender": "other"}, "signed in as"),
        ("planner", "delegate", {"intent": "work", "auth": {"delegation_depth": 3}}, "max_depth"),
        ("other", "delegate", {"intent": "work"}, "may not use"),
        ("other", "route", {"intent": "work"}, "may not use"),
        ("planner", "get_result", {"request_id": 7}, "request_id"),
    ],
)
async def test_a_failure_has_is_error_and_its_cause(mesh, worker, who, tool, arguments, cause):
    worker.behaviour = {"status": "error", "error": "out of paper"}
    async with mcp_client(mesh.url, who) as client:
        result = await client.call_tool(tool, arguments)
    assert result.is_error
    assert cause in result.content[0].text


async def test_a_passing_refusal_says_when_to_try_again(mesh, worker):
    await worker.stop()
    answer = await delegate_by_mcp(mesh.url, "planner", intent="work")
    assert (answer["status"], answer["retry_after_s"]) == ("no_route", 1)


async def test_a_wrong_token_gets_401_as_a_json_rpc_error(mesh, worker):
    reply = await mesh.post("/mcp", json=work(), headers={"Authorization": "Bearer wrong"})
    assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (
        401,
        'Bearer error="invalid_token"',
    )
    assert reply.json()["error"]["data"]["code"] == "unauthenticated"
    assert not worker.calls


async def test_a_web_page_cannot_use_an_open_mesh(start_mesh, worker):
    mesh = await start_mesh(peers=[peer("a", worker)])
    reply = await mesh.post("/mcp", json=work(), headers={"Origin": "https://elsewhere.example"})
    assert reply.status_code == 403
    assert not worker.calls


@pytest.mark.parametrize("asked", [*wire.HANDSHAKES, "1999-01-01", ["odd"]])
async def test_initialize_agrees_on_the_asked_revision_or_offers_the_last(mesh, asked):
    reply = await mesh.post("/mcp", json=rpc("initialize", protocolVersion=asked))
    agreed = asked if asked in wire.HANDSHAKES else "2025-11-25"
    assert reply.json()["result"]["protocolVersion"] == agreed


async def test_a_bad_request_gets_its_json_rpc_error_and_runs_nothing(mesh, worker):
    named = MIRRORS | {"Mcp-Name": "delegate"}
    cases = [
        ("{", {}, 400, -32700),
        ([work()], {}, 400, -32600),
        (rpc("resources/list"), {}, 200, -32601),
        (rpc("ping", _meta=META), MIRRORS | {"Mcp-Method": "ping"}, 404, -32601),
        (rpc("tools/call", name=["delegate"]), {}, 200, -32602),
        (rpc("tools/call", name="delegate", arguments="work"), {}, 200, -32602),
        (work(), named, 400, -32602),
        (work(_meta=META), {}, 400, -32020),
        (work(_meta=META), MIRRORS | {"Mcp-Name": "route"}, 400, -32020),
        (work(_meta=META), MIRRORS | {"Mcp-Name": "=?base64?cm91dGU=?="}, 400, -32020),
        (work(_meta=META), MIRRORS | {"Mcp-Name": "=?base64?ZGVs*ZWdhdGU=?="}, 400, -32020),
        (work(_meta=META), named | {"MCP-Protocol-Version": "2025-11-25"}, 400, -32020),
        (work(_meta=META), named | {"MCP-Protocol-Version": "2099-01-01"}, 400, -32020),
        (work(), {"MCP-Protocol-Version": "2099-01-01"}, 400, -32022),
        (work() | {"id": None}, {}, 400, -32600),
        ({"jsonrpc": "2.0", "id": 1, "result": {}}, {}, 400, -32600),
    ]
    for body, headers, http, code in cases:
        content = body if isinstance(body, str) else json.dumps(body)
        reply = await mesh.post("/mcp", content=content, headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (http, code), body
    assert not worker.calls


async def test_a_name_in_base64_is_decoded(mesh, worker):
    encoded = MIRRORS | {"Mcp-Name": "=?base64?ZGVsZWdhdGU=?="}
    await mesh.post("/mcp", json=work(_meta=META), headers=encoded)
    assert len(worker.calls) == 1


@pytest.mark.parametrize("path", ["/mcp", "/mcp/tools"])
async def test_only_the_meshs_own_origin_may_call_even_with_a_token(mesh, path):
    for origin, http in [(mesh.url, 200), ("https://other.example", 403), ("null", 403), ("", 403)]:
        reply = await mesh.post(path, json=rpc("tools/list"), headers={"Origin": origin})
        assert reply.status_code == http, origin


async def test_arguments_are_read_as_models_send_them(mesh, worker):
    async def send(**arguments):
        called = rpc("tools/call", name="delegate", arguments={"intent": "work", **arguments})
        return (await mesh.post("/mcp", json=called)).json()["result"]

    for payload, meant in [
        ('{"name": "Ada"}', {"name": "Ada"}),
        ("[1]", [1]),
        ("[sic] as written", "[sic] as written"),
        ("12", "12"),
        *((blank, None) for blank in ("", " ", "null", {}, "{}")),
    ]:
        await send(text="hello", payload=payload, candidates='["a"]', auth="")
        assert worker.calls.pop().json.get("payload") == meant, payload
    assert "is not JSON" in (await send(payload='{"name": "Ada"'))["content"][0]["text"]
    assert not worker.calls


async def test_a_notification_runs_nothing_and_there_is_no_stream(mesh, worker):
    silent = {name: value for name, value in work().items() if name != "id"}
    assert (await mesh.post("/mcp", json=silent)).status_code == 202
    assert (await mesh.get("/mcp")).status_code == 405
    assert not worker.calls


async def test_the_trace_in_meta_reaches_the_peer(mesh, worker):
    await mesh.post("/mcp", json=work(_meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}))
    assert worker.calls[0].headers["traceparent"].startswith(f"00-{'a' * 32}-")


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-11-25"])
async def test_a_large_result_goes_out_once_where_the_revision_reads_it(mesh, worker, revision):
    large = "x" * REPEATED_BYTES
    worker.behaviour = {"status": "ok", "result": large}
    reply = await mesh.post("/mcp", json=work(), headers={"MCP-Protocol-Version": revision})
    assert reply.text.count(large) == 1
    assert (large in reply.json()["result"]["content"][0]["text"]) == (revision == "2025-03-26")


def test_delegate_describes_every_field_of_the_envelope():
    assert {*TOOLS[0]["inputSchema"]["properties"], "version"} == set(Envelope.model_fields)
