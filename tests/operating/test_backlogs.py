"""Jobs that wait for a peer: when they start, in what order, and what an operator sees."""

import asyncio
import json

import pytest

from intentmesh.components.backlog.share import WorkerShare
from intentmesh.hosts.messages import handle_message
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.support.meshes import as_caller, caller, eventually, peer, run_jobs
from tests.support.peers import echo, status

CALLERS = [caller("ann"), caller("bob"), caller("op", role="operator")]
OPERATOR = as_caller("op")


class Gate:
    """A peer's behaviour: each call waits until the test lets one through."""

    def __init__(self):
        self.passes = asyncio.Semaphore(0)

    async def __call__(self, seen):
        await self.passes.acquire()
        return echo(seen)


@pytest.fixture
def frozen(movable_clock):
    """Stops the clock, so that no timed round can do what a freed slot should."""
    start = movable_clock.now()

    def now():
        movable_clock.advance(1e-5)
        return start + movable_clock.offset

    movable_clock.now = now


@pytest.fixture
def start_workers(cleanup):
    """Handles each message in a task of its own, as Lambda does."""
    tasks = set()

    async def handle(mesh, message):
        await handle_message(mesh, message.body)
        await mesh.store.inbox.acknowledge(message)

    async def poll(mesh):
        while True:
            for message in await mesh.store.inbox.receive(limit=1, hide_s=600):
                tasks.add(asyncio.create_task(handle(mesh, message)))
            await asyncio.sleep(0.002)

    async def stop():
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def start(client):
        tasks.add(asyncio.create_task(poll(client.mesh)))
        cleanup.push_async_callback(stop)

    return start


async def submit(mesh, who, *names, **fields):
    for name in names:
        reply = await mesh.delegate(
            who, request_id=name, payload=name, respond_async=True, **fields
        )
        assert reply.status_code == 202


async def backlogs(mesh, who="op"):
    return (await mesh.get("/v1/backlogs", headers=as_caller(who))).json()["backlogs"]


async def until(mesh, worker, *, started, waiting):
    async def reached():
        depth = sum(row["depth"] for row in await backlogs(mesh))
        return (len(worker.calls), depth) == (started, waiting)

    await eventually(reached, 15)


async def set_peer(mesh, **fields):
    (await mesh.patch("/v1/peers/p", json=fields, headers=OPERATOR)).raise_for_status()


def order(worker):
    return [call.json["payload"] for call in worker.calls]


@pytest.mark.usefixtures("frozen")
@pytest.mark.parametrize("instances", [1, 3])
async def test_a_freed_slot_starts_the_oldest_job_and_callers_take_turns(
    start_mesh, start_peer, start_workers, instances
):
    worker = await start_peer(gate := Gate())
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, max_concurrency=1)])
    for each in [mesh, *[await start_mesh() for _ in range(instances - 1)]]:
        start_workers(each)
    await submit(mesh, "ann", "a1")
    await until(mesh, worker, started=1, waiting=0)
    await submit(mesh, "ann", "a2", "a3", "a4", "a5")
    await submit(mesh, "bob", "b1", "b2")
    for started in range(1, 8):
        await until(mesh, worker, started=started, waiting=7 - started)
        gate.passes.release()
    assert order(worker) == ["a1", "a2", "b1", "a3", "b2", "a4", "a5"]


@pytest.mark.usefixtures("frozen")
async def test_a_callers_jobs_for_one_peer_start_in_order_whatever_their_skill(
    start_mesh, start_peer, start_workers
):
    worker = await start_peer()
    entry = peer("p", worker, max_concurrency=1) | {"skills": [{"id": "work"}, {"id": "other"}]}
    mesh = await start_mesh(callers=CALLERS, peers=[entry])
    for name, intent in enumerate(["work", "work", "work", "other", "work", "other"]):
        await submit(mesh, "ann", str(name), intent=intent)
    start_workers(mesh)
    await until(mesh, worker, started=6, waiting=0)
    assert order(worker) == list("012345")


@pytest.mark.usefixtures("frozen")
async def test_a_slot_that_a_direct_call_frees_starts_a_job(start_mesh, start_peer, start_workers):
    worker = await start_peer(gate := Gate())
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, max_concurrency=1)])
    start_workers(mesh)
    direct = asyncio.create_task(mesh.delegate("bob"))
    await worker.arrived.wait()
    await submit(mesh, "ann", "job")
    await until(mesh, worker, started=1, waiting=1)
    gate.passes.release()
    await direct
    await until(mesh, worker, started=2, waiting=0)


