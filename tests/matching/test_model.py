"""The default model itself."""

import subprocess
import sys

import pytest

from tests.matching.helpers import SKILLS
from tests.matching.tiny import TINY, tiny_answers

pytestmark = pytest.mark.model


async def test_the_model_matches_meaning_and_refuses_the_rest(bench):
    await bench.apply(SKILLS, semantic=True)
    expected = {
        "is it going to snow in Oslo": "weather",
        "you took my money two times, give it back": "billing",
        "how do you say cheese in Italian": "translate",
        "who won the world cup": None,
        "can you please tell me": None,
        "zebra " * 16_000: None,
    }
    assert [await bench.intent(text) for text in expected] == list(expected.values())
    assert bench.telemetry.counts == []


async def test_turning_the_model_on_makes_no_tiny_catalogue_worse_in_any_language(bench):
    for skills, expected in TINY.values():
        await bench.apply(skills, semantic=True)
        assert await tiny_answers(bench, expected) == expected
    assert bench.telemetry.counts == []


async def test_a_fetched_folder_serves_an_index_built_elsewhere(
    bench, new_bench, tmp_path, monkeypatch
):
    await bench.apply(SKILLS, semantic=True)
    subprocess.run([sys.executable, "-m", "intentmesh.encoders.fetch", tmp_path], check=True)
    monkeypatch.setenv("INTENTMESH_MODEL_DIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # as in the Lambda layer
    matched = await new_bench().follow(bench).match("is it going to snow in Oslo")
    assert (matched.intent, matched.degraded) == ("weather", None)


@pytest.mark.parametrize(
    ("settings", "method"),
    [({}, "learned"), ({"threshold": 1}, "semantic"), ({"fallback_mode": "never"}, "semantic")],
    ids=["by default", "unless the threshold is higher", "unless there is no fallback"],
)
async def test_the_model_is_spared_where_words_leave_no_doubt(bench, settings, method):
    await bench.apply(SKILLS, semantic=True, **settings)
    best = (await bench.match("the weather forecast for Oslo")).matches[0]
    assert (best.intent, best.methods) == ("weather", [method])


async def test_each_threshold_of_an_evaluation_gets_the_verdict_of_a_request(bench):
    await bench.apply(SKILLS, semantic=True)
    asked = bench.catalogue, bench.index, "the weather forecast for Oslo", None
    together, _ = await bench.matcher.verdicts(*asked, [0.5, 1])
    assert together == [(await bench.matcher.verdicts(*asked, [bar]))[0][0] for bar in (0.5, 1)]
