"""The answer to a peer's question goes to that peer, from every caller, as text or as data."""

import pytest
from a2a.types import Part
from google.protobuf.json_format import ParseDict

from intentmesh.ports.storage import StoreUnavailable
from tests.conversations.agents import FLIGHT, REFUND, entry, say, send
from tests.robustness.polyglot import DOORS
from tests.support.a2a import rpc
from tests.support.meshes import run_jobs

ASKS = f"{FLIGHT}..."
CALL = {
    "id": "adk-1",
    "name": "adk_request_confirmation",
    "args": {"originalFunctionCall": {"id": "1", "name": "refund", "args": {"invoice": "12"}}},
}
RESPONSE = {"id": "adk-1", "name": "adk_request_confirmation", "response": {"confirmed": True}}
RESPONSE_PART = {"data": RESPONSE, "metadata": {"adk_type": "function_response"}}


async def drain(mesh, peer):
    (await mesh.patch(f"/v1/peers/{peer}", json={"drained": True})).raise_for_status()


async def test_an_answer_goes_to_the_peer_that_asked_whatever_it_says(mesh, travel):
    await say(mesh, ASKS)
    answer = await say(mesh, REFUND)
    assert (answer["peer"], answer["turn"]["move"]) == ("travel", "stayed")
    assert travel.calls[0].task_id == travel.calls[1].task_id
    assert (await say(mesh, REFUND))["peer"] == "billing"


@pytest.mark.parametrize(("cancels", "peer"), [(False, "travel"), (True, "billing")])
async def test_an_a2a_answer_with_no_task_id_stays_unless_the_task_is_cancelled(
    mesh, cancels, peer
):
    asked = await send(mesh, "1", ASKS)
    if cancels:
        await rpc(mesh, "CancelTask", {"id": asked["id"]}, {"A2A-Version": "1.0"})
    task = await send(mesh, "2", REFUND, contextId=asked["contextId"])
    assert task["metadata"]["intentmesh"]["peer"] == peer


async def test_an_answer_that_failed_to_claim_its_key_is_an_answer_again(mesh, travel, monkeypatch):
    async def failing(new, sync):
        raise StoreUnavailable("down")

    await say(mesh, ASKS)
    with monkeypatch.context() as patch:
        patch.setattr(mesh.mesh.ledger, "claim", failing)
        patch.setattr(mesh.mesh.ledger, "save_later", lambda stored: None)  # as after a crash
        assert (await say(mesh, "Monday", request_id="r"))["status"] == "no_route"
    assert (await say(mesh, "Monday", request_id="r"))["status"] == "ok"
    assert travel.calls[0].task_id == travel.calls[1].task_id


async def test_only_one_turn_answers_while_the_first_answer_waits(mesh):
    await say(mesh, ASKS)
    await say(mesh, "Monday", request_id="r", respond_async=True)
    assert (await say(mesh, REFUND))["peer"] == "billing"


async def test_a_named_intent_leaves_a_question_and_follows_comes_back_to_it(mesh, travel):
    await say(mesh, ASKS, request_id="asked")
    assert (await say(mesh, REFUND, intent="refunds"))["peer"] == "billing"
    await mesh.delegate(text="Monday", follows="asked")
    assert travel.calls[0].task_id == travel.calls[1].task_id
    assert (await say(mesh, "thanks"))["result"] == f"{ASKS} / Monday / thanks"


@pytest.mark.parametrize("respond_async", [False, True])
async def test_a_drained_peer_finishes_its_task_and_then_the_conversation_moves(
    start_mesh, travel, billing, respond_async
):
    mesh = await start_mesh(peers=[entry("a", travel, "flights"), entry("b", billing, "flights")])
    await say(mesh, ASKS, recipient="a")
    await drain(mesh, "a")
    await say(mesh, "Monday", request_id="r", respond_async=respond_async)
    if respond_async:
        await run_jobs(mesh.mesh)
    assert (await mesh.outcome("r"))["result"] == f"{ASKS} / Monday"
    after = await say(mesh, "a later one")
    assert (after["peer"], after["result"]) == ("b", "a later one")
    assert "'a'" in after["turn"]["reason"]


async def test_a_drained_peer_finishes_an_a2a_callers_task(mesh):
    task = await send(mesh, "1", ASKS)
    await drain(mesh, "travel")
    done = await send(mesh, "2", "Monday", taskId=task["id"])
    assert done["artifacts"][0]["parts"] == [{"text": f"{ASKS} / Monday"}]


