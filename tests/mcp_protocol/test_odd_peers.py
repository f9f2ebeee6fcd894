import pytest

from intentmesh.protocols.mcp import wire
from tests.mcp_protocol.scripted import DONE, count, events, result, rpc_error, server
from tests.support.deadlines import TIMEOUT_MS, TIMEOUT_S, skipping_silence
from tests.support.meshes import peer
from tests.support.peers import HANG, RESET, status


@pytest.fixture
def join(start_peer, start_mesh):
    async def start(methods, **fields):
        scripted = await start_peer(server(methods))
        entry = peer("tools", scripted, protocol="mcp", **fields)
        return scripted, await start_mesh(peers=[entry])

    return start


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        pytest.param(status(200, "<html>"), "malformed", id="not JSON"),
        pytest.param(status(202), "malformed", id="empty"),
        pytest.param([], "malformed", id="a list"),
        pytest.param({"jsonrpc": "2.0", "id": 0, "result": DONE}, "malformed", id="another id"),
        pytest.param(result(None), "malformed", id="null result"),
        pytest.param(result({"content": [3]}), "malformed", id="odd block"),
        pytest.param(result({"content": [{"type": "text"}]}), "malformed", id="no text"),
        pytest.param(events("data: {\n\n"), "malformed", id="broken event"),
        pytest.param(events('data: {"method":"x"}\n\n'), "lost", id="stream ends early"),
        pytest.param(result({"isError": True, "content": 1}), "error", id="odd failure"),
        pytest.param(result({"resultType": "input_required"}), "malformed", id="asks for nothing"),
        pytest.param(rpc_error(-32602), "declined", id="bad arguments"),
        pytest.param(rpc_error(-32603), "failed", id="internal error"),
        pytest.param(rpc_error(-32602, "bad session", 400), "declined", id="tool blames a session"),
        pytest.param(rpc_error(-32601, http=404), "failed", id="404 from the tool"),
        pytest.param(rpc_error(wire.HEADER_MISMATCH, http=400), "error", id="header mismatch"),
        pytest.param(status(500, "session lost"), "failed", id="500"),
        pytest.param(status(429), "busy", id="429"),
        pytest.param(RESET, "lost", id="reset"),
    ],
)
async def test_a_tool_is_called_once_whatever_comes_back(join, reply, outcome):
    scripted, mesh = await join({"tools/call": reply})
    answer = (await mesh.delegate()).json()
    assert [attempt["outcome"] for attempt in answer["attempts"]] == [outcome]
    assert count(scripted, "tools/call") == 1
    assert not [line for line in mesh.mesh.telemetry.logs if line["level"] == "error"]


def saying(text, *others, **fields):
    return {"content": [{"type": "text", "text": text}, *others], **fields}


IMAGE = {"type": "image", "data": "UE5H", "mimeType": "image/png"}


@pytest.mark.parametrize(
    ("reply", "schema", "expected"),
    [
        (saying("[1]"), {"schema_type": "text"}, "[1]"),
        (saying("[1]"), {"json_schema": {"type": "string"}}, "[1]"),
        (saying("[1]"), {"json_schema": {"type": "array"}}, [1]),
        (saying("42"), {"json_schema": {"type": "integer"}}, 42),
        (saying("42"), None, "42"),
        (saying("done", structuredContent={}), None, "done"),
        (saying("done", structuredContent={}), {"json_schema": {"type": "object"}}, {}),
        (
            saying("A chart", IMAGE, structuredContent={"n": 1}),
            None,
            {"n": 1, "_content": [{"content_type": "image/png", "base64": "UE5H"}]},
        ),
        (saying("A chart", IMAGE, structuredContent={"n": 1}), {"schema_type": "json"}, {"n": 1}),
    ],
)
async def test_a_result_is_read_whole_and_as_the_caller_asked(join, reply, schema, expected):
    _, mesh = await join({"tools/call": result(reply)})
    assert (await mesh.delegate(response_schema=schema)).json()["result"] == expected


async def test_a_failure_without_text_gives_its_structured_reason(join):
    failure = {"isError": True, "content": [], "structuredContent": {"error": "Over quota"}}
    _, mesh = await join({"tools/call": result(failure)})
    assert "Over quota" in (await mesh.delegate()).json()["error"]["message"]


async def test_the_answer_is_found_among_other_events(join):
    stream = (
        ': ping\r\n\r\nid: 1\r\ndata:\r\n\r\ndata: {"method": "notifications/progress"}\r\n\r\n'
        'event: message\r\ndata: {"id": ID,\r\ndata: "result": {"content": '
        '[{"type": "text", "text": "a\u2028b"}, {"type": "text", "text": "[1]"}]}}'
    )
    _, mesh = await join({"tools/call": events(stream)})
    assert (await mesh.delegate()).json()["result"] == ["a\u2028b", [1]]


