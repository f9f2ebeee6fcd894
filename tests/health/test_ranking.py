import pytest

from intentmesh_core.balancing.scoring import ScoreParts, latency_part, score
from intentmesh_core.catalogue.config import ScoreWeights
from tests.health.fleet import offer

A, B = offer("a"), offer("b")


@pytest.mark.parametrize(
    ("health", "ms", "quality", "trust", "expected"),
    [
        (1, 0, 1, 0.5, 0.875),
        (0.7, 200, 0.8, 0.9, 0.8312),
        (0.5, 5000, 0.3, 1, 0.5751),
        (1, 50, 1, 1, 0.9992),
        (0.1, 5000, 0.1, 0.1, 0.1801),
    ],
)
def test_score_is_the_weighted_mean_of_its_parts(health, ms, quality, trust, expected):
    assert score(ScoreParts(health, latency_part(ms), quality, trust), ScoreWeights()) == expected


def test_weights_are_divided_by_their_sum_and_all_zero_scores_zero():
    parts = ScoreParts(1, 0.5, 0, 0)
    assert score(parts, ScoreWeights(health=3, latency=1, quality=0, trust=0)) == 0.875
    assert score(parts, ScoreWeights.model_construct(health=0, latency=0, quality=0, trust=0)) == 0


def test_latency_falls_from_10_ms_to_10_s():
    parts = [round(latency_part(ms), 2) for ms in (0, 10, 5000, 10_000, 20_000)]
    assert parts == [1, 1, 0.5, 0, 0]


async def test_a_new_peer_has_full_health_and_a_cautious_quality(fleet):
    [new] = (await fleet.rank(offer("a", quality=None, trust=0.5))).candidates
    assert new.parts == {"health": 1, "latency": 1, "quality": 0.5, "trust": 0.5}


async def test_seven_successes_in_ten_at_a_mean_of_200_ms(fleet):
    for seconds in (0.1, 0.2, 0.3, 0.2, 0.2, 0.2, 0.2):
        await fleet.call(A, "ok", seconds)
    await fleet.call(A, "failed", 9, times=3)
    status = await fleet.status("a")
    assert (status.health, status.latency_ms, status.calls) == (0.7, 200, 10)
    assert (await fleet.rank(A)).candidates[0].score == 0.8312


async def test_only_the_last_twenty_calls_count(fleet):
    fleet.configure(breaker={"failures": 20})
    await fleet.call(A, "ok", 5, times=20)
    await fleet.call(A, "ok", 0.1, times=5)
    await fleet.call(A, "failed", times=15)
    status = await fleet.status("a")
    assert (status.health, status.latency_ms) == (0.25, 100)


async def test_ties_go_by_id_and_those_past_the_limit_are_told_why(fleet):
    fleet.configure(max_peer_candidates=2)
    offers = [offer("d"), offer("z", trust=1), offer("c"), offer("b")]
    assert list(await fleet.chances(*offers)) == ["z", "b"]
    assert await fleet.excluded(*offers) == {"c": "beyond_limit", "d": "beyond_limit"}


async def test_a_score_below_the_threshold_is_not_routable(fleet):
    fleet.configure(min_confidence_threshold=0.9)
    draw = await fleet.draw(offer("a", quality=0.1))
    assert (draw.pick, draw.ranking.retry_after_s) == (None, None)
    assert "0.75" in draw.ranking.excluded[0].reason


async def test_a_peer_that_fell_below_the_threshold_gets_one_trial(fleet):
    fleet.configure(min_confidence_threshold=0.9)
    await fleet.call(A, "failed")
    assert (await fleet.rank(A)).retry_after_s == pytest.approx(60)
    fleet.clock.advance(61)
    trial = await fleet.pick(A)
    assert await fleet.pick(A, tracker=fleet.new()) is None
    await fleet.finish(trial)
    assert await fleet.chances(A) == {"a": 1}


async def test_a_peer_cut_from_the_list_for_failing_comes_back(fleet):
    fleet.configure(max_peer_candidates=1)
    await fleet.call(A, "failed")
    assert await fleet.chances(A, B) == {"b": 1}
    fleet.clock.advance(61)
    await fleet.finish(await fleet.pick(A, B))
    assert await fleet.chances(A, B) == {"a": 1}


async def test_a_slow_skill_does_not_lower_a_peers_fast_one(fleet):
    await fleet.call(A, "ok", 0.005)
    await fleet.call(offer("a", skill="train"), "ok", 600, left=3600)
    assert (await fleet.rank(A)).candidates[0].parts["latency"] == 1
    assert (await fleet.rank(offer("a", skill="train"))).candidates[0].parts["latency"] == 0


async def test_long_calls_to_one_skill_do_not_look_like_a_hang_in_another(fleet):
    for each in (A, B):
        await fleet.call(each, times=3)
    await fleet.call(offer("a", skill="train"), "ok", 600, left=3600)
    await fleet.pick(offer("a", skill="train"), left=3600)
    await fleet.background.flush()
    fleet.clock.advance(300)
    assert (await fleet.chances(A, B))["a"] > 0.3


async def test_ranking_writes_nothing_and_reads_once_a_second(fleet):
    for _ in range(5):
        await fleet.rank(A, B, tracker=fleet.tracker)
    assert (fleet.table.reads, fleet.table.writes) == (1, {})
    fleet.clock.advance(1)
    fleet.tracker.prefetch([A, B])
    await fleet.tracker.rank([A, B], fleet.router, "planner")
    assert fleet.table.reads == 2
