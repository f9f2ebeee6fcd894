import asyncio
from typing import Annotated

import pytest
from mcp.server.mcpserver import Context, Image
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.mcp import McpPeer, delegate_by_mcp
from tests.support.meshes import caller

TOOLS = ["work", "shout", "add", "score", "draw", "locate"]
KINDS = pytest.mark.parametrize(
    "kind",
    [
        pytest.param({}, id="stateless revision"),
        pytest.param({"handshake": True}, id="session, events"),
        pytest.param({"handshake": True, "json_response": True}, id="session, json"),
        pytest.param({"handshake": True, "stateless_http": True}, id="no session"),
    ],
)


class Score(BaseModel):
    result: int


def add_tools(server):
    @server.tool(annotations=ToolAnnotations(idempotent_hint=True, read_only_hint=True))
    async def shout(words: str, ctx: Context, times: int = 1) -> str:
        """Repeat words loudly in capital letters."""
        await ctx.report_progress(1, 2)
        return words.upper() * times

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def score() -> Score:
        return Score(result=1)

    @server.tool()
    def draw():
        return Image(data=b"png", format="png")

    @server.tool()
    def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        return {"region": region}


@pytest.fixture
def join(cleanup, start_mesh):
    async def start(*behaviour, callers=(), **kind):
        tools = McpPeer(*behaviour, **kind)
        add_tools(tools.server)
        await tools.start()
        cleanup.push_async_callback(tools.stop)
        return tools, await start_mesh(peers=[tools.entry()], callers=callers)

    return start


def sessions_of(tools):
    """Only posts count: an idle session's event stream reconnects in its own time."""
    posts = [headers for headers in tools.requests if "content-type" in headers]
    return {headers.get("mcp-session-id") for headers in posts} - {None}


@KINDS
async def test_tools_are_skills_and_their_results_are_plain_values(join, kind):
    _, mesh = await join(**kind)
    listed = (await mesh.get("/v1/peers/tools")).json()
    assert listed["name"] == "official"
    assert [skill["id"] for skill in listed["skills"]] == TOOLS
    assert not any(skill["idempotent"] for skill in listed["skills"])
    for asked, result in [
        ({"intent": "work", "payload": {"value": [1]}}, {"value": [1]}),
        ({"intent": "add", "payload": {"a": 2, "b": 3}}, 5),
        ({"text": "repeat words loudly"}, "REPEAT WORDS LOUDLY"),
        ({"intent": "shout", "text": "a", "payload": {"times": 2}}, "AA"),
        ({"intent": "shout", "payload": "b"}, "B"),
        ({"intent": "score"}, {"result": 1}),
        ({"intent": "draw"}, {"content_type": "image/png", "base64": "cG5n"}),
        ({"intent": "locate", "payload": {"region": "Zürich"}}, {"region": "Zürich"}),
    ]:
        answer = (await mesh.delegate(**asked)).json()
        assert (answer["error"], answer["result"]) == (None, result)


@KINDS
async def test_a_failed_tool_is_an_error_with_its_cause_and_is_not_run_again(join, kind):
    def jam(value):
        raise ValueError("paper jam")

    tools, mesh = await join(jam, **kind)
    for _ in range(2):
        answer = await delegate_by_mcp(mesh.url, intent="work", idempotency_key="k")
        assert answer["status"] == "error"
        assert "paper jam" in answer["error"]["message"]
    assert len(tools.calls) == 1


@pytest.mark.parametrize("handshake", [False, True])
async def test_a_tool_that_outlasts_the_deadline_is_unknown(join, movable_clock, handshake):
    async def outlast():
        skip_ahead(movable_clock)
        await asyncio.sleep(60)

    tools, mesh = await join(lambda hang: outlast() if hang else {}, handshake=handshake)
    await mesh.delegate()
    answer = (await mesh.delegate(payload={"value": True}, timeout_ms=TIMEOUT_MS)).json()
    assert answer["status"] == "unknown"
    assert tools.calls == [None, True]


async def test_text_for_a_tool_with_several_arguments_is_not_sent(join):
    _, mesh = await join()
    answer = (await mesh.delegate(intent="add", text="two and three")).json()
    assert (answer["status"], answer["attempts"]) == ("invalid", [])
    assert "an object, with a, b" in answer["error"]["message"]


async def test_calls_share_a_session_and_renew_it_once_after_a_restart(join):
    tools, mesh = await join(handshake=True)
    for wave in range(2):
        tools.requests.clear()
        stale = 1 if wave else 0
        replies = await asyncio.gather(*(mesh.delegate(payload={"value": n}) for n in range(8)))
        assert [reply.json()["result"]["value"] for reply in replies] == list(range(8))
        assert len(sessions_of(tools)) == 1 + stale
        await tools.stop()
        await tools.start()
    assert sorted(tools.calls) == sorted([*range(8)] * 2)


async def test_callers_never_share_a_session(join):
    tools, mesh = await join(handshake=True, callers=[caller("x"), caller("y")])
    used = []
    for who in "xyx":
        await mesh.delegate(who)
        used.append(tools.requests[-1]["mcp-session-id"])
    assert used[0] == used[2] != used[1]


async def test_written_skills_need_no_discovery_and_can_be_renamed(cleanup, start_mesh):
    tools = await McpPeer().start()
    cleanup.push_async_callback(tools.stop)
    mesh = await start_mesh(peers=[tools.entry(skills=[{"id": "job", "remote_id": "work"}])])
    assert not tools.requests
    assert (await mesh.delegate(intent="job")).json()["result"] == {"value": None}
    assert tools.requests[-1]["x-delegation-depth"] == "1"
