import asyncio
from itertools import product
from typing import get_args

import pytest

from intentmesh_core.balancing.breaker import (
    TRANSITIONS,
    Circuit,
    Event,
    IllegalCircuitTransition,
    Phase,
)
from tests.health.fleet import offer

A, B = offer("a"), offer("b", trust=1)


async def circuit(fleet):
    return (await fleet.status("a")).circuit


async def half_open(fleet):
    await fleet.call(A, "refused", times=5)
    fleet.clock.advance(60.001)


def test_a_transition_outside_the_table_raises_and_names_both():
    for phase, event in product(get_args(Phase), get_args(Event)):
        before = Circuit(phase, until=10)
        if (phase, event) in TRANSITIONS:
            assert before.with_event(event, 5).phase == TRANSITIONS[phase, event]
        else:
            with pytest.raises(IllegalCircuitTransition, match=f"{phase}.*{event}"):
                before.with_event(event, 5)


async def test_the_fifth_failure_in_a_row_opens_it_at_once(fleet):
    await fleet.call(A, "failed", times=4)
    await fleet.call(A, "ok")
    await fleet.call(A, "failed", times=4)
    assert await circuit(fleet) == "closed"
    await fleet.call(A, "failed")
    draw = await fleet.draw(A)
    assert (draw.pick, draw.ranking.retry_after_s) == (None, pytest.approx(1))
    assert await circuit(fleet) == "open"


async def test_failures_on_many_instances_open_it_and_announce_it_once(fleet):
    trackers = [fleet.new() for _ in range(8)]
    picks = [await fleet.pick(A, tracker=tracker) for tracker in trackers]
    await asyncio.gather(
        *(
            fleet.finish(pick, "lost", tracker=tracker)
            for pick, tracker in zip(picks, trackers, strict=True)
        )
    )
    assert await fleet.events() == [("breaker_opened", "a")]


async def test_five_failures_an_hour_apart_on_new_instances_open_it(fleet):
    for _ in range(5):
        fleet.clock.advance(3600)
        await fleet.call(A, "refused", tracker=fleet.new())
    assert await circuit(fleet) == "open"


@pytest.mark.parametrize("outcome", ["declined", "error", "rejected", "busy", "schema_mismatch"])
async def test_a_callers_fault_never_counts(fleet, outcome):
    await fleet.call(A, outcome, times=6)
    status = await fleet.status("a")
    assert (status.health, status.circuit, status.in_flight) == (1, "closed", 0)


@pytest.mark.parametrize(
    ("usual_s", "given_s", "short", "counts"),
    [
        (0.005, 0.05, False, True),
        (0.005, 0.5, True, False),
        (0.005, 0.99, True, True),
        (600, 30, True, False),
        (600, 1900, True, True),
    ],
)
async def test_a_timeout_counts_only_after_a_fair_time(fleet, usual_s, given_s, short, counts):
    await fleet.call(A, "ok", usual_s, left=3600)
    await fleet.call(A, "timeout", given_s, times=5, left=given_s, short_deadline=short)
    assert await circuit(fleet) == ("open" if counts else "closed")


async def test_a_short_deadline_that_the_mesh_notices_late_does_not_count(fleet):
    await fleet.call(A, "timeout", 3, times=5, left=0.04, short_deadline=True)
    assert (await fleet.status("a")).health == 1


async def test_a_new_peers_fair_time_comes_from_its_pool(fleet):
    await fleet.call(offer("c"), "ok", 10)
    await fleet.report("c", "draining")
    pick = await fleet.pick(A, offer("c"), left=2, short_deadline=True)
    await fleet.finish(pick, "timeout", 2)
    assert (await fleet.status("a")).health == 1


@pytest.mark.parametrize("selection", ["weighted", "best"])
async def test_one_probe_across_all_instances_and_a_good_one_closes_it(fleet, selection):
    fleet.configure(selection=selection)
    await half_open(fleet)
    assert (await circuit(fleet), await fleet.chances(A, B)) == ("half_open", {"b": 0, "a": 1})
    picks = await asyncio.gather(*(fleet.pick(A, B, tracker=fleet.new()) for _ in range(12)))
    [probe] = [pick for pick in picks if pick.peer == "a"]
    assert (await circuit(fleet), await fleet.excluded(A, B)) == ("half_open", {"a": "probing"})
    fleet.clock.advance(1)
    await fleet.finish(probe)
    status = await fleet.status("a")
    assert (status.circuit, status.health) == ("closed", 1)
    assert await fleet.events() == [("breaker_opened", "a"), ("breaker_closed", "a")]


