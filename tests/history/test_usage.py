import asyncio
from decimal import Decimal
from random import Random

import pytest

from intentmesh.admin import rollup
from intentmesh.admin.rollup import SETTLED_S, roll_up
from intentmesh.admin.upkeep import upkeep
from intentmesh.ports.storage import Key
from tests.history.records import ended, running, store
from tests.support.meshes import as_caller, caller, peer, run_jobs
from tests.support.peers import status

HOUR = 3600


async def usage(client, window="24h"):
    reply = await client.get("/v1/usage", params={"window": window})
    assert reply.status_code == 200, reply.text
    return reply.json(parse_float=Decimal)


def spend(rows, name):
    return {row[name]: row["spend_usd"] for row in rows}


async def test_totals_are_the_same_live_and_rolled_up(start_on_each_store, movable_clock):
    client, now = await start_on_each_store(), movable_clock.now()
    await store(
        client.mesh,
        *(ended(f"r{n}", now, "a", "0.1", latency_ms=10 * n) for n in (1, 2, 3)),
        ended("tiny", now, "b", "0.000000001", caller="other", failed=True),
    )
    for _ in range(3):
        found = await usage(client)
        assert (found["calls"], found["failed"]) == (4, 1)
        assert found["spend_usd"] == sum(found["series"]["spend_usd"]) == Decimal("0.300000001")
        assert spend(found["callers"], "caller") == {
            "planner": Decimal("0.3"),
            "other": Decimal("1e-9"),
        }
        assert [(one["peer"], one["share"], one["latency_ms"]) for one in found["peers"]] == [
            ("a", 0.75, 20),
            ("b", 0.25, None),
        ]
        movable_clock.advance(SETTLED_S + 1)


