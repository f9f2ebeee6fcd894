"""A tool's request for input, as a caller of any protocol meets it."""

import pytest
from mcp.server.mcpserver import Context
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.mcp.calls import QUESTION_S
from intentmesh.protocols.mcp.questions import responses_in
from intentmesh_core.model.envelope import Envelope
from tests.support.deadlines import skip_ahead
from tests.support.mcp import McpPeer
from tests.support.meshes import eventually


class Seats(BaseModel):
    seats: int


FORM = Seats.model_json_schema()
BOTH_REVISIONS = pytest.mark.parametrize("handshake", [False, True])


@pytest.fixture
def join(cleanup, start_mesh):
    async def start(handshake):
        tools = McpPeer(handshake=handshake)

        @tools.server.tool()
        async def book(day: str, ctx: Context) -> str | InputRequiredResult:
            if handshake:
                try:
                    seats = (await ctx.elicit("How many?", Seats)).data.seats
                finally:
                    tools.calls.append("asked")
            elif ctx.request_state == "asked":
                seats = ctx.input_responses["n"].content["seats"]
            else:
                params = ElicitRequestFormParams(message="How many?", requested_schema=FORM)
                requests = {"n": ElicitRequest(params=params)}
                return InputRequiredResult(input_requests=requests, request_state="asked")
            return f"{seats} seats on {day}"

        cleanup.push_async_callback((await tools.start()).stop)
        mesh = await start_mesh(peers=[tools.entry()])
        asked = await mesh.delegate(intent="book", payload={"day": "Monday"}, request_id="r")
        assert asked.json()["result"]["question"] == "How many?"
        return tools, mesh

    return start


async def answer(mesh, **envelope):
    reply = (await mesh.delegate(intent="book", follows="r", **envelope)).json()
    return reply["result"] or reply["error"]["message"]


@BOTH_REVISIONS
async def test_an_unclear_answer_is_refused_and_a_clear_one_reaches_the_tool(join, handshake):
    _, mesh = await join(handshake)
    assert "(seats)" in await answer(mesh, text="a few")
    assert await answer(mesh, text="4") == "4 seats on Monday"


async def test_any_instance_can_take_the_answer_in_the_stateless_revision(join, start_mesh):
    await join(handshake=False)
    assert await answer(await start_mesh(), payload={"seats": 2}) == "2 seats on Monday"


async def test_a_tool_that_cannot_ask_when_stateless_is_next_called_so_that_it_can(
    cleanup, start_mesh
):
    tools = McpPeer()

    @tools.server.tool()
    async def book(ctx: Context) -> int:
        tools.calls.append("began")
        return (await ctx.elicit("How many?", Seats)).data.seats

    cleanup.push_async_callback((await tools.start()).stop)
    mesh = await start_mesh(peers=[tools.entry()])
    assert "next call" in (await mesh.delegate(intent="book")).json()["error"]["message"]
    assert tools.calls == ["began"]
    await mesh.delegate(intent="book", request_id="r")
    assert await answer(mesh, text="4") == 4


async def test_a_held_call_takes_one_answer(join):
    tools, mesh = await join(handshake=True)
    await answer(mesh, text="4")
    assert "no longer waits" in await answer(mesh, text="5")
    assert tools.calls == ["asked"]


async def test_a_held_call_is_cancelled_when_no_answer_comes(join, movable_clock):
    tools, mesh = await join(handshake=True)
    skip_ahead(movable_clock, QUESTION_S)

    async def has_ended():
        return tools.calls

    await eventually(has_ended)
    assert "no longer waits" in await answer(mesh, text="4")


def accept(**content):
    return {"action": "accept", "content": content}


@pytest.mark.parametrize(
    ("fields", "said", "response"),
    [
        ({}, "Yes.", accept()),
        ({}, "no", {"action": "decline"}),
        ({}, "do not", None),
        ({}, None, None),
        ({"sure": {"type": "boolean"}}, "no", accept(sure=False)),
        ({"sure": {"type": "boolean"}}, "maybe", None),
        ({"name": {"type": "string"}}, "decline", accept(name="decline")),
        ({"name": {"type": "string"}}, {"action": "decline"}, {"action": "decline"}),
        ({"name": {"type": "string"}}, {"nmae": "Ada"}, None),
        ({"action": {"type": "string"}}, {"action": "cancel"}, accept(action="cancel")),
        ({"size": {"type": "string", "enum": ["S", "L"]}}, "M", None),
        ({"a": {"type": "string"}, "b": {"type": "string"}}, "which?", None),
        ({}, {"input_responses": {"q": {"action": "cancel"}}}, {"action": "cancel"}),
        ({}, {"input_responses": {"other": {"action": "cancel"}}}, None),
    ],
)
def test_an_answer_is_read_without_a_guess(fields, said, response):
    requests = {"q": {"params": {"requestedSchema": {"type": "object", "properties": fields}}}}
    envelope = Envelope(intent="book", payload=said)
    if response is None:
        with pytest.raises(HttpFailure, match="does not answer"):
            responses_in(envelope, requests)
    else:
        assert responses_in(envelope, requests) == {"q": response}
