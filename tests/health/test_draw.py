from collections import Counter

import pytest

from tests.health.fleet import offer

A, B, C = offer("a"), offer("b"), offer("c")
PRIMARY, STANDBY = offer("primary", trust=1), offer("standby")
SCALES = pytest.mark.parametrize("usual_s", [0.005, 2, 600], ids=["5ms", "2s", "10min"])


async def warm(fleet, offers, usual_s):
    for each in offers:
        await fleet.call(each, "ok", usual_s, times=5, left=10 * usual_s + 30)


async def test_peers_are_drawn_with_the_chances_that_are_shown(fleet):
    offers = offer("a", quality=0.85), B, offer("c", quality=0.3)
    chances, drawn = await fleet.chances(*offers), Counter()
    for _ in range(400):
        pick = await fleet.pick(*offers)
        drawn[pick.peer] += 1 / 400
        await fleet.tracker.abandon(pick)
    assert chances["a"] > chances["b"] > chances["c"] > 0
    assert drawn == pytest.approx(chances, abs=0.07)


@SCALES
async def test_an_idle_pool_uses_its_best_peer_and_a_busy_one_spreads(fleet, usual_s):
    offers = offer("a", quality=0.95), offer("b", quality=0.7), offer("c", quality=0.7)
    options = {"behave": lambda peer: ("ok", usual_s), "left": 10 * usual_s + 30}
    idle = await fleet.traffic(offers, calls=100, gap_s=2 * usual_s, **options)
    busy = await fleet.traffic(offers, calls=300, gap_s=usual_s / 60, **options)
    assert idle.count("a") / len(idle) > 0.8
    assert 0.33 < busy.count("a") / len(busy) < 0.55


@SCALES
async def test_a_hang_is_noticed_before_any_call_times_out(fleet, usual_s):
    offers, left = (offer("a", quality=0.9), B), 40 * usual_s + 30
    await warm(fleet, offers, usual_s)
    picked = await fleet.traffic(
        offers,
        lambda peer: ("timeout", left) if peer == "a" else ("ok", usual_s),
        calls=28,
        gap_s=max(usual_s, 1),
        left=left,
    )
    assert picked[8:].count("a") <= 1


async def test_calls_leaked_by_a_crash_do_not_starve_a_peer(fleet):
    await warm(fleet, (A, B), 0.005)
    for _ in range(30):
        await fleet.pick(A, left=3600)
    await fleet.background.flush()
    fleet.clock.advance(20)
    await fleet.call(A)
    assert (await fleet.chances(A, B))["a"] > 0.4
    fleet.clock.advance(70)
    assert (await fleet.status("a")).in_flight == 0


async def test_a_hung_peer_is_avoided_even_when_deadlines_are_too_short_to_count(fleet):
    await warm(fleet, (A, B), 0.005)
    await fleet.call(A, "timeout", 0.5, times=2, left=0.5, short_deadline=True)
    assert (await fleet.status("a")).health == 1
    assert (await fleet.chances(A, B))["a"] < 0.05


async def test_at_one_call_an_hour_a_failure_is_forgiven_and_a_dead_peer_is_not(fleet):
    await fleet.call(A, "refused")
    fleet.clock.advance(3600)
    forgiven = (await fleet.chances(A, B))["a"]
    await fleet.call(A, "refused", times=3)
    fleet.clock.advance(3600)
    assert forgiven > 0.1 > (await fleet.chances(A, B))["a"] > 0


async def test_a_recovered_peer_starts_slowly(fleet):
    await warm(fleet, [B], 0.005)
    await fleet.call(A, "refused", times=5)
    fleet.clock.advance(61)
    await fleet.call(A, "ok")
    at_first = (await fleet.chances(A, B))["a"]
    fleet.clock.advance(30)
    assert at_first < 0.15 < 0.45 < (await fleet.chances(A, B))["a"]


@pytest.mark.parametrize(("failures", "missed"), [(1, 6), (5, 1)], ids=["trial", "probe"])
async def test_with_best_a_primary_gets_its_traffic_back(fleet, failures, missed):
    fleet.configure(selection="best")
    await fleet.call(PRIMARY, "refused", times=failures)
    picked = await fleet.traffic((PRIMARY, STANDBY), lambda _: ("ok", 0.1), calls=10, gap_s=11)
    assert picked == ["standby"] * missed + ["primary"] * (10 - missed)


async def test_with_best_a_slow_primary_is_tried_seldom_and_wins_once_it_is_fast(fleet):
    fleet.configure(selection="best")
    seconds = {"primary": 8, "standby": 0.1}
    options = {"behave": lambda peer: ("ok", seconds[peer]), "calls": 42, "gap_s": 3600}
    assert (await fleet.traffic((PRIMARY, STANDBY), **options)).count("primary") == 2
    seconds["primary"] = 0.1
    assert set(await fleet.traffic((PRIMARY, STANDBY), **options)) == {"primary"}


@pytest.mark.parametrize("left", [1, 2, 30, 3600])
@pytest.mark.parametrize("known", [False, True], ids=["no-history", "history"])
async def test_a_hedge_starts_while_it_still_has_time(fleet, left, known):
    await warm(fleet, (A, B) if known else (), 0.005)
    pick = await fleet.pick(A, B, left=left, can_repeat=True)
    assert min(0.5 * left, 5) <= pick.choice.hedge_after_s <= 0.6 * left


async def test_any_other_attempt_is_never_hedged(fleet):
    await fleet.call(C, "refused", times=5)
    for offers, options in [((A, B), {}), ((A,), {"can_repeat": True})]:
        assert (await fleet.pick(*offers, **options)).choice.hedge_after_s is None
    assert (await fleet.pick(A, C, can_repeat=True)).choice.hedge_after_s is None
    assert (await fleet.pick(A, B, can_repeat=True, attempt=2)).choice.hedge_after_s is None


async def test_a_ten_minute_peer_is_hedged_only_long_after_that(fleet):
    await warm(fleet, (A, B), 600)
    assert 1800 <= (await fleet.pick(A, B, left=3600, can_repeat=True)).choice.hedge_after_s <= 3000
    assert (await fleet.pick(A, B, left=900, can_repeat=True)).choice.hedge_after_s is None


@pytest.mark.parametrize(("left", "after"), [(600, 30), (20, 10)])
async def test_a_peer_with_no_history_is_not_judged_by_the_others(fleet, left, after):
    await warm(fleet, (B,), 0.005)
    picks = [await fleet.pick(A, B, left=left, can_repeat=True) for _ in range(20)]
    new = [pick.choice for pick in picks if pick.peer == "a"]
    assert {(choice.hedge_after_s, choice.hung_after_s) for choice in new} == {(after, None)}


async def test_timed_out_work_is_not_repeated_on_a_peer_that_is_timing_out(fleet):
    for _ in range(4):
        await fleet.call(A, "timeout", 0.2, times=3)
        await fleet.call(A, "ok")
    retry = {"attempt": 1, "after_timeout": True}
    assert (await fleet.draw(A, **retry)).ranking.excluded[0].code == "retry_budget"
    assert (await fleet.pick(A, attempt=1)).peer == "a"
    assert (await fleet.pick(A, B, **retry)).peer == "b"
    fleet.clock.advance(30)
    assert (await fleet.pick(A, **retry)).peer == "a"
