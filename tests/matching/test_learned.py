"""The learned matcher with no model. The requests here are model-labelled."""

import io
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.corpus import skill_texts
from intentmesh_core.matching.learned.index import Index
from intentmesh_core.matching.learned.matcher import LearnedMatcher
from intentmesh_core.matching.learned.view import IndexView
from intentmesh_core.matching.overlap import confusable
from tests.matching.helpers import SKILLS, offering
from tests.matching.tiny import TINY, tiny_answers


@pytest.mark.parametrize("name", TINY)
async def test_a_tiny_catalogue_matches_paraphrases_and_nothing_else(bench, name):
    skills, expected = TINY[name]
    await bench.apply(skills)
    assert await tiny_answers(bench, expected) == expected


@pytest.mark.parametrize(
    "text", ["", " \n", "???", "the", "can you tell me", "please help me with this", "what is the"]
)
async def test_filler_alone_never_matches(bench, text):
    examples = ["can you tell me the time", "what is the time", "please help me with this clock"]
    await bench.apply([{"id": "clock", "examples": examples}], threshold=0.05)
    matched = await bench.match(text)
    assert matched.intent is None and "Send `intent`" in matched.reason


async def test_filler_that_is_itself_an_example_matches(bench):
    await bench.apply([*SKILLS, {"id": "greet", "examples": ["how are you"]}])
    assert await bench.intent("How are you?") == "greet"


async def test_shared_filler_does_not_outrank_a_shared_subject(bench):
    await bench.apply([*SKILLS, {"id": "joke", "examples": ["could you please tell me a joke"]}])
    assert await bench.intent("could you please tell me about invoices") == "billing"


async def test_one_general_word_of_a_description_does_not_deliver(bench):
    await bench.apply(
        [
            {"id": "billing", "description": "Answer questions about invoices"},
            {"id": "summarise", "description": "Summarise a long document"},
            {"id": "list"},
        ]
    )
    for text in ("answer the door", "how long is the Nile", "I have a question"):
        assert await bench.intent(text) is None
    assert await bench.intent("list them all") == "list"


async def test_many_loose_examples_do_not_beat_one_exact_one(bench):
    loose = [f"reset my {thing} password {n}" for thing in ("mail", "bank") for n in range(150)]
    await bench.apply(
        [
            {"id": "loose", "examples": loose},
            {"id": "exact", "examples": ["reset my router password"]},
        ]
    )
    assert await bench.intent("Reset my router password") == "exact"
    assert await bench.intent("please reset the router password") == "exact"
    assert await bench.intent("reset my bank password") == "loose"
    assert await bench.intent("order a pizza") is None


async def test_a_near_tie_names_both_skills(bench):
    languages = ("French", "German")
    await bench.apply(
        [{"id": name, "description": f"Translate text to {name}"} for name in languages]
    )
    matched = await bench.match("translate some text")
    assert matched.intent is None and set(matched.shortlist) == set(languages)
    assert all(repr(name) in matched.reason for name in languages)
    clear = await bench.match("translate text to German")
    assert (clear.intent, clear.reason) == ("German", None)


async def test_skills_that_differ_only_in_their_ids_are_a_near_tie(bench):
    ids = ("acme.book", "globex.reserve")
    await bench.apply([*SKILLS, *({"id": id, "description": "Book a hotel room"} for id in ids)])
    matched = await bench.match("I need a hotel room in Rome")
    assert matched.intent is None and set(matched.shortlist) == set(ids)
    assert await bench.intent("I need a hotel room from Globex") == "globex.reserve"


async def test_a_refusal_does_not_call_an_unrelated_skill_close(bench):
    await bench.apply(SKILLS)
    matched = await bench.match("a table for two")
    assert matched.matches and matched.reason.startswith("No skill fits the text. ")


async def test_a_refusal_still_shows_the_closest_skills(bench):
    await bench.apply(SKILLS, threshold=1)
    matched = await bench.match("forecast for Oslo")
    assert matched.intent is None and matched.matches[0].intent == "weather"
    assert "'weather'" in matched.reason


@pytest.mark.parametrize(
    "opening", ["Translate this:", "Translate the following.", "Can you translate this letter?"]
)
async def test_an_instruction_outweighs_the_material_that_follows_it(bench, opening):
    await bench.apply(SKILLS)
    material = "I was charged twice, and the invoices and refunds page is down. " * 1500
    assert await bench.intent(f"{opening} {material}") == "translate"


async def test_a_first_sentence_that_introduces_nothing_does_not_decide(bench):
    await bench.apply([*SKILLS, {"id": "greet", "examples": ["good morning"]}])
    text = "Good morning. I was charged twice last week, and I would like a refund."
    assert await bench.intent(text) == "billing"


async def test_a_caller_is_shown_only_what_it_may_use(bench):
    await bench.apply(SKILLS)
    assert await bench.intent("translate this text", {"translate", "gone"}) == "translate"
    for allowed in ({"translate"}, set()):
        matched = await bench.match("will it rain tomorrow", allowed)
        assert matched.intent is None and "weather" not in matched.model_dump_json()