@pytest.mark.parametrize("outcome", ["refused", "failed"])
async def test_the_wait_for_a_probe_doubles_up_to_open_s_and_starts_again_once_closed(
    fleet, outcome
):
    waits = []
    for _ in range(2):
        await fleet.call(A, outcome, times=5)
        for probe in [outcome] * 7 + ["ok"]:
            assert await circuit(fleet) == "open"
            waits.append(round((await fleet.rank(A)).retry_after_s))
            fleet.clock.advance(waits[-1] + 0.001)
            assert await circuit(fleet) == "half_open"
            await fleet.call(A, probe)
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60] * 2
    assert await fleet.events() == [("breaker_opened", "a"), ("breaker_closed", "a")] * 2


async def test_after_closing_it_takes_five_new_failures(fleet):
    straggler = await fleet.pick(A, left=3600)
    await half_open(fleet)
    await fleet.call(A, "ok")
    await fleet.finish(straggler, "timeout", 61)
    await fleet.call(A, "failed", times=4)
    assert await circuit(fleet) == "closed"


async def test_a_crashed_probe_is_replaced_and_cannot_undo_its_successor(fleet):
    await half_open(fleet)
    lost = await fleet.pick(A)
    fleet.clock.advance(29)
    assert await fleet.pick(A) is None
    fleet.clock.advance(3)
    await fleet.call(A, "ok", tracker=fleet.new())
    await fleet.finish(lost, "timeout", 32)
    assert await circuit(fleet) == "closed"


async def test_a_retry_probes_only_when_no_other_peer_is_left(fleet):
    await half_open(fleet)
    assert (await fleet.pick(A, B, attempt=1)).peer == "b"
    assert (await fleet.pick(A, attempt=1)).peer == "a"


async def test_an_abandoned_probe_is_free_again(fleet):
    await half_open(fleet)
    await fleet.tracker.abandon(await fleet.pick(A, B))
    assert (await fleet.pick(A, B)).peer == "a"


async def test_a_probe_that_proves_nothing_does_not_draw_every_call(fleet):
    await half_open(fleet)
    await fleet.call(A, "timeout", 0.1, left=0.1, short_deadline=True)
    assert (await fleet.pick(A, B)).peer == "b"
    await fleet.call(A, "ok")
    assert await circuit(fleet) == "closed"


async def test_a_peer_that_scores_too_low_for_its_failures_is_still_probed(fleet):
    fleet.configure(min_confidence_threshold=0.9)
    for pick in [await fleet.pick(A) for _ in range(5)]:
        await fleet.finish(pick, "refused")
    fleet.clock.advance(61)
    assert (await fleet.pick(A, B)).peer == "a"


async def test_a_reset_closes_it_and_restarts_the_call_window(fleet):
    await fleet.call(A, "refused", 0, times=5)
    await fleet.new().reset_breaker("a")
    status = await fleet.status("a")
    assert (status.circuit, status.health) == ("closed", 1)
    assert await fleet.events() == [("breaker_opened", "a"), ("breaker_closed", "a")]


@pytest.mark.parametrize(("asked_s", "pause_s"), [(7, 7), (86_400, 300)])
async def test_retry_after_holds_on_every_instance_up_to_a_cap(fleet, asked_s, pause_s):
    await fleet.call(A, "busy", retry_after_s=asked_s)
    assert await fleet.excluded(A, B) == {"a": "retry_after"}
    assert (await fleet.rank(A)).retry_after_s == pytest.approx(pause_s)
    fleet.clock.advance(pause_s + 0.001)
    assert await fleet.excluded(A, B) == {}


async def test_with_the_store_down_it_goes_on_from_its_copy_and_still_learns(fleet):
    await half_open(fleet)
    await fleet.call(A, "refused")
    fleet.table.down = True
    fleet.clock.advance(1.5)  # its copy is now stale
    assert await fleet.pick(A) is None
    await fleet.call(offer("b", limit=2), "refused", times=5)
    fleet.clock.advance(0.9)
    assert await fleet.pick(B) is None
    fleet.table.down = False
    fleet.clock.advance(61)
    await fleet.call(B, "ok")
    await fleet.call(B, "ok")
    assert (await fleet.status("b", fleet.tracker)).circuit == "closed"
