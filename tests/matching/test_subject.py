"""Whether a turn stays or moves, in catalogues as small as people first write them."""

import pytest

from intentmesh_core.matching.subject import choose_subject
from intentmesh_core.model.answer import Match, Matched

TRAVEL = {"id": "travel", "description": "Find and book flights"}
BILLING = {"id": "billing", "description": "Invoices and refunds"}
WEATHER = {"id": "weather", "description": "Get the weather forecast for a city"}
CATALOGUES = {
    "no examples": [TRAVEL, BILLING],
    "one example": [
        TRAVEL | {"examples": ["find me a flight to Rome"]},
        BILLING | {"examples": ["I was charged twice"]},
        WEATHER | {"examples": ["will it rain in Paris on Tuesday"]},
    ],
}
REPLIES = [
    "",
    '{"booked": true}',
    "I found three flights. Which one would you like?",
    "It is booked. Anything else?",
]


@pytest.fixture
def choose(bench):
    async def choose(text, present, said="", allowed=None):
        matched = await bench.match(text, allowed)
        return choose_subject(bench.catalogue, text, matched, present, [], said)

    return choose


@pytest.mark.parametrize("skills", CATALOGUES.values(), ids=CATALOGUES)
@pytest.mark.parametrize(
    ("present", "text", "expected"),
    [
        ("travel", "refund invoice 12", "billing"),
        ("travel", "Thanks. Can you refund invoice 12?", "billing"),
        ("travel", "invoice 12 is wrong, refund it", "billing"),
        ("billing", "find me a flight to Paris", "travel"),
        ("billing", "back to the flight", "travel"),
        ("billing", "what about my flight?", "travel"),
        ("travel", "Yes, the second one", "travel"),
        ("travel", "thanks", "travel"),
        ("travel", "make it Tuesday", "travel"),
        ("travel", "Paris", "travel"),
        ("travel", "from Paris on Tuesday", "travel"),
        ("travel", "how much is it?", "travel"),
        ("travel", "", "travel"),
        ("billing", "the one from Rome", "billing"),
    ],
)
async def test_a_clear_turn_goes_the_same_way_whatever_the_peer_said(
    bench, choose, skills, present, text, expected
):
    await bench.apply(skills)
    assert {(await choose(text, present, said)).intent for said in REPLIES} == {expected}


@pytest.mark.parametrize(
    ("text", "expected"), [("will it rain in Oslo", "weather"), ("you charged me twice", "billing")]
)
async def test_the_words_of_an_example_move_a_turn(bench, choose, text, expected):
    await bench.apply(CATALOGUES["one example"])
    assert {(await choose(text, "travel", said)).intent for said in REPLIES} == {expected}


async def test_a_turn_in_another_language_moves_and_stays(bench, choose):
    await bench.apply(
        [
            {"id": "reisen", "description": "Einen Flug suchen und buchen"},
            {"id": "kasse", "description": "Eine Rechnung erstatten"},
        ]
    )
    turns = ["Bitte die Rechnung 12 erstatten", "Ja, den zweiten", "Danke"]
    chosen = [(await choose(text, "reisen", "Welchen Flug?")).intent for text in turns]
    assert chosen == ["kasse", "reisen", "reisen"]


async def test_an_override_or_a_keyword_always_moves(bench, choose):
    overrides = [{"phrase": "make it stop", "intent": "billing"}]
    await bench.apply([TRAVEL, BILLING | {"keywords": ["vat"]}], overrides=overrides)
    for text, cause in [("make it stop", "override"), ("is it with VAT?", "keyword")]:
        intent, reason = await choose(text, "travel", "Which day?")
        assert intent == "billing" and cause in reason


async def test_a_text_for_a_barred_skill_does_not_fall_to_the_present_one(bench, choose):
    await bench.apply(CATALOGUES["one example"])
    intent, reason = await choose("refund invoice 12", "travel", allowed={"travel"})
    assert intent is None and "billing" not in reason
    assert (await choose("make it Tuesday", "travel", allowed={"travel"})).intent == "travel"


def matched_as(intent=None, **confidences):
    matches = [Match(intent=k, confidence=v, methods=["learned"]) for k, v in confidences.items()]
    return Matched(intent=intent, matches=matches)


async def test_what_the_peer_said_decides_a_doubtful_turn_and_is_given_as_the_reason(bench):
    await bench.apply([TRAVEL, BILLING])
    turn = "corporate card payment receipt", matched_as("billing", billing=0.7)
    stayed = choose_subject(bench.catalogue, *turn, "travel", [], "How will you pay?")
    moved = choose_subject(bench.catalogue, *turn, "travel", [], "Anything else?")
    assert stayed.intent == "travel" and "asked a question" in stayed.reason
    assert moved.intent == "billing" and "what else" in moved.reason


async def test_between_two_other_skills_a_turn_returns_to_an_earlier_one_or_is_asked_about(bench):
    await bench.apply([TRAVEL, {"id": "dentist"}, {"id": "doctor"}])
    turn = "I also need a quick checkup appointment", matched_as(dentist=0.45, doctor=0.45)

    def chosen(earlier):
        return choose_subject(bench.catalogue, *turn, "travel", earlier, "Anything else?").intent

    assert [chosen(["doctor"]), chosen(["dentist"]), chosen([])] == ["doctor", "dentist", None]


async def test_a_higher_threshold_holds_back_a_doubtful_move(bench):
    turn = "I also need a corporate payment receipt", matched_as(billing=0.3)
    chosen = []
    for threshold in (0.35, 0.99):
        await bench.apply([TRAVEL, BILLING], threshold=threshold)
        chosen.append(choose_subject(bench.catalogue, *turn, "travel", [], "Anything else?").intent)
    assert chosen == ["billing", None]