async def test_each_window_matches_a_count_from_scratch(start_mesh, movable_clock, monkeypatch):
    monkeypatch.setattr(rollup, "PAGE", 3)
    clients, rng, calls = [await start_mesh(), await start_mesh()], Random(7), []
    movable_clock.advance(60 - movable_clock.now() % 60)
    for n in range(150):
        movable_clock.advance(rng.choice([0, 0, 60, 60, 240, HOUR, 20 * HOUR]))
        calls.append((movable_clock.now(), rng.choice("abc"), Decimal(rng.randrange(999)) / 10**6))
        await store(clients[0].mesh, ended(f"r{n}", *calls[-1]))
        if rng.random() < 0.6:
            await asyncio.gather(*(roll_up(client.mesh) for client in clients))
        movable_clock.advance(60)
        if n % 2:  # often enough that no call expires uncounted
            await roll_up(rng.choice(clients).mesh)
    movable_clock.advance(60 - movable_clock.now() % 60)
    for window, step_s, steps in [
        ("15m", 60, 15),
        ("1h", 300, 12),
        ("24h", HOUR, 24),
        ("7d", 24 * HOUR, 7),
        ("30d", 24 * HOUR, 30),
    ]:
        found, expected = await usage(clients[1], window), [0] * steps
        by_peer = {}
        for at, name, cost in calls:
            if (age := int(movable_clock.now() // step_s - at // step_s)) < steps:
                expected[-1 - age] += cost
                by_peer[name] = by_peer.get(name, 0) + cost
        assert found["series"]["spend_usd"] == expected, window
        assert spend(found["peers"], "peer") == by_peer, window


async def test_instances_that_roll_up_at_once_count_a_call_once(
    start_on_each_store, movable_clock, monkeypatch
):
    monkeypatch.setattr(rollup, "PAGE", 2)
    clients, now = [await start_on_each_store() for _ in range(3)], movable_clock.now()
    await store(clients[0].mesh, *(ended(f"r{n}", now - HOUR * n, "a", 1) for n in range(5)))
    for found in await asyncio.gather(*map(usage, clients)):
        assert found["spend_usd"] == 5
    assert (await usage(clients[0]))["spend_usd"] == 5


async def test_a_failed_attempt_is_charged_to_its_own_peer(start_mesh, start_peer):
    bad, good = await start_peer(status(500)), await start_peer()
    client = await start_mesh(
        peers=[
            peer("bad", bad, cost_usd="0.02", idempotent=True, quality=1),
            peer("good", good, cost_usd="0.003", idempotent=True, quality=0.1),
        ],
        router={"selection": "best"},
    )
    await client.delegate()
    found = await usage(client)
    assert spend(found["peers"], "peer") == {"bad": Decimal("0.02"), "good": Decimal("0.003")}
    assert [one["failed"] for one in found["peers"]] == [1, 0]
    assert (found["calls"], found["failed"], found["spend_usd"]) == (1, 0, Decimal("0.023"))


async def test_a_job_that_ends_after_its_minute_was_rolled_up_counts_once(
    start_mesh, start_peer, movable_clock
):
    agent = await start_peer({"status": "accepted"})
    client = await start_mesh(peers=[peer("a", agent, cost_usd=2)])
    await client.delegate(respond_async=True)
    await run_jobs(client.mesh)
    movable_clock.advance(600)
    assert (await usage(client))["calls"] == 0
    key = agent.calls[0].headers["X-Idempotency-Key"]
    await client.post(f"/v1/results/{key}", json={"status": "ok", "result": 1, "cost_usd": 0.5})
    for _ in range(2):
        found = await usage(client)
        assert (found["calls"], found["spend_usd"]) == (1, 0.5)
        assert spend(found["peers"], "peer") == {"a": 0.5}
        movable_clock.advance(600)


async def test_a_slow_call_without_a_key_is_counted(start_mesh, start_peer, movable_clock):
    async def slow(seen):
        await store(client.mesh, ended("overtaking", movable_clock.now() + 1))
        movable_clock.advance(600)
        await roll_up(client.mesh)
        return {"status": "ok", "result": 1}

    client = await start_mesh(peers=[peer("slow", await start_peer(slow), cost_usd=1)])
    await client.delegate(timeout_ms=HOUR * 1000)
    assert (await usage(client))["spend_usd"] == 1


async def test_a_replay_and_a_settlement_add_nothing(start_mesh, start_peer, movable_clock):
    client = await start_mesh(peers=[peer("a", await start_peer(status(502)), cost_usd=1)])
    await client.delegate(request_id="r")
    movable_clock.advance(600)
    await roll_up(client.mesh)
    assert (await client.delegate(request_id="r")).json()["replayed"]
    (row,) = (await client.get("/v1/history")).json()["delegations"]
    assert (await client.post(f"/v1/history/{row['id']}/settle", json={"done": True})).is_success
    found = await usage(client)
    assert (found["calls"], found["failed"], found["spend_usd"]) == (1, 0, 1)


@pytest.mark.parametrize("rolled_up", ["before", "after", "never"])
async def test_a_late_result_replaces_its_unknown(
    start_on_each_store, start_peer, movable_clock, rolled_up
):
    agent = await start_peer(status(502))
    client = await start_on_each_store(peers=[peer("a", agent, cost_usd=1)])
    assert (await client.delegate(request_id="r")).json()["status"] == "unknown"
    if rolled_up == "before":
        movable_clock.advance(300)
        assert (await usage(client))["failed"] == 1
    path = f"/v1/results/{agent.calls[0].headers['X-Idempotency-Key']}"
    assert (await client.post(path, json={"status": "ok", "cost_usd": 0.25})).is_success
    if rolled_up == "after":
        movable_clock.advance(300)
    for window in ("15m", "24h", "30d"):
        found = await usage(client, window)
        assert (found["calls"], found["failed"], found["spend_usd"]) == (1, 0, Decimal("0.25"))
        assert spend(found["peers"], "peer") == {"a": Decimal("0.25")}


async def test_a_crashed_call_is_ended_and_counted(start_mesh, movable_clock):
    client = await start_mesh()
    await store(client.mesh, running("lost", movable_clock.now() - 100))
    await upkeep(client.mesh)
    await run_jobs(client.mesh)
    found = await usage(client)
    assert (found["calls"], found["failed"]) == (1, 1)


async def test_upkeep_keeps_totals_after_history_has_expired(start_mesh, movable_clock):
    client = await start_mesh()
    await store(client.mesh, ended("r", movable_clock.now() - 100, "a", 3))
    await upkeep(client.mesh)
    movable_clock.advance(5 * 24 * HOUR)
    assert (await client.get("/v1/history")).json()["delegations"] == []
    assert (await usage(client, "7d"))["spend_usd"] == 3
    assert (await usage(client, "24h"))["spend_usd"] == 0


async def test_budgets_are_shown_even_for_idle_callers(start_mesh, start_peer):
    client = await start_mesh(
        peers=[peer("a", await start_peer(), cost_usd="0.25")],
        callers=[
            caller("ops", role="operator"),
            caller("busy", budget_usd_per_day=1),
            caller("idle", budget_usd_per_day=2),
        ],
    )
    await client.delegate("busy")
    client.headers.update(as_caller("ops"))
    assert [
        (one["caller"], one["share"], one["spent_today_usd"], one["budget_usd_per_day"])
        for one in (await usage(client))["callers"]
    ] == [("busy", 1, 0.25, 1), ("idle", 0, 0, 2)]


async def test_a_thousand_peers_with_the_longest_ids_fit_the_store(start_mesh, movable_clock):
    client, rng = await start_mesh(), Random(1)
    names = [rng.randbytes(64).hex() for _ in range(1000)]
    blobs = []
    for turn in range(2):
        at = movable_clock.now() - 100
        await store(client.mesh, *(ended(f"r{turn}", at, name, 1, caller=name) for name in names))
        found = await usage(client)
        assert spend(found["peers"], "peer") == dict.fromkeys(names, turn + 1)
        blobs.append((await client.mesh.store.table.get(Key("usage"))).labels["blob"])
        movable_clock.advance(120)
    assert await client.mesh.store.blobs.get(blobs[0]) is None
