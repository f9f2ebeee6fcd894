"""Budgets and limits, and that no partition caps them."""

import asyncio
from collections import Counter
from random import Random

import pytest

from intentmesh.components.budgets.meters import Meters
from intentmesh.storage.sqlite import open_sqlite
from tests.support.meshes import as_caller, caller, peer
from tests.support.peers import RESET, echo, status


@pytest.fixture(autouse=True)
def _start_of_a_day(movable_clock):
    movable_clock.advance(86_400 - movable_clock.now() % 86_400)


@pytest.fixture
def paid(start_mesh, start_peer):
    async def start(behaviour=echo, *, policy=None, cost_usd=0.1, trust="trusted", **limits):
        worker = await start_peer(behaviour)
        mesh = await start_mesh(
            policy=policy or {},
            callers=[caller("a", **limits), caller("b"), caller("worker")],
            peers=[peer("worker", worker, cost_usd=cost_usd, trust=trust)],
        )
        return mesh, worker

    return start


async def codes(mesh, count, who="a", **envelope):
    return [(await mesh.delegate(who, **envelope)).status_code for _ in range(count)]


async def test_a_daily_budget_is_exact_and_renews_at_midnight(paid, movable_clock):
    mesh, worker = await paid(budget_usd_per_day=0.3)  # 0.1 + 0.1 + 0.1 > 0.3 in floats
    assert await codes(mesh, 4) == [200, 200, 200, 402]
    assert len(worker.calls) == 3
    movable_clock.advance(86_400)
    assert await codes(mesh, 1) == [200]


async def test_a_replay_costs_neither_money_nor_rate(paid):
    mesh, _ = await paid(budget_usd_per_day=0.2, rate_per_minute=2)
    assert await codes(mesh, 5, idempotency_key="k") == [200] * 5
    assert await codes(mesh, 2) == [200, 429]
    assert await codes(mesh, 1, idempotency_key="k") == [200]


async def test_a_rate_refusal_says_when_to_come_back_and_frees_the_key(paid, movable_clock):
    mesh, _ = await paid(rate_per_minute=1)
    await mesh.delegate("a")
    reply = await mesh.delegate("a", idempotency_key="k")
    assert (reply.status_code, reply.json()["status"]) == (429, "rejected")
    assert await codes(mesh, 1, "b") == [200]
    movable_clock.advance(int(reply.headers["Retry-After"]))
    assert await codes(mesh, 1, idempotency_key="k") == [200]


@pytest.mark.parametrize(
    ("behaviour", "charged"),
    [
        ({"status": "ok", "cost_usd": 0.025}, 0.025),
        ({"status": "ok", "cost_usd": 99}, 99),
        (status(429), 0),
        (RESET, 0.1),
    ],
    ids=["reported", "more than listed", "nothing ran", "may have run"],
)
async def test_a_reservation_settles_to_what_was_spent(paid, behaviour, charged):
    mesh, _ = await paid(behaviour, budget_usd_per_day=1)
    assert (await mesh.delegate("a")).json()["cost_usd"] == charged
    assert await mesh.mesh.budgets.spent_today("a") == round(charged * 1e9)


@pytest.mark.parametrize("listed", [0, 0.01], ids=["unpriced", "underpriced"])
@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize(("reported", "calls"), [(0.3, 4), (100, 1)])
async def test_what_a_trusted_peer_reports_stops_a_budget_within_one_call(
    start_mesh, start_peer, tmp_path, movable_clock, listed, shards, reported, calls
):
    store = open_sqlite(tmp_path / "mesh.db", movable_clock)
    store.table.shards = shards
    worker = await start_peer({"status": "ok", "cost_usd": reported})
    mesh = await start_mesh(
        store=store,
        callers=[caller("a", budget_usd_per_day=1)],
        peers=[peer("worker", worker, cost_usd=listed)],
    )
    assert await codes(mesh, 8) == [200] * calls + [402] * (8 - calls)
    assert await mesh.mesh.budgets.spent_today("a") == round(calls * reported * 1e9)