@pytest.mark.usefixtures("frozen")
@pytest.mark.parametrize("elsewhere", [False, True], ids=["same instance", "another instance"])
async def test_direct_calls_take_turns_with_the_jobs_that_fill_their_peer(
    start_mesh, start_peer, start_workers, elsewhere
):
    async def is_waiting():
        overview = await mesh.mesh.dispatcher.backlogs.overview()
        return any(calls.is_waiting for calls in overview.direct)

    worker = await start_peer(gate := Gate())
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, max_concurrency=1)])
    start_workers(mesh)
    await submit(mesh, "ann", "a1", "a2", "a3")
    await until(mesh, worker, started=1, waiting=2)
    entry = await start_mesh() if elsewhere else mesh
    direct = [asyncio.create_task(entry.delegate("bob", payload="direct")) for _ in range(2)]
    try:
        for started, waiting in ((2, 2), (3, 1), (4, 1)):
            await eventually(is_waiting)
            gate.passes.release()
            await until(mesh, worker, started=started, waiting=waiting)
    finally:
        for _ in range(5):
            gate.passes.release()
    assert [(await call).status_code for call in direct] == [200, 200]
    assert order(worker)[:4] == ["a1", "direct", "a2", "direct"]


@pytest.mark.usefixtures("frozen")
@pytest.mark.parametrize("limit", [None, 100])
async def test_a_flood_holds_no_worker_that_another_caller_or_peer_needs(
    start_mesh, start_peer, start_workers, limit
):
    slow, idle = await start_peer(gate := Gate()), await start_peer()
    mesh = await start_mesh(
        callers=CALLERS, peers=[peer("p", slow, max_concurrency=limit), peer("q", idle, "alert")]
    )
    mesh.mesh.dispatcher.share = WorkerShare(workers=4)
    start_workers(mesh)
    await submit(mesh, "ann", *"abcdefgh")
    await until(mesh, slow, started=3, waiting=5)
    await submit(mesh, "ann", "alert", intent="alert")
    await submit(mesh, "bob", "bob")
    await until(mesh, idle, started=1, waiting=5)
    await until(mesh, slow, started=4, waiting=5)
    gate.passes.release()
    await until(mesh, slow, started=5, waiting=4)


async def test_a_drain_holds_old_and_new_jobs_until_it_ends(start_mesh, start_peer, movable_clock):
    worker = await start_peer()
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker)])
    await submit(mesh, "ann", "old")
    await set_peer(mesh, drained=True)
    await submit(mesh, "ann", "new")
    assert (await mesh.delegate("ann")).status_code == 503
    for _ in range(3):
        await run_jobs(mesh.mesh)
        movable_clock.advance(600)
    [row] = await backlogs(mesh)
    age_s = pytest.approx(1800, abs=60)
    assert row == {
        "caller": "ann",
        "intent": "work",
        "peers": ["p"],
        "depth": 2,
        "age_s": age_s,
        "held": "drained",
    }
    assert (worker.calls, await backlogs(mesh, "bob")) == ([], [])
    await set_peer(mesh, drained=False)
    await run_jobs(mesh.mesh)
    assert (order(worker), await backlogs(mesh)) == (["old", "new"], [])
    for _ in range(2):
        movable_clock.advance(900)
        await run_jobs(mesh.mesh)
    movable_clock.advance(900)
    assert await run_jobs(mesh.mesh) == 0  # no message outlives the backlog


@pytest.mark.parametrize(
    ("change", "held"),
    [
        ({"peers": []}, "peer_removed"),
        ({"callers": CALLERS[1:]}, "caller_removed"),
        ({"router": {"enabled": False}}, "router_disabled"),
    ],
    ids=["peer", "caller", "router"],
)
async def test_an_entry_that_vanishes_and_returns_keeps_its_jobs(
    start_mesh, start_peer, movable_clock, change, held
):
    worker = await start_peer()
    config = {"callers": CALLERS, "peers": [peer("p", worker)]}
    mesh = await start_mesh(**config)
    await submit(mesh, "ann", "kept")
    await submit(mesh, "ann", "expires", timeout_ms=60_000)
    await mesh.mesh.registry.apply(MeshFile.model_validate(config | change), actor="test")
    await run_jobs(mesh.mesh)
    assert [(row["depth"], row["held"]) for row in await backlogs(mesh)] == [(2, held)]
    movable_clock.advance(61)
    await mesh.mesh.registry.apply(MeshFile.model_validate(config), actor="test")
    await run_jobs(mesh.mesh)
    assert order(worker) == ["kept"]
    assert (await mesh.outcome("expires", "ann"))["status"] == "timeout"


async def test_waiting_jobs_go_to_a_new_peer_and_end_if_policy_refuses_them(
    start_mesh, start_peer, movable_clock
):
    old, new = await start_peer(), await start_peer()
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", old)])
    await submit(mesh, "ann", "moves")
    await submit(mesh, "ann", "stays", recipient="p")
    await set_peer(mesh, drained=True)
    await run_jobs(mesh.mesh)
    (await mesh.put("/v1/peers/q", json=peer("q", new), headers=OPERATOR)).raise_for_status()
    for _ in range(2):
        movable_clock.advance(1)
        await run_jobs(mesh.mesh)
    assert (order(new), order(old)) == (["moves"], [])
    await set_peer(mesh, trust="denied")
    movable_clock.advance(1)
    await run_jobs(mesh.mesh)
    assert (await mesh.outcome("stays", "ann"))["status"] == "rejected"