def asks_once(seen):
    asked = {"state": "input-required", "question": "Which day?"}
    return {"status": "ok", "result": seen.json["payload"] if seen.json["follows"] else asked}


@pytest.mark.parametrize(("effect", "moves"), [("read", True), ("destructive", False)])
async def test_only_a_read_skills_answer_fails_over_and_neither_is_a_dead_end(
    start_mesh, start_peer, billing, effect, moves
):
    asker, spare = await start_peer(asks_once), await start_peer()
    pair = [("a", asker), ("b", spare)]
    peers = [entry(id, at, "flights", protocol="envelope", effect=effect) for id, at in pair]
    mesh = await start_mesh(peers=[*peers, entry("billing", billing, "refunds")])
    await say(mesh, FLIGHT, intent="flights", recipient="a")
    await asker.stop()
    assert ((await say(mesh, "Monday"))["status"] == "ok") == moves == bool(spare.calls)
    assert (await say(mesh, REFUND))["peer"] == "billing"


@pytest.mark.parametrize("door", DOORS)
async def test_every_caller_answers_with_data_and_needs_no_confirmation(
    start_mesh, start_peer, door
):
    agent = await start_peer(asks_once)
    mesh = await start_mesh(
        peers=[entry("travel", agent, "flights", protocol="envelope", effect="destructive")]
    )
    if door.startswith("a2a"):
        task = await send(mesh, "1", FLIGHT, metadata={"intent": "flights"})
        assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        assert task["status"]["message"]["parts"][0] == {"text": "Which day?"}
        done = await send(mesh, "2", {"day": "Monday"}, taskId=task["id"])
        assert done["status"]["state"] == "TASK_STATE_COMPLETED"
    else:
        await mesh.delegate(intent="flights", request_id="asked")
        answer = {"request_id": "r", "follows": "asked", "payload": {"day": "Monday"}}
        path, body = DOORS[door](answer)
        assert (await mesh.post(path, json=body)).status_code == 200
    assert agent.calls[1].json["payload"] == {"day": "Monday"}


async def test_data_alone_cannot_start_a_conversation(mesh):
    answer = await say(mesh, None, payload={"day": "Monday"})
    assert (answer["status"], "`text`" in answer["error"]["message"]) == ("invalid", True)


@pytest.fixture
def confirming(billing):
    """The billing agent asks as ADK does for a tool with `require_confirmation`."""

    async def behaviour(context, task):
        if context.current_task:
            await task.complete()
        else:
            part = ParseDict({"data": CALL, "metadata": {"adk_type": "function_call"}}, Part())
            await task.requires_input(task.new_agent_message([part]))

    billing.behaviour = behaviour
    return billing


@pytest.mark.parametrize(
    ("answer", "confirmed"),
    [
        ({"text": "Yes, please"}, True),
        ({"text": "no"}, False),
        ({"payload": {"confirmed": True}}, True),
        ({"payload": False}, False),
        ({"payload": RESPONSE}, True),
        ({"payload": {"parts": [RESPONSE_PART]}}, True),
    ],
)
async def test_an_answer_to_a_function_call_is_its_response(mesh, confirming, answer, confirmed):
    asked = await say(mesh, REFUND)
    assert asked["result"]["question"] == 'Run refund with {"invoice":"12"}? Answer yes or no.'
    assert (await say(mesh, **{"text": None} | answer))["status"] == "ok"
    data = RESPONSE | {"response": {"confirmed": confirmed}}
    assert confirming.messages[1]["parts"] == [RESPONSE_PART | {"data": data}]


async def test_an_unclear_answer_is_not_sent_and_the_question_stays_open(mesh, confirming):
    task = await send(mesh, "1", REFUND, contextId="c")
    unclear = await say(mesh, "yes, but only half")
    assert "a yes or a no" in unclear["error"]["message"]
    assert len(confirming.calls) == 1
    await send(mesh, "2", "yes", taskId=task["id"])
    assert confirming.messages[1]["parts"] == [RESPONSE_PART]


@pytest.mark.parametrize(
    ("text", "peer"),
    [
        (f"Never mind, {REFUND}", "billing"),
        (f"actually, forget that. {REFUND}", "billing"),
        ("never mind the day", "travel"),
        (REFUND, "travel"),
    ],
)
async def test_a_turn_leaves_a_question_only_by_saying_so(mesh, text, peer):
    await say(mesh, ASKS)
    assert (await say(mesh, text))["peer"] == peer