@pytest.mark.parametrize(
    "methods",
    [
        pytest.param({"initialize": HANG}, id="silent"),
        pytest.param({"initialize": RESET}, id="reset"),
        pytest.param({"initialize": status(500)}, id="500"),
        pytest.param({"initialize": status(404)}, id="404"),
        pytest.param({"initialize": rpc_error(-32602)}, id="refused"),
        pytest.param({"initialize": result({"protocolVersion": "1999"})}, id="unknown revision"),
        pytest.param({"notifications/initialized": status(502)}, id="502"),
        pytest.param({"tools/list": result({"tools": 1})}, id="odd list"),
    ],
)
async def test_a_failed_handshake_has_not_started_so_it_fails_over(
    start_peer, start_mesh, movable_clock, methods
):
    behaviour = skipping_silence(movable_clock, server(methods), TIMEOUT_S / 2)
    broken, spare = await start_peer(behaviour), await start_peer()
    peers = [
        peer("tools", broken, protocol="mcp", quality=1, trust="verified"),
        peer("spare", spare, quality=0.1),
    ]
    mesh = await start_mesh(peers=peers, router={"selection": "best"})
    answer = (await mesh.delegate(timeout_ms=TIMEOUT_MS)).json()
    assert [attempt["outcome"] for attempt in answer["attempts"]] == ["refused", "ok"]
    assert count(broken, "tools/call") == 0


@pytest.mark.parametrize("refusal", [status(404), status(400, "No valid session ID provided")])
async def test_a_session_is_renewed_only_once_in_an_attempt(join, refusal):
    scripted, mesh = await join({"tools/call": refusal})
    answer = (await mesh.delegate()).json()
    assert answer["attempts"][0]["outcome"] == "refused"
    assert count(scripted, "initialize") == count(scripted, "tools/call") == 2


async def test_a_warm_call_is_one_request(join):
    scripted, mesh = await join({})
    await mesh.delegate()
    scripted.calls.clear()
    assert (await mesh.delegate()).json()["result"] == "done"
    [seen] = scripted.calls
    assert seen.headers["Mcp-Session-Id"] == "s-1"
    assert seen.headers["MCP-Protocol-Version"] == "2025-06-18"


async def test_a_server_that_lists_nothing_still_runs_a_written_skill(join):
    scripted, mesh = await join({"tools/list": rpc_error(-32601)})
    assert (await mesh.delegate(intent="work", text="hello")).json()["result"] == "done"
    assert scripted.calls[-1].json["params"]["arguments"] == {"text": "hello"}


async def test_every_page_of_tools_is_read_and_odd_tools_are_skipped(join):
    pages = {
        None: {
            "tools": [{"name": "one", "description": 5}, 7, {"name": "a\nb"}],
            "nextCursor": "2",
        },
        "2": {"tools": [{"name": "two", "inputSchema": {"required": 1, "properties": []}}]},
    }
    _, mesh = await join(
        {"tools/list": lambda seen: result(pages[seen.json["params"].get("cursor")])(seen)},
        skills=[],
    )
    skills = (await mesh.get("/v1/peers/tools")).json()["skills"]
    assert [skill["id"] for skill in skills] == ["one", "two"]


async def test_an_endless_list_is_refused_with_its_cause(start_peer, start_mesh):
    endless = await start_peer(server({"tools/list": result({"tools": [], "nextCursor": "x"})}))
    mesh = await start_mesh()
    reply = await mesh.put("/v1/peers/tools", json={"url": endless.url, "protocol": "mcp"})
    assert reply.status_code == 400
    assert "did not end" in reply.json()["error"]["message"]


async def test_a_credential_that_a_tool_repeats_stays_out_of_the_answer(join, monkeypatch):
    monkeypatch.setenv("TOOLS_TOKEN", "sk-secret")
    failure = {"isError": True, "content": [{"type": "text", "text": "bad key sk-secret"}]}
    auth = {"type": "bearer", "token_env": "TOOLS_TOKEN"}
    _, mesh = await join({"tools/call": result(failure)}, auth=auth)
    assert "bad key [redacted]" in (await mesh.delegate()).text


async def test_a_callers_bad_token_is_not_held_against_the_server(join):
    _, mesh = await join({"server/discover": status(401)}, auth={"type": "forward"})
    answer = (await mesh.delegate(auth={"token": "expired"})).json()
    assert answer["attempts"][0]["outcome"] == "rejected"
