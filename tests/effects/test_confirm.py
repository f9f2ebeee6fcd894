"""The rule of effects, through the native API."""

import asyncio

import pytest

from intentmesh_core.catalogue.catalogue import Offer, Peer
from intentmesh_core.policy.effects import effect_of
from tests.effects.shop import SKILLS, ran, shop_peer
from tests.support.meshes import caller

CANCEL = "cancel my order"


def offer(protocol="envelope", default=None, **skill):
    skills = [{"id": "a", **skill}]
    peer = Peer(id="p", url="https://p.example/", protocol=protocol, effect=default, skills=skills)
    return Offer(peer, peer.skills[0])


@pytest.mark.parametrize(
    ("offers", "effect"),
    [
        ([offer()], "destructive"),
        ([offer("a2a")], "read"),
        ([offer("a2a", "write")], "write"),
        ([offer(default="read", own_effect="destructive")], "destructive"),
        ([offer(effect="read", own_effect="destructive")], "read"),
        ([offer(effect="read"), offer(effect="write")], "write"),
        ([offer(effect="read"), offer()], "destructive"),
    ],
)
def test_the_operator_wins_then_the_skill_then_the_peer_and_the_strictest_holds(offers, effect):
    assert effect_of(offers) == effect


async def test_a_destructive_skill_runs_only_once_it_is_named(shop, agent):
    asked = await shop.delegate(text=CANCEL, idempotency_key="k")
    answer = asked.json()
    assert (asked.status_code, answer["status"], answer["error"]["code"]) == (
        428,
        "confirm",
        "confirm",
    )
    assert (answer["intent"], answer["cost_usd"], agent.calls) == (None, 0, [])
    best = answer["choices"][0]
    assert best.pop("confidence") >= 0.5
    assert best == {
        "intent": "cancel-order",
        "description": "Cancel an order",
        "effect": "destructive",
        "input_schema": {},
    }

    done = (await shop.delegate(text=CANCEL, intent="cancel-order", idempotency_key="k")).json()
    late_retry = (await shop.delegate(text=CANCEL, idempotency_key="k")).json()
    assert (done["status"], late_retry) == ("ok", done | {"replayed": True})
    other = await shop.delegate(text="delete my account", idempotency_key="k")
    assert (other.json()["status"], ran(agent)) == ("conflict", ["cancel-order"])


@pytest.mark.parametrize(
    "request_",
    [
        {"text": "do not cancel my order"},
        {"text": "my account was hacked"},
        {"text": CANCEL, "respond_async": True},
        {"text": CANCEL, "recipient": "shop", "retry_safe": True},
        {"text": "do not open a ticket"},
        {"text": "how do I open a ticket?"},
        {"text": "open a ticket and delete my account"},
        {"text": "I have a complaint about the weather"},
    ],
    ids=str,
)
async def test_nothing_runs_on_a_doubt(shop, agent, request_):
    assert (await shop.route(**request_)).json()["confirm"] is True
    assert ((await shop.delegate(**request_)).json()["status"], agent.calls) == ("confirm", [])


async def test_text_runs_a_read_and_a_sure_write(shop, agent):
    for text in ("where is my order", "open a ticket: the printer does not work"):
        assert (await shop.route(text=text)).json()["confirm"] is False
        await shop.delegate(text=text)
    assert ran(agent) == ["order-status", "open-ticket"]


async def test_the_write_threshold_is_a_setting(start_mesh, agent):
    mesh = await start_mesh(peers=[shop_peer(agent)], matching={"write_threshold": 0.5})
    await mesh.delegate(text="I have a complaint about the weather")
    assert ran(agent) == ["open-ticket"]


async def test_a_route_keeps_its_decision_and_a_choice_carries_its_schema(shop):
    decision = (await shop.route(text="delete my account")).json()
    assert (decision["decision"], decision["intent"]) == ("peer", "delete-account")
    choice = (await shop.delegate(text="delete my account")).json()["choices"][0]
    assert choice["input_schema"] == SKILLS[3]["input_schema"]


async def test_a_key_with_an_outcome_replays_after_its_skill_became_destructive(start_mesh, agent):
    before = await start_mesh(peers=[shop_peer(agent, effect="read")])
    await before.delegate(text=CANCEL, idempotency_key="k")
    after = await start_mesh(peers=[shop_peer(agent)])
    assert (await after.delegate(text=CANCEL, idempotency_key="k")).json()["replayed"] is True
    assert (await after.delegate(text=CANCEL)).json()["status"] == "confirm"


async def test_apply_names_each_skill_that_is_destructive_only_by_default(shop, agent):
    report = (await shop.put("/v1/config", json={"peers": [shop_peer(agent)]})).json()
    [note] = report["notes"]
    assert note.startswith("'cancel-order' at shop") and "`effect: read`" in note


