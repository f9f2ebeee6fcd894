"""Failures that only one caller sees bar the peer only for that caller."""

import pytest

from tests.health.fleet import offer

A, B = offer("a"), offer("b")


async def ranked(fleet, caller, *offers):
    return [each.model_dump() for each in (await fleet.rank(*offers, caller=caller)).candidates]


@pytest.mark.parametrize("outcome", ["failed", "malformed", "lost", "timeout", "unavailable"])
async def test_one_callers_failures_change_nothing_for_another(fleet, outcome):
    before = await ranked(fleet, "careful", A, B)
    await fleet.call(A, outcome, times=5, caller="careless")
    assert await ranked(fleet, "careful", A, B) == before
    await fleet.call(A, "ok", caller="careful")
    [excluded] = (await fleet.rank(A, caller="careless")).excluded
    assert (excluded.code, "for this caller" in excluded.reason) == ("circuit_open", True)
    status = await fleet.status("a")
    assert (status.circuit, status.callers_barred) == ("closed", 1)
    assert fleet.telemetry.events == [
        {"event": "breaker_opened", "peer": "a", "caller": "careless"}
    ]


async def test_a_caller_is_barred_though_others_succeed_between_its_failures(fleet):
    for _ in range(5):
        await fleet.call(A, "failed", caller="careless")
        await fleet.call(A, "ok", caller="careful")
    assert await fleet.pick(A, caller="careless") is None
    fleet.clock.advance(1)
    await fleet.call(A, "ok", caller="careless")
    status = await fleet.status("a")
    assert (status.callers_barred, status.health) == (0, 1)


async def test_failures_that_two_callers_see_bar_everyone(fleet):
    for caller in ("ann", "bob", "ann", "bob", "ann"):
        await fleet.call(A, "failed", caller=caller)
    assert await fleet.pick(A, caller="cat") is None


async def test_a_failure_that_no_request_can_cause_bars_everyone(fleet):
    await fleet.call(A, "refused", times=5, caller="ann")
    assert await fleet.pick(A, caller="bob") is None


@pytest.mark.parametrize("outcome", ["busy", "unavailable"])
async def test_a_retry_after_pauses_only_the_caller_that_got_it(fleet, outcome):
    await fleet.call(A, outcome, retry_after_s=200, caller="greedy")
    assert (await fleet.status("a")).retry_after_s == pytest.approx(200)
    await fleet.call(A, "ok", caller="quiet")
    [excluded] = (await fleet.rank(A, caller="greedy")).excluded
    assert excluded.code == "retry_after"
    status = await fleet.status("a")
    assert (status.callers_barred, status.retry_after_s) == (1, None)
    await fleet.tracker.reset_breaker("a")
    assert await fleet.pick(A, caller="greedy")


async def test_everyone_is_paused_only_while_two_callers_are(fleet):
    await fleet.call(A, "busy", retry_after_s=200, caller="greedy")
    await fleet.call(A, "busy", retry_after_s=5, caller="ann")
    assert await fleet.pick(A, caller="bob") is None
    fleet.clock.advance(5.001)
    assert await fleet.pick(A, caller="bob")
    assert await fleet.pick(A, caller="ann")
    assert await fleet.pick(A, caller="greedy") is None


async def test_a_caller_that_fails_every_probe_cannot_keep_the_peer_from_others(fleet):
    await fleet.call(A, "refused", times=5, caller="careful")
    for _ in range(3):
        fleet.clock.advance(60)
        await fleet.call(A, "failed", caller="careless")
    await fleet.call(A, "ok", times=2, caller="careful")
    assert await fleet.pick(A, caller="careless") is None


async def test_a_reset_lifts_every_callers_bar(fleet):
    await fleet.call(A, "failed", times=5, caller="careless")
    await fleet.tracker.reset_breaker("a")
    assert await fleet.pick(A, caller="careless")
