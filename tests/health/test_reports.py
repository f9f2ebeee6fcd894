import pytest

from intentmesh_core.model.errors import MeshError
from tests.health.fleet import offer

A, B = offer("a"), offer("b")


async def state(fleet):
    return (await fleet.status("a")).state


@pytest.mark.parametrize("reported", ["draining", "down"])
async def test_a_report_stops_traffic_within_a_second_and_expires(fleet, reported):
    await fleet.call(A)
    await fleet.report("a", reported, ttl_s=20)
    fleet.clock.advance(1)
    draw = await fleet.draw(A)
    assert (draw.pick, draw.ranking.retry_after_s) == (None, pytest.approx(19))
    fleet.clock.advance(19.001)
    assert await fleet.pick(A)


async def test_a_degraded_peer_is_drawn_less(fleet):
    await fleet.report("a", "degraded")
    assert await fleet.chances(A, B) == {"a": 0.2, "b": 0.8}


async def test_late_and_duplicate_reports_change_nothing_even_after_expiry(fleet):
    assert await fleet.report("a", "up", ttl_s=5)
    assert not await fleet.report("a", "up", ttl_s=500)
    fleet.clock.advance(10)
    assert not await fleet.report("a", "down", ahead_s=-11)
    assert await state(fleet) == "up"


@pytest.mark.parametrize("order", [("up", "down"), ("down", "up")])
async def test_of_two_reports_for_one_instant_the_worse_wins(fleet, order):
    for reported in order:
        await fleet.report("a", reported)
    assert await state(fleet) == "down"


async def test_a_report_from_the_future_cannot_pin_a_state(fleet):
    with pytest.raises(MeshError, match="in the future"):
        await fleet.report("a", "down", ahead_s=3600)
    await fleet.report("a", "down", ahead_s=200)
    assert (await fleet.rank(A)).retry_after_s == 60
    fleet.clock.advance(1)
    assert await fleet.report("a", "up")
    fleet.clock.advance(1)
    assert not await fleet.report("a", "down", ahead_s=198)
    assert await state(fleet) == "up"


async def test_reports_from_a_fast_clock_keep_their_order(fleet):
    await fleet.report("a", "down", ahead_s=30)
    fleet.clock.advance(2)
    assert await fleet.report("a", "up", ahead_s=30)
    assert not await fleet.report("a", "down", ahead_s=29)
    fleet.clock.advance(40)
    assert not await fleet.report("a", "down", ahead_s=-41)


async def test_up_permits_a_probe_but_does_not_close_the_breaker(fleet):
    await fleet.call(A, "refused", times=5)
    await fleet.report("a", "up", ahead_s=-5)
    assert (await fleet.status("a")).circuit == "open"
    await fleet.report("a", "up")
    assert (await fleet.status("a")).circuit == "half_open"
    assert await fleet.chances(A, B) == {"b": 0, "a": 1}


async def test_a_scheduled_check_does_not_undo_draining(fleet):
    await fleet.report("a", "draining", ttl_s=600)
    for found in ("up", "down", "up"):
        fleet.clock.advance(60)
        await fleet.tracker.record_check("a", found, at=fleet.clock.now())
        assert await fleet.pick(A) is None
    assert await state(fleet) == "draining"


async def test_a_good_check_permits_a_probe_only_after_a_bad_one(fleet):
    await fleet.call(A, "refused", times=5)
    circuits = []
    for found in ("up", "down", "up"):
        fleet.clock.advance(0.2)
        await fleet.tracker.record_check("a", found, at=fleet.clock.now())
        circuits.append((await fleet.status("a")).circuit)
    assert circuits == ["open", "open", "half_open"]
