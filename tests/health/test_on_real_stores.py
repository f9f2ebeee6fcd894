import asyncio

from tests.health.fleet import Fleet, StepClock, offer
from tests.support.aws import aws, moto  # noqa: F401
from tests.support.meshes import eventually, peer
from tests.support.peers import echo


async def test_samples_slots_breaker_and_votes_on_dynamodb(aws):  # noqa: F811
    clock = StepClock()
    store = aws.open(clock)
    fleet, limited = Fleet(store.table, clock, 2), offer("a", limit=2)
    picks = [await fleet.pick(limited, tracker=fleet.new()) for _ in range(3)]
    assert [pick is None for pick in picks] == [False, False, True]
    await fleet.finish(picks[0], "ok", 1.234)
    clock.advance(100)  # the other slot has expired, and the next writes drop its counters
    await fleet.call(limited, "refused", times=5)
    status = await fleet.status("a")
    assert (status.circuit, status.latency_ms, status.calls, status.in_flight) == (
        "open",
        1234,
        6,
        0,
    )
    clock.advance(61)
    await fleet.call(limited, "ok", tracker=fleet.new())
    await fleet.tracker.vote("a", "work", "planner", 1)
    assert (await fleet.rank(limited)).candidates[0].parts["quality"] > 0.8
    assert await fleet.events() == [("breaker_opened", "a"), ("breaker_closed", "a")]
    await store.close()


async def test_two_processes_keep_to_one_max_concurrency(start_process, start_peer):
    release = asyncio.Event()

    async def wait_then_echo(seen):
        await release.wait()
        return echo(seen)

    slow = await start_peer(wait_then_echo)
    meshes = [
        await start_process(peers=[peer("a", slow, max_concurrency=3)]),
        await start_process(),
    ]
    calls = [asyncio.create_task(meshes[n % 2].client.delegate()) for n in range(20)]

    async def each_is_refused_or_running():
        return sum(call.done() for call in calls) + len(slow.calls) == 20

    await eventually(each_is_refused_or_running)
    release.set()
    codes = sorted(reply.status_code for reply in await asyncio.gather(*calls))
    assert codes == [200] * 3 + [503] * 17