async def test_any_other_peer_is_held_to_its_price_and_the_operator_is_told(paid):
    mesh, _ = await paid(
        {"status": "ok", "cost_usd": 99}, trust="provisionally-trusted", budget_usd_per_day=1
    )
    assert (await mesh.delegate("a")).json()["cost_usd"] == 0.1
    [told] = [line for line in mesh.mesh.telemetry.logs if line["event"] == "price_exceeded"]
    assert (told["peer"], told["reported_usd"], told["charged_usd"]) == ("worker", 99, 0.1)


async def test_a_cost_that_is_posted_later_counts(paid):
    mesh, worker = await paid({"status": "accepted"}, cost_usd=0, budget_usd_per_day=1)
    await mesh.delegate("a", request_id="late")
    result = {"status": "ok", "cost_usd": 2}
    await mesh.post(worker.calls[0].json["reply_to"], json=result, headers=as_caller("worker"))
    assert (await mesh.outcome("late", "a"))["cost_usd"] == 2
    assert await codes(mesh, 1) == [402]


async def test_reported_costs_count_against_their_root(paid):
    mesh, _ = await paid({"status": "ok", "cost_usd": 2}, cost_usd=0)
    await mesh.delegate("a", request_id="root")
    nested = {"root_request_id": "root", "delegation_depth": 1, "chain": ["a", "b"]}
    assert await codes(mesh, 3, "b", auth=nested) == [200, 200, 402]


@pytest.mark.parametrize(
    ("policy", "refusal"), [({"max_root_calls": 2}, 403), ({"max_root_cost_usd": 0.2}, 402)]
)
async def test_two_callers_roots_with_one_id_have_an_allowance_each(paid, policy, refusal):
    mesh, _ = await paid(policy=policy)
    for owner in ("ann", "bob"):
        nested = {"root_request_id": "1", "delegation_depth": 1, "chain": [owner, "b"]}
        assert await codes(mesh, 3, "b", auth=nested) == [200, 200, refusal]


async def test_max_cost_covers_all_the_attempts_of_a_call(start_mesh, start_peer):
    failing = await start_peer(status(500))
    peers = [peer(f"p{n}", failing, cost_usd=0.4, idempotent=True) for n in range(3)]
    mesh = await start_mesh(peers=peers)
    answer = (await mesh.delegate(max_cost_usd=1, idempotency_key="k")).json()
    assert (answer["status"], answer["cost_usd"], len(failing.calls)) == ("error", 0.8, 2)
    assert (await mesh.delegate(max_cost_usd=0.39)).status_code == 402


async def test_a_cheaper_peer_is_used_when_only_it_fits_the_budget(start_mesh, start_peer):
    worker = await start_peer()
    peers = [
        peer("dear", worker, cost_usd=2, quality=1),
        peer("cheap", worker, cost_usd=1, quality=0),
    ]
    mesh = await start_mesh(
        router={"selection": "best"}, callers=[caller("a", budget_usd_per_day=1)], peers=peers
    )
    assert (await mesh.delegate("a")).json()["peer"] == "cheap"


async def test_spend_under_one_root_is_capped_across_callers(paid):
    mesh, _ = await paid(policy={"max_root_cost_usd": 0.3})
    await mesh.delegate("a", request_id="root")
    nested = {"root_request_id": "root", "delegation_depth": 1, "chain": ["a", "b"]}
    assert await codes(mesh, 2, "b", auth=nested) == [200, 200]
    reply = await mesh.delegate("b", auth=nested)
    assert reply.status_code == 402 and "a -> b" in reply.json()["error"]["message"]
    assert await codes(mesh, 1, "b", request_id="root") == [200]  # another root with the same id


