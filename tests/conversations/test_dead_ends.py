"""Whatever is said, and whatever has become of a peer, a person gets somewhere."""

import pytest

from tests.conversations.agents import FLIGHT, REFUND, WEATHER, entry, say, send
from tests.support.meshes import caller

BOTH = f"{FLIGHT} and {REFUND}"


@pytest.fixture
def with_default(start_mesh, start_peer, peers):
    async def start(effect="read", **config):
        agent = await start_peer()
        chat = entry("chat", agent, "small-talk", protocol="envelope", effect=effect)
        router = {"default_intent": "small-talk"}
        return await start_mesh(peers=[*peers, chat], router=router, **config)

    return start


async def test_the_default_skill_takes_what_nothing_else_fits(with_default):
    mesh = await with_default()
    assert (await mesh.delegate(text="hello there")).json()["intent"] == "small-talk"
    texts = ["hello", "how are you", FLIGHT, "thanks"]
    assert [(await say(mesh, text))["peer"] for text in texts] == ["chat"] * 2 + ["travel"] * 2
    assert (await mesh.delegate(intent="nothing")).json()["status"] == "no_route"


@pytest.mark.parametrize("effect", ["write", "destructive"])
async def test_the_default_skills_effect_applies(with_default, effect):
    answer = (await (await with_default(effect)).delegate(text="hello there")).json()
    assert (answer["status"], answer["choices"][0]["intent"]) == ("confirm", "small-talk")


async def test_the_default_skill_does_not_get_round_policy(with_default):
    callers = [caller("ann", allow=["flights"]), caller("bob", allow=["small-talk"])]
    mesh = await with_default(callers=callers)
    assert (await mesh.delegate("ann", text="hello there")).json()["status"] == "no_route"
    assert (await mesh.delegate("bob", text=REFUND)).json()["status"] == "no_route"


async def test_without_a_default_a_person_is_told_what_they_can_ask(start_mesh, peers):
    mesh = await start_mesh(peers=peers, callers=[caller("ann", allow=["flights"])])
    message = (await say(mesh, "hello", "ann"))["error"]["message"]
    assert f'- Find and book flights, as in "{FLIGHT}"' in message
    assert "intent" not in message
    assert "efund" not in message


async def test_an_a2a_caller_is_told_too(mesh):
    [part] = (await send(mesh, "1", "hello"))["status"]["message"]["parts"]
    assert "Refund an invoice" in part["text"]


async def test_a_failed_peers_conversation_moves_without_its_context(
    start_mesh, start_peer, billing
):
    first = await start_peer()
    peers = [entry("a", first, "flights", protocol="envelope"), entry("b", billing, "flights")]
    mesh = await start_mesh(peers=peers)
    await say(mesh, FLIGHT, recipient="a")
    await first.stop()
    moved = await say(mesh, "a later one")
    assert [attempt["peer"] for attempt in moved["attempts"]] == ["a", "b"]
    await first.start()
    assert (await say(mesh, "thanks"))["result"] == "a later one / thanks"


async def test_a_conversation_outlives_the_only_peer_of_its_skill(with_default):
    mesh = await with_default()
    await say(mesh, FLIGHT)
    await mesh.patch("/v1/peers/travel", json={"drained": True})
    assert (await say(mesh, "a later one"))["peer"] == "chat"
    assert (await say(mesh, REFUND))["peer"] == "billing"


@pytest.mark.parametrize(("protocol", "status"), [("a2a", "ok"), ("envelope", "no_route")])
async def test_naming_a_recipient_that_reads_words_is_enough(start_mesh, travel, protocol, status):
    mesh = await start_mesh(peers=[entry("one", travel, "flights", "weather", protocol=protocol)])
    assert (await mesh.delegate(text="hello", recipient="one")).json()["status"] == status


async def test_a_card_with_no_skills_becomes_one_skill(start_mesh, start_peer):
    agent = await start_peer()
    agent.behaviour = {
        "name": "Translator",
        "description": "Translates text between languages",
        "url": agent.url,
        "skills": [],
    }
    mesh = await start_mesh(peers=[entry("polyglot", agent)])
    decision = (await mesh.route(text="translate this text into other languages")).json()
    assert (decision["decision"], decision["intent"]) == ("peer", "polyglot")


@pytest.mark.parametrize(
    "text",
    [
        BOTH,
        f"{REFUND}, then {FLIGHT}",
        f"Please {FLIGHT}. Also {REFUND}.",
        f"{FLIGHT}, {REFUND}",
        f"{FLIGHT} but first {REFUND}",
        f"1. {FLIGHT}\n2. {REFUND}",
        f"- {REFUND}\r\n- {FLIGHT}",
    ],
)
async def test_a_request_for_two_things_says_which_was_not_done(mesh, text):
    answer = await say(mesh, text)
    if answer["status"] == "confirm":
        answer = await say(mesh, "1")
    [left] = answer["unhandled"]
    assert {left["intent"], answer["intent"]} == {"flights", "refunds"}
    assert left["text"] == {"flights": FLIGHT, "refunds": REFUND}[left["intent"]]


async def test_each_kind_of_caller_is_told_of_the_other_part(start_mesh, peers, run):
    overrides = [{"phrase": "flight", "intent": "flights"}]
    mesh = await start_mesh(peers=peers, matching={"overrides": overrides})
    assert (await mesh.route(text=BOTH)).json()["unhandled"][0]["intent"] == "refunds"
    parts = (await send(mesh, "1", BOTH))["artifacts"][0]["parts"]
    assert f'Ask for "{REFUND}" separately' in parts[-1]["text"]
    assert f'not done: "{REFUND}"' in (await run("delegate", BOTH, at=mesh)).stderr


@pytest.mark.parametrize(
    "text",
    [
        f"{FLIGHT} and back again",
        f"{FLIGHT} and {WEATHER}",  # the same agent reads both
        f'{FLIGHT} and call it "{REFUND}"',
        f"We had to {REFUND}. Now {FLIGHT}",
    ],
)
async def test_one_request_in_several_clauses_is_whole(start_mesh, travel, billing, text):
    mesh = await start_mesh(
        peers=[entry("travel", travel, "flights", "weather"), entry("billing", billing, "refunds")],
        matching={"overrides": [{"phrase": "flight", "intent": "flights"}]},
    )
    answer = (await mesh.delegate(text=text)).json()
    assert (answer["status"], answer.get("unhandled")) == ("ok", None)
