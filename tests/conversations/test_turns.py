"""A turn stays or moves with its subject, in the same way for every kind of caller."""

import asyncio

import pytest

from intentmesh.sdk import AsyncClient
from tests.conversations.agents import FLIGHT, REFUND, WEATHER, entry, say, send
from tests.support.meshes import caller, run_jobs

SECOND, ROME = "yes, the second one", "now book a flight to Rome"
TURNS = [FLIGHT, SECOND, REFUND, ROME]
EXPECTED = [
    ("travel", FLIGHT),
    ("travel", f"{FLIGHT} / {SECOND}"),
    ("billing", REFUND),
    ("travel", f"{FLIGHT} / {SECOND} / {ROME}"),
]


@pytest.mark.parametrize("link", ["conversation_id", "follows", "contextId", "named contextId"])
async def test_a_turn_stays_moves_and_returns_to_the_peers_own_context(mesh, start_mesh, link):
    instances, got, moves, last = [mesh, await start_mesh()], [], [], {}
    for number, text in enumerate(TURNS):
        at = instances[number % 2]
        if link.endswith("contextId"):
            context_id = last.get("contextId") if link == "contextId" else "c"
            last = await send(at, f"m-{number}", text, contextId=context_id)
            answer = last["metadata"]["intentmesh"]
            answer["result"] = last["artifacts"][0]["parts"][0]["text"]
        else:
            name = "c" if link == "conversation_id" else last.get("request_id")
            answer = last = (await at.delegate(text=text, **{link: name})).json()
        got.append((answer["peer"], answer["result"]))
        moves.append(answer.get("turn", {}).get("move"))
    assert got == EXPECTED
    assert moves[1:] == ["stayed", "moved", "returned"]


async def test_the_answer_a_dry_run_and_history_say_why(mesh):
    await say(mesh, FLIGHT)
    for _ in range(2):  # a dry run is no turn
        decision = (await mesh.route(text=SECOND, conversation_id="c")).json()
        assert (decision["intent"], decision["turn"]["number"]) == ("flights", 2)
        assert decision["turn"]["move"] == "stayed"
    answer = await say(mesh, REFUND, request_id="r")
    assert (answer["turn"]["move"], answer["turn"]["conversation_id"]) == ("moved", "c")
    assert "'refunds'" in answer["turn"]["reason"]
    [row] = (await mesh.get("/v1/history?request_id=r")).json()["delegations"]
    assert answer["turn"]["reason"] in (await mesh.get(f"/v1/history/{row['id']}")).text


async def test_a_conversation_keeps_to_one_of_several_peers(start_mesh, travel, billing):
    mesh = await start_mesh(peers=[entry("a", travel, "flights"), entry("b", billing, "flights")])
    answers = [await say(mesh, text) for text in [FLIGHT, *[SECOND] * 9]]
    assert len({answer["peer"] for answer in answers}) == 1
    decision = (await mesh.route(text=SECOND, conversation_id="c")).json()
    assert [one["peer"] for one in decision["candidates"]] == [answers[0]["peer"]]


async def test_a_conversation_is_private_to_its_caller_and_user(start_mesh, start_peer):
    agent = await start_peer()
    peers = [entry("travel", agent, "flights", "refunds", protocol="envelope")]
    mesh = await start_mesh(peers=peers, callers=[caller("ann"), caller("bob")])
    owners = [("ann", None), ("ann", "user-1"), ("ann", "user-2"), ("bob", None), ("bob", "user-1")]
    for who, token in owners:
        assert (await say(mesh, SECOND, who, auth={"token": token}))["status"] == "no_route"
        await say(mesh, FLIGHT, who, auth={"token": token})
        assert (await say(mesh, SECOND, who, auth={"token": token}))["status"] == "ok"
    names = [seen.json["conversation_id"] for seen in agent.calls]
    assert names[::2] == names[1::2]
    assert len(set(names)) == len(owners)


async def test_a_peer_is_told_only_of_its_own_turns(start_mesh, start_peer):
    first, second = await start_peer(), await start_peer()
    mesh = await start_mesh(
        peers=[
            entry("travel", first, "flights", protocol="envelope"),
            entry("billing", second, "refunds", protocol="envelope"),
        ]
    )
    await mesh.delegate(text=FLIGHT, request_id="1")
    await mesh.delegate(text=REFUND, request_id="2", follows="1")
    await mesh.delegate(text=ROME, request_id="3", follows="2")
    assert [seen.json["follows"] for seen in first.calls + second.calls] == [None, "1", None]