async def test_a_fan_out_without_end_is_stopped_even_when_free(paid):
    mesh, _ = await paid(policy={"max_root_calls": 3}, cost_usd=0)
    nested = {"root_request_id": "root", "delegation_depth": 1}
    assert await codes(mesh, 4, auth=nested) == [200, 200, 200, 403]


class Partitioned:
    """The embedded table, claiming to have partitions and counting the writes to each."""

    shards = 4

    def __init__(self, table):
        self._table, self.writes = table, Counter()
        self.get, self.get_many, self.query = table.get, table.get_many, table.query

    async def put(self, item, **options):
        self.writes.update([item.key.pk, *(key.pk for key in item.indexes.values())])
        return await self._table.put(item, **options)

    async def add(self, key, counters, **options):
        self.writes[key.pk] += 1
        await asyncio.sleep(0)  # lets concurrent calls interleave
        return await self._table.add(key, counters, **options)


@pytest.mark.parametrize(("amount", "fits"), [(3, 33), (30, 3), (100, 1), (101, 0), (1, 100)])
async def test_a_striped_meter_gives_exactly_its_ceiling(tmp_path, movable_clock, amount, fits):
    store = open_sqlite(tmp_path / "mesh.db", movable_clock)
    meters = Meters(Partitioned(store.table), Random(1))
    until = movable_clock.now() + 60
    holds = await asyncio.gather(
        *(meters.take("m", amount, 100, until, money=True) for _ in range(200))
    )
    assert (sum(map(bool, holds)), await meters.used("m")) == (fits, fits * amount)
    await store.close()


@pytest.mark.parametrize(("before", "after"), [(4, 8), (4, 2), (1, 4), (4, 1)])
async def test_a_new_number_of_shards_does_not_refill_a_budget(
    tmp_path, movable_clock, before, after
):
    store = open_sqlite(tmp_path / "mesh.db", movable_clock)
    table, until, taken = Partitioned(store.table), movable_clock.now() + 60, 0
    for shards in (before, after):
        table.shards = shards
        meters = Meters(table, Random(1))
        for _ in range(80):
            taken += bool(await meters.take("m", 1, 100, until, money=True))
    assert (taken, await meters.used("m")) == (100, 100)
    await store.close()


async def test_no_partition_takes_as_much_as_one_write_for_each_call(
    start_mesh, start_peer, tmp_path, movable_clock
):
    """A partition takes 1,000 writes a second, so this is what 1,000 calls a second need."""
    store = open_sqlite(tmp_path / "mesh.db", movable_clock)
    table = Partitioned(store.table)
    mesh = await start_mesh(
        store=store._replace(table=table),
        callers=[caller("a", budget_usd_per_day=100, rate_per_minute=60_000)],
        peers=[peer("only", await start_peer(), cost_usd=0.01)],
    )
    for n in range(300):
        assert (await mesh.delegate("a", idempotency_key=str(n))).status_code == 200
    busiest = max(table.writes.values()) / 300
    assert 0.4 < busiest < 0.7, table.writes.most_common(5)


async def never_answers(_):
    await asyncio.Event().wait()


@pytest.mark.parametrize("silence", [RESET, never_answers], ids=["lost", "timeout"])
@pytest.mark.parametrize(("trust", "cost"), [("trusted", 0.4), ("provisionally-trusted", 0.1)])
async def test_a_call_whose_report_never_comes_costs_what_the_last_one_did(
    paid, start_mesh, silence, trust, cost
):
    one, worker = await paid(
        lambda _: {"status": "ok", "cost_usd": 0.4}, trust=trust, budget_usd_per_day=2.5 * cost
    )
    assert await codes(one, 1) == [200]
    await one.mesh.background.flush()
    worker.behaviour, two = silence, await start_mesh()
    answer = (await two.delegate("a", timeout_ms=1000, retry_safe=True)).json()
    assert answer["cost_usd"] == cost
    await two.mesh.background.flush()
    assert await two.mesh.budgets.spent_today("a") == round(2 * cost * 1e9)
