"""A request that is sent by hand has one key, until someone asks for another."""

import asyncio

import pytest

from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import RESET, status

REFUND = {"intent": "work", "payload": {"order": 12345678901234567890, "why": "late"}}


@pytest.fixture
async def agent(start_peer):
    return await start_peer()


@pytest.fixture
async def client(start_mesh, agent):
    callers = [caller("ops", role="operator"), caller("app")]
    return await start_mesh(peers=[peer("a", agent)], callers=callers)


async def key_for(client, request, replace=""):
    query = {"replace": replace}
    reply = await client.post("/v1/keys", json=request, params=query, headers=as_caller("ops"))
    return reply.json()


async def send(client, request):
    """Send it as the console does: only if it has no earlier run."""
    given = await key_for(client, request)
    if not given["earlier"]:
        ids = {name: given[name] for name in ("idempotency_key", "conversation_id")}
        await client.delegate("ops", **request | ids)
    return given


async def test_only_other_words_or_another_payload_make_another_request(client, agent):
    await send(client, REFUND)
    reordered = {"payload": dict(reversed(REFUND["payload"].items()))}
    for edit in (reordered, {"max_cost_usd": 5}, {"classification": "public"}, {"sender": "app"}):
        earlier = (await send(client, REFUND | edit))["earlier"]
        assert (earlier["caller"], earlier["status"]) == ("ops", "ok")
    assert len(agent.calls) == 1
    await send(client, REFUND | {"payload": {"order": 12345678901234567891, "why": "late"}})
    assert len(agent.calls) == 2


async def test_a_number_counts_by_its_value_however_it_is_written(client, agent):
    for amounts in ([20, 0], [20.0, -0.0], [20.5, 0], [20, False]):
        await send(client, {"intent": "work", "payload": {"amounts": amounts}})
    assert [str(seen.json["payload"]["amounts"]) for seen in agent.calls] == [
        "[20, 0]",
        "[20.5, 0]",
        "[20, False]",
    ]


async def test_an_unknown_is_remembered_and_a_refusal_is_not(client, agent, movable_clock):
    agent.behaviour = status(429)
    first = await send(client, REFUND)
    assert await key_for(client, REFUND) == first
    movable_clock.advance(600)
    agent.behaviour = RESET
    await send(client, REFUND)
    movable_clock.advance(20 * 86_400)
    assert (await key_for(client, REFUND))["earlier"]["status"] == "unknown"


async def test_people_who_replace_one_key_at_once_get_one_new_key(client):
    old = (await send(client, REFUND))["idempotency_key"]
    given = await asyncio.gather(*(key_for(client, REFUND, old) for _ in range(4)))
    assert len({one["idempotency_key"] for one in given} | {old}) == 2


async def test_in_a_conversation_only_the_latest_turn_counts_as_a_repeat(client, agent):
    first = await send(client, {"intent": "work", "text": "yes"})
    turn = {"conversation_id": first["conversation_id"]}
    for text in ("yes", "more", "more ", "yes"):
        await send(client, turn | {"text": text})
    assert [seen.json["text"] for seen in agent.calls] == ["yes", "more", "yes"]


async def test_only_an_operator_gets_a_key(client):
    reply = await client.post("/v1/keys", json=REFUND, headers=as_caller("app"))
    assert reply.status_code == 403
