import asyncio

import pytest

from tests.health.fleet import offer

A = offer("a", quality=0.9)


async def quality(fleet, of=A):
    return (await fleet.rank(of)).candidates[0].parts["quality"]


async def test_no_single_caller_can_sink_a_peer(fleet):
    for _ in range(100):
        await fleet.tracker.vote("a", "work", "planner", 0)
        await fleet.call(A, "schema_mismatch", caller="planner")
    assert 0.72 < await quality(fleet) < 0.8


async def test_many_callers_can_and_only_for_that_skill(fleet):
    await asyncio.gather(*(fleet.new().vote("a", "work", f"c{n}", 0) for n in range(16)))
    assert await quality(fleet) == pytest.approx(0.3)
    assert await quality(fleet, offer("a", skill="other", quality=0.9)) == 0.9


async def test_good_votes_raise_an_undeclared_quality(fleet):
    await asyncio.gather(*(fleet.tracker.vote("a", "work", f"c{n % 50}", 1) for n in range(200)))
    assert await quality(fleet, offer("a", quality=None)) > 0.85


async def test_a_rare_mismatch_costs_far_less_than_a_usual_one(fleet):
    often = offer("b", quality=0.9)
    for n in range(8):
        await fleet.call(A, "ok", times=19)
        for each in (A, often):
            await fleet.call(each, "schema_mismatch", caller=f"c{n}")
    assert await quality(fleet, often) < 0.5 < 0.85 < await quality(fleet) < 0.9


async def test_opinions_fade(fleet):
    await fleet.tracker.vote("a", "work", "planner", 0)
    assert await quality(fleet) == pytest.approx(0.8)
    fleet.clock.advance(60 * 86_400)
    assert await quality(fleet) == pytest.approx(0.9, abs=0.001)