async def test_a_cancelled_job_leaves_its_backlog(start_mesh, start_peer):
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", await start_peer(), drained=True)])
    await submit(mesh, "ann", "a", "b")
    await run_jobs(mesh.mesh)
    await mesh.post("/v1/delegations/a/cancel", headers=as_caller("ann"))
    assert [row["depth"] for row in await backlogs(mesh)] == [1]


@pytest.mark.usefixtures("frozen")
async def test_a_peer_that_turns_jobs_away_is_not_sent_its_whole_backlog(
    start_mesh, start_peer, movable_clock
):
    worker = await start_peer(status(429))
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, max_concurrency=2)])
    await submit(mesh, "ann", *"abcdefgh")
    await run_jobs(mesh.mesh)
    assert (sent := len(worker.calls)) <= 4  # a slot may be handed on before its job backs off
    worker.behaviour = echo
    movable_clock.advance(2)
    await run_jobs(mesh.mesh)
    assert sorted(order(worker)[sent:]) == list("abcdefgh")


async def test_a_job_whose_turn_was_lost_in_a_crash_gets_another(
    start_mesh, start_peer, movable_clock
):
    worker = await start_peer()
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, max_concurrency=1)])
    mesh.mesh.dispatcher.deliver = lambda _: asyncio.sleep(0)
    await submit(mesh, "ann", "job")
    await run_jobs(mesh.mesh)
    assert worker.calls == []
    movable_clock.advance(11)
    await run_jobs((await start_mesh()).mesh)
    assert order(worker) == ["job"]


async def test_a_job_whose_token_cannot_be_decrypted_ends_and_names_the_key(start_mesh, start_peer):
    async def another_key():
        return bytes(32)

    worker = await start_peer()
    mesh = await start_mesh(callers=CALLERS, peers=[peer("p", worker, auth={"type": "forward"})])
    await submit(mesh, "ann", "job", auth={"token": "a-token"})
    mesh.mesh.secrets.mesh_key = another_key
    await run_jobs(mesh.mesh)
    listed = (await mesh.get("/v1/history", headers=OPERATOR)).json()["delegations"]
    assert ([row["code"] for row in listed], worker.calls) == (["wrong_mesh_key"], [])


async def test_after_sigterm_no_job_starts_and_the_next_process_runs_them(
    start_process, start_peer
):
    worker, slow = await start_peer(gate := Gate()), await start_peer(open_request := Gate())
    peers = [peer("p", worker, max_concurrency=1), peer("q", slow, "slow")]
    first = await start_process(callers=CALLERS, peers=peers)
    await submit(first.client, "ann", "a", "b", "c")
    await until(first.client, worker, started=1, waiting=2)
    metrics = (await first.client.get("/metrics", headers=OPERATOR)).text
    assert 'intentmesh_backlog_jobs{caller="ann",intent="work"} 2.0' in metrics
    direct = asyncio.create_task(first.client.delegate("bob", intent="slow"))
    await slow.arrived.wait()
    first.process.terminate()

    async def is_closed():
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", first.client.base_url.port)
        except ConnectionError:
            return True
        writer.close()
        return False

    async def has_ended():
        lines = map(json.loads, first.log.read_text().splitlines())
        return any(line.get("request_id") == "a" for line in lines)

    await eventually(is_closed)
    for _ in range(3):
        gate.passes.release()
    await eventually(has_ended)
    open_request.passes.release()
    assert ((await direct).status_code, await first.process.wait()) == (200, 0)
    assert order(worker) == ["a"]
    await until((await start_process()).client, worker, started=3, waiting=0)
    assert order(worker) == ["a", "b", "c"]


async def test_a_flood_of_jobs_puts_nothing_in_the_queue_ahead_of_another_callers_job(
    start_mesh, start_peer, frozen
):
    worker, idle = await start_peer(), await start_peer()
    peers = [peer("p", worker), peer("idle", idle, skills=[{"id": "alert"}])]
    mesh = await start_mesh(peers=peers, callers=CALLERS)
    await set_peer(mesh, drained=True)
    await submit(mesh, "ann", "first")
    await run_jobs(mesh.mesh)
    await submit(mesh, "ann", *map(str, range(20)))
    await submit(mesh, "bob", "urgent", intent="alert")
    assert (await run_jobs(mesh.mesh), len(idle.calls)) == (1, 1)

    await set_peer(mesh, drained=False)
    await mesh.mesh.dispatcher.tick()
    await run_jobs(mesh.mesh)
    assert [call.json["payload"] for call in worker.calls] == ["first", *map(str, range(20))]


async def test_a_burst_fills_no_queue_before_a_limited_worker_has_seen_it(
    start_mesh, start_peer, frozen
):
    worker = await start_peer()
    mesh = await start_mesh(peers=[peer("p", worker)], callers=CALLERS)
    mesh.mesh.dispatcher.share = share = WorkerShare(5)
    await submit(mesh, "ann", *map(str, range(30)))
    await mesh.mesh.dispatcher.settled()
    due = await mesh.mesh.store.inbox.receive(limit=100, hide_s=0)
    assert len(due) <= 2 * share.size  # the first jobs' own messages, and one round of turns
    await run_jobs(mesh.mesh)
    assert sorted(int(call.json["payload"]) for call in worker.calls) == list(range(30))