async def test_a_caller_is_never_asked_about_what_it_cannot_have(start_mesh, agent):
    callers = [caller("app", allow=["cancel-order"])]
    mesh = await start_mesh(peers=[shop_peer(agent)], callers=callers)
    answer = (await mesh.delegate("app", text="cancel my order or refund my order")).json()
    assert [choice["intent"] for choice in answer["choices"]] == ["cancel-order"]
    assert (await mesh.delegate("app", text=CANCEL, max_cost_usd=0.1)).status_code == 402


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("pick", [{"text": "yes"}, {"text": "1"}, {"intent": "cancel-order"}])
async def test_a_pick_sends_the_first_request_once(shop, start_mesh, agent, key, pick):
    first = {"text": CANCEL, "payload": {"order": 7}, "classification": "public"}
    asked = (await shop.delegate(**first, idempotency_key=key)).json()["request_id"]
    other_instance = await start_mesh()
    await asyncio.gather(
        *(other_instance.delegate(**pick, follows=asked, idempotency_key=f"{n}") for n in range(4))
    )
    again = (await shop.delegate(**pick, follows=asked)).json()
    [seen] = agent.calls
    assert seen.json.items() >= (first | {"intent": "cancel-order"}).items()
    assert (again["status"], again["replayed"]) == ("ok", True)


@pytest.mark.parametrize(
    ("text", "status", "skills"),
    [
        ("no", "rejected", []),
        ("where is my order", "ok", ["order-status"]),
        (CANCEL, "confirm", []),
    ],
)
async def test_any_other_turn_does_not_run_the_choice(shop, agent, text, status, skills):
    asked = (await shop.delegate(text=CANCEL)).json()["request_id"]
    answer = (await shop.delegate(text=text, follows=asked)).json()
    assert (answer["status"], ran(agent)) == (status, skills)


@pytest.mark.parametrize("intent", ["cancel-order", "open-ticket"])
async def test_a_follow_up_does_not_run_a_change_again_by_itself(start_mesh, agent, intent):
    only = [skill for skill in SKILLS if skill["id"] == intent]
    mesh = await start_mesh(peers=[shop_peer(agent, skills=only)])
    await mesh.delegate(intent=intent, request_id="first")
    asked = (await mesh.delegate(text="thanks a lot", follows="first")).json()
    assert (asked["status"], ran(agent)) == ("confirm", [intent])
    again = (await mesh.delegate(text="yes", follows=asked["request_id"])).json()
    assert (again["status"], ran(agent)) == ("confirm", [intent])  # thanks asked for nothing
    await mesh.delegate(text=intent, follows=again["request_id"])
    assert ran(agent) == [intent, intent]


async def test_an_answer_to_a_peers_question_needs_no_confirmation(shop, agent):
    question = {"state": "input-required", "question": "Which order?"}
    await shop.delegate(intent="cancel-order", payload=question, request_id="first")
    await shop.delegate(text="number 7", follows="first")
    assert ran(agent) == ["cancel-order", "cancel-order"]


async def test_only_a_confirmed_choice_is_proposed_as_an_example(shop, start_mesh):
    text = "cancel the thing I bought"
    await shop.delegate(text="never asked about", intent="cancel-order")
    await shop.delegate(text=text)
    other_instance = await start_mesh()
    await other_instance.delegate(text=text, intent="cancel-order")
    await asyncio.gather(shop.mesh.background.flush(), other_instance.mesh.background.flush())
    [proposal] = (await shop.get("/v1/corrections")).json()["proposals"]
    assert (proposal["text"], proposal["intent"]) == (text, "cancel-order")

    await shop.post("/v1/corrections/accept", json={"ids": [proposal["id"]]})
    assert (await shop.delegate(text=text)).json()["status"] == "confirm"


async def test_a_call_for_one_peers_skill_is_not_advised_to_go_to_its_twin(start_mesh, start_peer):
    at = await start_peer()
    twins = [("prod", "insert"), ("staging", "staging.insert")]
    mesh = await start_mesh(peers=[shop_peer(at, id=id, skills=[{"id": s}]) for id, s in twins])
    answer = (await mesh.delegate(intent="insert", recipient="staging")).json()
    assert answer["error"]["message"].endswith("Its skill is 'staging.insert'.")
    assert ran(at) == []


async def test_of_two_equal_choices_the_one_that_changes_less_is_first(start_mesh, start_peer):
    skills = [
        {"id": "archive", "examples": ["order records"], "effect": "destructive"},
        {"id": "report", "examples": ["order records"], "effect": "read"},
    ]
    mesh = await start_mesh(peers=[shop_peer(await start_peer(), skills=skills)])
    first, second = (await mesh.delegate(text="order records")).json()["choices"]
    assert first["confidence"] == second["confidence"]
    assert first["intent"] == "report"
