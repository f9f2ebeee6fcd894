"""What a confidence promises, the shortlist, and skills that policy bars."""

from random import Random

import pytest

from intentmesh_core.matching.calibration import bands, calibration_error
from tests.matching.helpers import SKILLS
from tests.support.meshes import caller

SHOP = [
    {"id": "order-status", "description": "Check an order", "examples": ["where is my order"]},
    {"id": "cancel-order", "description": "Cancel an order", "examples": ["cancel my order"]},
    {"id": "delete-account", "examples": ["delete my account", "close my account"]},
    {"id": "refund", "keywords": ["refund", "money back", "chargeback"], "tags": ["payments"]},
    {"id": "ticket", "keywords": ["refund", "broken"], "tags": ["order"], "input_types": ["qa"]},
]
WORDS = "where is my order cancel account refund money back broken payments bug asap"
TWINS = [{"id": name, "description": "Run a query on the database"} for name in ("one", "two")]


async def test_the_confidences_of_a_request_are_in_order_and_add_up_to_at_most_one(bench):
    await bench.apply(SHOP, overrides=[{"phrase": "asap", "intent": "ticket"}])
    words = WORDS.split()
    rng = Random(0)
    for _ in range(300):
        matched = await bench.match(" ".join(rng.choices(words, k=rng.randint(1, 6))))
        confidences = [match.confidence for match in matched.matches]
        assert sum(confidences) <= 1 + 1e-9 and confidences == sorted(confidences, reverse=True)
        assert matched.intent is None or matched.intent == matched.matches[0].intent


@pytest.mark.parametrize("text", ["chargeback", "money back", "refund money back chargeback"])
async def test_keywords_alone_are_confident_but_never_sure(bench, text):
    await bench.apply(SHOP)
    best = (await bench.match(text)).matches[0]
    assert best.intent == "refund" and 0.5 <= best.confidence < 0.95


async def test_a_near_miss_is_not_sure(bench):
    await bench.apply(SHOP)
    assert (await bench.match("my account was hacked")).matches[0].confidence < 0.95
    assert (await bench.match("Close my account!")).matches[0].confidence == 1


@pytest.mark.parametrize("threshold", [0.05, 0.35])
async def test_twins_are_offered_as_choices_and_neither_is_chosen(bench, threshold):
    await bench.apply([*SKILLS, *TWINS], threshold=threshold)
    matched = await bench.match("run a database query")
    assert (matched.intent, sorted(matched.shortlist)) == (None, ["one", "two"])


@pytest.mark.parametrize("text", ["who won the world cup", "can you please", "a table for two"])
async def test_an_unrelated_request_gets_no_choices(bench, text):
    await bench.apply(SKILLS)
    assert (await bench.match(text)).shortlist == []


@pytest.mark.parametrize(
    ("text", "barred"),
    [
        ("please cancel my order", "cancel-order"),
        ("cancel my order", "cancel-order"),
        ("refund, money back", "refund"),
    ],
)
async def test_a_request_for_a_barred_skill_does_not_fall_to_a_second_choice(bench, text, barred):
    await bench.apply(SHOP)
    matched = await bench.match(text, {"order-status", "ticket"})
    assert (matched.intent, matched.shortlist, matched.barred) == (None, [], barred)
    assert "policy" in matched.reason and barred not in matched.model_dump_json()


async def test_only_an_operator_is_told_which_skill_is_barred(start_mesh, start_peer):
    agent = await start_peer(lambda seen: {"status": "ok"})
    peer = {"id": "shop", "url": agent.url, "trust": "trusted", "effect": "read", "skills": SHOP}
    callers = [caller("app", allow=["order-status"]), caller("op", role="operator")]
    mesh, text = await start_mesh(peers=[peer], callers=callers), "please cancel my order"
    refused = await mesh.delegate("app", text=text)
    assert (refused.json()["status"], agent.calls) == ("no_route", [])
    assert "cancel-order" not in refused.text + (await mesh.route("app", text=text)).text
    told = (await mesh.route("op", text=text, sender="app")).json()["reason"]
    assert "'cancel-order', which 'app' may not use" in told


async def test_a_barred_twin_takes_nothing_from_the_one_that_is_allowed(bench):
    await bench.apply([*SKILLS, *TWINS])
    for name in ("one", "two"):
        assert await bench.intent("run a database query", {name}) == name


async def test_skills_outside_the_callers_own_choice_do_not_count(bench):
    await bench.apply(SKILLS)
    matched = await bench.match("translate the weather forecast", among={"translate", "billing"})
    assert (matched.intent, matched.barred) == ("translate", None)


def test_calibration_error_is_the_mean_gap_over_bands():
    by_band = bands([(1.0, True), (0.9, False), (0.2, False), (0.2, False), (0.2, False)])
    assert [(band.low, band.cases, band.right) for band in by_band] == [(0.2, 3, 0), (0.9, 2, 0.5)]
    assert calibration_error(by_band) == pytest.approx((3 * 0.2 + 2 * 0.45) / 5)
    assert calibration_error([]) is None