async def test_a_retry_replays_and_does_not_take_the_conversation_back(mesh, travel):
    await say(mesh, FLIGHT)
    first = await say(mesh, SECOND, idempotency_key="k")
    await say(mesh, REFUND)
    again = await say(mesh, SECOND, idempotency_key="k")
    assert (again["replayed"], again["result"], len(travel.calls)) == (True, first["result"], 2)
    after = await say(mesh, "thanks")
    assert (after["peer"], after["turn"]["number"]) == ("billing", 4)
    elsewhere = await say(mesh, SECOND, conversation_id="other", idempotency_key="k")
    assert elsewhere["status"] == "conflict"


async def test_a_job_is_a_turn_before_and_after_it_runs(mesh):
    await say(mesh, REFUND)
    assert (await say(mesh, FLIGHT, respond_async=True))["status"] == "accepted"
    assert (await mesh.route(text=SECOND, conversation_id="c")).json()["intent"] == "flights"
    await run_jobs(mesh.mesh)
    await say(mesh, SECOND, respond_async=True, request_id="r")
    await run_jobs(mesh.mesh)
    assert (await mesh.outcome("r"))["result"] == f"{FLIGHT} / {SECOND}"


async def test_turns_that_come_at_once_are_all_kept(mesh, start_mesh):
    other = await start_mesh()
    await asyncio.gather(say(mesh, FLIGHT), say(other, REFUND))
    assert (await say(mesh, ROME))["result"] == f"{FLIGHT} / {ROME}"
    assert (await say(mesh, REFUND))["result"] == f"{REFUND} / {REFUND}"


@pytest.fixture
async def strict(start_mesh, travel, billing):
    refunds = entry("billing", billing, "refunds", effect="destructive")
    return await start_mesh(peers=[entry("travel", travel, "flights"), refunds])


async def test_a_move_to_a_destructive_skill_is_confirmed_and_runs_once(strict, billing):
    await say(strict, FLIGHT)
    assert (await say(strict, REFUND))["status"] == "confirm"
    done, again = [await say(strict, "yes", request_id="pick") for _ in range(2)]
    assert (done["result"], done["turn"]["move"], again["replayed"]) == (REFUND, "moved", True)
    assert (await say(strict, "and number 13"))["status"] == "confirm"
    assert len(billing.calls) == 1
    assert (await say(strict, "yes"))["result"] == f"{REFUND} / and number 13"


@pytest.mark.parametrize(
    "between", [{"text": "no"}, {"text": ROME}, {"text": None, "intent": "flights"}]
)
async def test_a_yes_confirms_only_the_turn_just_before_it(strict, billing, between):
    await say(strict, FLIGHT)
    await say(strict, REFUND)
    await say(strict, **between)
    assert (await say(strict, "yes"))["peer"] == "travel"
    assert not billing.calls


async def test_a_late_retry_of_a_yes_does_not_confirm_a_later_request(strict, billing):
    await say(strict, REFUND)
    await say(strict, "yes", request_id="pick")
    await say(strict, "refund invoice 13")
    assert (await say(strict, "yes", request_id="pick"))["replayed"]
    assert len(billing.calls) == 1
    assert (await say(strict, "yes"))["result"].endswith("refund invoice 13")


async def test_the_sdk_and_the_command_line_name_a_conversation(mesh, run):
    async with AsyncClient(mesh.url) as client:
        await client.delegate(text=FLIGHT, conversation_id="c")
        assert (await client.route(SECOND, conversation_id="c")).turn.move == "stayed"
    moved = await run("delegate", REFUND, "--conversation", "c", at=mesh)
    assert "moved: " in moved.stderr
    assert "returned: " in (await run("route", ROME, "--conversation", "c", at=mesh)).stdout


async def test_a_named_intent_moves_whatever_the_text(mesh):
    await say(mesh, FLIGHT)
    assert (await say(mesh, WEATHER, intent="refunds"))["turn"]["move"] == "moved"
    assert (await say(mesh, SECOND))["peer"] == "billing"
