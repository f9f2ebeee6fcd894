"""Rules 5 and 8, on both stores: a mesh that dies after sending, and a store that is away."""

import asyncio
import sqlite3
from contextlib import closing, suppress

import pytest

from intentmesh.api.identity import LOCAL
from intentmesh.delegation.delegate import RequestContext, delegate
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.storage import sqlite_file
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.delivery.record import record_id
from intentmesh_core.model.envelope import Envelope
from tests.support.deadlines import skip_ahead
from tests.support.meshes import caller, crash, eventually, peer
from tests.support.peers import HANG, echo

CALL = {"intent": "work", "idempotency_key": "k", "timeout_ms": 120_000}


@pytest.fixture(params=["sqlite", "dynamodb"])
def open_store(request, tmp_path, movable_clock):
    if request.param == "sqlite":
        return lambda: open_sqlite(tmp_path / "mesh.db", movable_clock)
    aws = request.getfixturevalue("aws")
    return lambda: aws.open(movable_clock)


@pytest.fixture
def sent(start_mesh, start_peer, open_store):
    """One instance has sent a call and is waiting. Gives its task, another mesh and the peer."""

    async def start(*, idempotent, behaviour=HANG):
        worker = await start_peer(behaviour)
        peers = [peer("w", worker, idempotent=idempotent)]
        old = await start_mesh(store=open_store(), peers=peers)
        task = asyncio.create_task(delegate(old.mesh, LOCAL, Envelope(**CALL), RequestContext()))
        await worker.arrived.wait()
        worker.behaviour = {"status": "ok", "result": "new"}
        task.mesh = old.mesh
        return task, await start_mesh(store=open_store()), worker

    return start


async def die(task):
    await crash(task.mesh)
    with suppress(asyncio.CancelledError):
        await task


async def test_after_a_crash_a_key_is_in_progress_until_its_lease_lapses(sent, movable_clock):
    task, mesh, worker = await sent(idempotent=False)
    await die(task)
    for seconds, expected in ((0, "in_progress"), (20, "in_progress"), (11, "unknown")):
        movable_clock.advance(seconds)
        answer = (await mesh.delegate(**CALL)).json()
        assert answer["status"] == expected
    assert (answer["peer"], len(worker.calls)) == ("w", 1)


async def test_repeatable_work_is_taken_over_once_its_lease_lapses(sent, movable_clock):
    task, mesh, worker = await sent(idempotent=True)
    await die(task)
    for seconds, expected in ((15, "in_progress"), (16, "ok")):
        movable_clock.advance(seconds)
        assert (await mesh.delegate(**CALL)).json()["status"] == expected
    assert len({call.headers["X-Idempotency-Key"] for call in worker.calls}) == 1
    assert (await mesh.get("/v1/health")).json()["peers"][0]["health"] == 1


async def test_a_slow_old_owner_cannot_overwrite_a_newer_outcome(sent, movable_clock):
    release = asyncio.Event()

    async def slow(seen):
        await release.wait()
        return {"status": "ok", "result": "old"}

    task, mesh, _ = await sent(idempotent=True, behaviour=slow)
    movable_clock.advance(31)
    assert (await mesh.delegate(**CALL)).json()["result"] == "new"
    release.set()
    assert (await task).result == "new"
    assert (await mesh.delegate(**CALL)).json()["result"] == "new"


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_lease_is_renewed_while_the_work_runs(sent, movable_clock, idempotent):
    task, mesh, _ = await sent(idempotent=idempotent)
    skip_ahead(movable_clock, 20)

    async def renewed():
        record = (await mesh.mesh.ledger.load(record_id("local", "k"))).record
        return record.lease_until > record.created_at + 45

    await eventually(renewed)
    movable_clock.advance(15)
    assert (await mesh.delegate(**CALL)).json()["status"] == "in_progress"
    await die(task)


class Flaky:
    def __init__(self, table):
        self.down, self.shards, self._table = False, table.shards, table

    def __getattr__(self, name):
        async def call(*args, **options):
            if self.down:
                raise StoreUnavailable("down")
            return await getattr(self._table, name)(*args, **options)

        return call


@pytest.fixture
async def flaky(start_mesh, start_peer, open_store, monkeypatch):
    monkeypatch.setattr("intentmesh.components.ledger.ledger.UNSAVED_KEPT", 32)
    store, worker = open_store(), await start_peer()
    table = Flaky(store.table)
    mesh = await start_mesh(
        store=store._replace(table=table),
        callers=[caller("free", rate_per_minute=99), caller("paying", budget_usd_per_day=9)],
        peers=[peer("w", worker, cost_usd=0.01)],
    )
    return mesh, table, worker


async def test_without_the_store_only_keyed_and_budgeted_calls_fail(flaky, movable_clock):
    mesh, table, worker = flaky
    table.down = True
    movable_clock.advance(5)
    for reply in (await mesh.delegate("free", **CALL), await mesh.delegate("paying")):
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "store_unavailable")
    assert worker.calls == []
    assert (await mesh.route("free")).json()["decision"] == "peer"
    assert (await mesh.delegate("free")).status_code == 200
    table.down = False
    assert (await mesh.delegate("free", **CALL)).status_code == 200
    assert (await mesh.delegate("paying")).status_code == 200


async def test_a_store_lost_after_sending_still_gives_the_result_and_later_replays_it(flaky):
    mesh, table, worker = flaky

    def cut_the_store(seen):
        table.down = True
        return echo(seen)

    worker.behaviour = cut_the_store
    assert (await mesh.delegate("paying", payload=1, **CALL)).json()["result"] == 1
    [free, _] = (await mesh.mesh.registry.current()).catalogue.callers
    for n in range(100):  # a long outage, with and without keys
        key = str(n) if n % 2 else None
        await delegate(
            mesh.mesh, free, Envelope(intent="absent", idempotency_key=key), RequestContext()
        )
    await mesh.mesh.background.flush()
    table.down = False
    again = (await mesh.delegate("paying", payload=1, **CALL)).json()
    assert (again["result"], again["replayed"], len(worker.calls)) == (1, True, 1)


async def test_a_stalled_store_is_not_waited_for_past_the_deadline(
    start_mesh, start_peer, tmp_path, monkeypatch
):
    monkeypatch.setattr(sqlite_file, "MAX_LOCK_WAIT_S", 3600)
    mesh = await start_mesh(peers=[peer("w", await start_peer(), cost_usd=1)])
    with closing(sqlite3.connect(tmp_path / "mesh.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (await mesh.delegate(idempotency_key="k", timeout_ms=300)).status_code == 503
        assert (await mesh.delegate(timeout_ms=2000)).status_code == 200


async def test_a_deadline_that_passes_during_the_draw_is_a_timeout(
    start_mesh, start_peer, movable_clock
):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("w", worker)])

    async def slow_read(*_, **__):
        movable_clock.advance(60)

    mesh.mesh.health._store.refresh = slow_read
    assert (await mesh.delegate(idempotency_key="k", timeout_ms=30_000)).json()[
        "status"
    ] == "timeout"
    assert worker.calls == []
