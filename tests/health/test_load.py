import asyncio
from collections import Counter
from random import Random

import pytest

from tests.health.fleet import offer

A = offer("a")


def stored_bytes(item):
    """By DynamoDB's rule: a name's length, and a byte for every two digits of a number."""
    numbers = [*item.counters.values(), *item.notes]
    names = sum(map(len, [*item.key, *item.counters]))
    return names + sum(len(str(abs(number))) // 2 + 3 for number in numbers) + len(item.data)


@pytest.mark.parametrize("limit", [None, 400])
async def test_a_call_makes_at_most_two_writes_spread_over_the_shards(fleet, limit):
    offers = [offer("a", limit=limit)]
    await fleet.traffic(offers, lambda _: ("ok", 0.05), calls=1000, gap_s=0.001)
    partitions = Counter()
    for key, writes in fleet.table.writes.items():
        partitions[key.pk] += writes
    # With no limit, calls that are counted at the same moment share a write.
    assert partitions.total() == 2000 if limit else 1000 < partitions.total() < 2000
    assert max(partitions.values()) <= 1.2 * 2000 / fleet.table.shards
    assert fleet.table.reads <= 2
    assert (await fleet.status("a")).in_flight == 0


@pytest.mark.parametrize("limit", [None, 10_000])
async def test_an_item_stays_under_1_kb_with_any_deadlines_and_crashes(fleet, limit):
    rng, largest = Random(0), 0
    for _ in range(600):
        pick = await fleet.pick(offer("a", limit=limit), left=2 ** rng.uniform(-3, 19))
        fleet.clock.advance(0.021)
        if rng.random() < 0.5:
            await fleet.finish(pick, seconds=2 ** rng.uniform(-8, 10))
        await fleet.background.flush()
        fleet.clock.advance(rng.expovariate(3))
        items = await fleet.table.inner.get_many(list(fleet.table.writes))
        largest = max(largest, *map(stored_bytes, items.values()))
    assert largest < 1000


@pytest.mark.parametrize("limit", [1, 3, 10])
async def test_max_concurrency_holds_across_instances_and_deadlines(fleet, limit):
    limited = offer("a", limit=limit)
    draws = (fleet.pick(limited, tracker=fleet.new(), left=1 + 3 * n) for n in range(40))
    picks = [pick for pick in await asyncio.gather(*draws) if pick]
    assert len(picks) == (await fleet.status("a")).in_flight == limit
    assert await fleet.excluded(limited) == {"a": "at_capacity"}


async def test_a_full_peer_overflows_and_a_freed_slot_is_found_at_once(fleet):
    fleet.configure(selection="best")
    limited, other = offer("a", limit=1, trust=1), fleet.new()
    pick = await fleet.pick(limited)
    assert (await fleet.pick(limited, offer("b"), tracker=other)).peer == "b"
    await fleet.finish(pick)
    await fleet.finish(pick)
    assert (await fleet.pick(limited, tracker=other)).peer == "a"
    assert await fleet.pick(limited, tracker=other) is None


async def test_a_slot_heals_after_a_crash(fleet):
    limited = offer("a", limit=1)
    await fleet.pick(limited)
    fleet.clock.advance(30)
    assert await fleet.pick(limited, tracker=fleet.new()) is None
    fleet.clock.advance(10)
    assert await fleet.pick(limited, tracker=fleet.new())


async def test_a_long_call_holds_its_slot_only_while_its_instance_lives(fleet):
    limited = offer("a", limit=1)
    pick = await fleet.pick(limited, left=3600)
    for _ in range(60):
        assert await fleet.excluded(limited) == {"a": "at_capacity"}
        fleet.clock.advance(10)
        fleet.clock.wake()
        await asyncio.sleep(0)
    assert (await fleet.status("a")).in_flight == 1
    fleet.clock.advance(30)  # its instance is not woken again
    assert await fleet.excluded(limited) == {}
    await fleet.finish(pick)


async def test_brief_successes_of_a_peer_with_no_failures_are_written_once_in_20_ms(fleet):
    await fleet.call(A, seconds=0.001, times=20)
    fleet.table.writes.clear()
    await fleet.call(A, seconds=0.001, times=1000)
    assert 45 <= fleet.table.writes.total() <= 50
    status = await fleet.status("a")
    assert (status.health, status.calls, status.in_flight) == (1, 20, 0)


@pytest.mark.parametrize("outcome", ["failed", "schema_mismatch", "error"])
async def test_no_success_goes_unwritten_after_anything_else(fleet, outcome):
    await fleet.call(A, seconds=0.001, times=40)
    for _ in range(6):
        await fleet.call(A, outcome, 0.0001, times=4)
        fleet.table.writes.clear()
        await fleet.call(A, seconds=0.0001)
        assert fleet.table.writes.total() == 1
    assert (await fleet.status("a")).circuit == "closed"


async def test_a_call_is_load_here_at_once_and_elsewhere_after_20_ms(fleet):
    pick = await fleet.pick(A)
    assert (await fleet.status("a", fleet.tracker)).in_flight == 1
    assert (await fleet.status("a")).in_flight == 0
    fleet.clock.advance(0.021)
    assert (await fleet.status("a", fleet.tracker)).in_flight == 1
    assert (await fleet.status("a")).in_flight == 1
    await fleet.finish(pick, seconds=0.021)
    assert (await fleet.status("a", fleet.tracker)).in_flight == 0
    assert (await fleet.status("a")).in_flight == 0
