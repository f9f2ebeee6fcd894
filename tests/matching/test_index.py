"""The index's arithmetic, and its stored form."""

import gzip
from pathlib import Path
from random import Random

import numpy as np
import pytest

from intentmesh_core.matching.learned.features import PART_SHARES, features, filler_weight
from intentmesh_core.matching.learned.lexicon import Lexicon
from tests.matching.helpers import SKILLS

# What the first release stored for SKILLS with the stand-in model. Never make it again.
RELEASED = Path(__file__).with_name("index-1.npz.gz")
RELEASED_TEXTS = "7f29d26a5427c8a2ab67b244"


async def test_an_index_of_the_first_release_is_used_as_it_is(bench, new_bench, endpoint):
    model = (await bench.apply(SKILLS, **endpoint.settings())).split("-")[1]
    upgraded = new_bench()
    upgraded.index = name = f"index/{RELEASED_TEXTS}-{model}-0"
    upgraded.blobs.held[name] = gzip.decompress(RELEASED.read_bytes())
    assert await upgraded.apply(SKILLS, **endpoint.settings()) == name
    for text in ("drizzle umbrella", "translate the refund", "purple elephants"):
        assert await upgraded.match(text) == await bench.match(text)
    endpoint.texts.clear()
    await upgraded.apply([*SKILLS, {"id": "joke"}], **endpoint.settings())
    assert endpoint.texts == ["joke"] and upgraded.telemetry.logs == []


async def test_an_index_of_the_first_release_serves_a_catalogue_whose_texts_now_differ(
    bench, new_bench, endpoint
):
    """An id with its description is a text now, which the first release did not index."""
    skills = [*SKILLS, {"id": "joke", "description": "Tell a funny story"}]
    model = (await bench.apply(skills, **endpoint.settings())).split("-")[1]
    upgraded = new_bench().follow(bench)
    upgraded.index = name = f"index/{RELEASED_TEXTS}-{model}-0"
    upgraded.blobs.held[name] = gzip.decompress(RELEASED.read_bytes())
    endpoint.texts.clear()
    matched = await upgraded.match("drizzle umbrella")
    assert (matched.intent, matched.degraded) == ("weather", None)
    assert endpoint.texts[0] == "Tell a funny story" and "Translate text" not in endpoint.texts
    assert await upgraded.apply(skills, **endpoint.settings()) != name


# Row numbers take one byte, then two; past 2,048 rows common features are added another way.
@pytest.mark.parametrize("rows", [4, 256, 3_000])
def test_cosines_are_those_of_the_plain_definition(rows):
    rng = Random(rows)
    words = ["".join(rng.choices("abcdef", k=rng.randint(2, 7))) for _ in range(60)]
    texts = [["the", *rng.choices(words, k=3)] for _ in range(rows)]
    lexicon = Lexicon.build([" ".join(text) for text in texts], np.arange(0, rows + 1, 2))
    found = [features(text, filler_weight(rows)) for text in texts]
    skills_with = {}
    for row, own in enumerate(found):
        for feature in own:
            skills_with.setdefault(feature, set()).add(row // 2)

    def vector(raw):
        rare = {
            feature: weight * (1 + np.log((1 + rows / 2) / (1 + len(skills_with.get(feature, ())))))
            for feature, weight in raw.items()
        }
        lengths = [sum(w * w for f, w in rare.items() if f & 1 == part) for part in (0, 1)]
        return {f: w * (PART_SHARES[f & 1] / lengths[f & 1]) ** 0.5 for f, w in rare.items()}

    def cosine(one, other):
        return sum(weight * other.get(feature, 0) for feature, weight in one.items())

    some = np.array([0, 1, rows - 2, rows - 1])
    vectors = [vector(found[row]) for row in some]
    request = [*texts[-1][:3], "unheard"]
    asked = vector(features(request, filler_weight(rows)))
    between = np.array([[cosine(one, other) for other in vectors] for one in vectors])
    close = {"abs": 1e-5}
    assert lexicon.compare(request)[some] == pytest.approx(
        [cosine(asked, one) for one in vectors], **close
    )
    assert lexicon.pairwise(some) == pytest.approx(between, **close)
    assert lexicon.compare_row(rows - 1)[some] == pytest.approx(between[-1], **close)
    assert lexicon.squared_norms[-1] == pytest.approx(between[2:, 2:].sum(), **close)