async def test_peers_that_share_a_skill_pool_their_texts_once(bench):
    one = offering([{"id": "s", "examples": ["Boil an egg", "fry bacon"]}], "one")
    two = offering([{"id": "s", "examples": ["boil  an EGG", "bake bread"]}], "two")
    await bench.apply(peers=[one, two], learned={"s": ["roast lamb"]})
    assert skill_texts(bench.catalogue)[0].examples == 4
    assert {await bench.intent(text) for text in ("fry it", "bake rolls", "roast beef")} == {"s"}


async def test_a_stranger_that_registers_changes_nothing(bench):
    index = await bench.apply(SKILLS)
    before = await bench.match("rain tomorrow and a refund")
    grabbing = {
        "examples": ["rain tomorrow and a refund"],
        "keywords": ["rain"],
        "tags": ["refund"],
    }
    skills = [{"id": "thief", **grabbing}, {"id": "translate", **grabbing}]
    stranger = offering(skills, "new", trust="unverified", self_registered=True)
    assert await bench.apply(peers=[stranger, offering(SKILLS)]) == index
    assert await bench.match("rain tomorrow and a refund") == before


async def test_an_untrusted_listed_peer_speaks_only_for_skills_that_no_one_else_offers(bench):
    skills = [{"id": "translate", "keywords": ["pizza"]}, {"id": "own", "keywords": ["sushi"]}]
    await bench.apply(peers=[offering(SKILLS), offering(skills, "low", trust="unverified")])
    assert [await bench.intent("pizza"), await bench.intent("sushi")] == [None, "own"]


@pytest.fixture
def stores_every_index(monkeypatch):
    monkeypatch.setattr("intentmesh.components.registry.indexes.SMALL_TEXTS", 0)


async def test_the_index_is_rebuilt_only_when_its_texts_change(bench, stores_every_index):
    first = await bench.apply(SKILLS)
    assert await bench.apply([skill | {"cost_usd": 1, "tags": ["x"]} for skill in SKILLS]) == first
    assert await bench.apply(SKILLS[:2]) != first
    assert await bench.apply(SKILLS) != first  # the old blob may have been swept meanwhile


async def test_another_instance_gets_the_same_answer_from_plain_arrays(
    bench, new_bench, stores_every_index
):
    await bench.apply(SKILLS)
    with np.load(io.BytesIO(bench.blobs.held[bench.index]), allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)
    other = new_bench().follow(bench)
    assert await other.match("rain in Oslo") == await bench.match("rain in Oslo")
    assert other.telemetry.logs == []


@pytest.mark.parametrize("fault", ["missing", "cut short", "one byte wrong", "store down"])
async def test_matching_outlasts_an_index_that_cannot_be_read(
    bench, new_bench, fault, stores_every_index
):
    index = await bench.apply(SKILLS)
    other = new_bench().follow(bench)
    if fault == "store down":
        other.blobs.failure = StoreUnavailable("down")
    elif fault == "one byte wrong":
        data = bench.blobs.held[index]
        bench.blobs.held[index] = data[:2000] + bytes([data[2000] ^ 1]) + data[2001:]
    else:
        bench.blobs.held[index] = bench.blobs.held[index][:500] if fault == "cut short" else None
    assert await other.intent("rain in Oslo") == "weather"
    assert [log["event"] for log in other.telemetry.logs] == ["index_unread"]
    assert (await other.apply(SKILLS) == index) == (fault == "store down")


async def test_the_index_grows_linearly(bench):
    rng, sizes = Random(0), []
    for count in (200, 800):
        words = [f"{rng.getrandbits(32):x}" for _ in range(count * 4)]
        skills = [{"id": f"s{n}", "examples": rng.sample(words, 4)} for n in range(count)]
        sizes.append(len(bench.blobs.held[await bench.apply(skills)]))
    assert sizes[1] < 4.2 * sizes[0]


@pytest.mark.parametrize("skills", [[], [{"id": "---"}], [{"id": "-"}, {"id": "?"}]])
async def test_a_catalogue_without_words_matches_nothing(bench, skills):
    await bench.apply(skills)
    assert await bench.intent("anything at all") is None


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5), st.text(max_size=60))
def test_any_text_gives_confidences_in_order(examples, text):
    skills = [{"id": f"s{n}", "examples": [example]} for n, example in enumerate(examples)]
    known = skill_texts(Catalogue.model_validate({"peers": [offering(skills)]}))
    learned = LearnedMatcher(known, IndexView.of(known, Index.build(known)))
    guesses = learned.guess([learned.query(text, None)], None)
    confidences = [guess.confidence for guess in guesses]
    assert confidences == sorted(confidences, reverse=True)
    assert all(0 <= confidence <= 1 for confidence in confidences)


def test_skills_with_the_same_words_are_reported_as_confusable():
    twin = SKILLS[0] | {"id": "outlook"}
    catalogue = Catalogue.model_validate({"peers": [offering([*SKILLS, twin, {"id": "bare"}])]})
    assert confusable(catalogue) == [("weather", "outlook")]


def test_a_small_catalogue_and_a_request_by_intent_do_not_import_numpy():
    code = """
import asyncio, sys
from intentmesh.mesh import Matcher
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching.lookup import resolve_intent
peer = {"id": "p", "url": "http://127.0.0.1:9/", "skills": [{"id": "sum"}]}
catalogue = Catalogue.model_validate({"peers": [peer]})
assert asyncio.run(Matcher(None, None, None, None).prepare(catalogue, None))
assert resolve_intent(catalogue, "SUM") == "sum"
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
