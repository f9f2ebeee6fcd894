"""The workers of `serve`."""

import asyncio
import threading

import pytest

from intentmesh.components.backlog.backlog import Place
from intentmesh.components.backlog.share import WorkerShare
from intentmesh.hosts.serve import workers
from intentmesh.storage import sqlite_log
from intentmesh_core.delivery.record import LEASE_S
from tests.running.helpers import FedPeer, outcome_with
from tests.support.meshes import caller, crash, eventually, peer, run_jobs
from tests.support.peers import echo, status

JOB = {"respond_async": True, "request_id": "r"}


@pytest.fixture
def start_served(start_mesh):
    """A mesh with the workers of `serve`, as `.workers`. Nothing polls the queue for them."""

    async def start(*peers, **config):
        client = await start_mesh(peers=list(peers), **config)
        client.workers = workers.Workers(client.mesh, client.mesh.store.inbox)
        return client

    return start


@pytest.fixture
async def slow(cleanup):
    agent = await FedPeer().start()
    cleanup.push_async_callback(agent.stop)
    return agent


async def has_calls(agent, count):
    async def check():
        return len(agent.calls) == count

    await eventually(check)


async def test_a_job_starts_without_the_queue_and_leaves_no_message(
    start_served, start_peer, movable_clock
):
    agent = await start_peer()
    mesh = await start_served(peer("a", agent))
    replies = await asyncio.gather(*(mesh.delegate(payload=7, **JOB) for _ in range(5)))
    assert sorted(reply.json()["replayed"] for reply in replies) == [False, *[True] * 4]
    await mesh.workers.finish()
    assert ((await mesh.outcome("r"))["result"], len(agent.calls)) == (7, 1)
    movable_clock.advance(1000)
    assert await run_jobs(mesh.mesh) == 0


async def test_a_job_is_neither_accepted_nor_sent_before_it_is_flushed(
    start_served, start_peer, monkeypatch
):
    agent, began, may_end = await start_peer(), threading.Event(), threading.Event()
    mesh = await start_served(peer("a", agent))
    monkeypatch.setattr(sqlite_log, "_flush", lambda _: (began.set(), may_end.wait(30)))
    sending = asyncio.create_task(mesh.delegate(**JOB))
    await asyncio.to_thread(began.wait, 30)
    await asyncio.sleep(0.1)
    so_far = (len(agent.calls), sending.done())
    may_end.set()
    assert (so_far, (await sending).status_code) == ((0, False), 202)


@pytest.mark.parametrize(("fields", "calls"), [(JOB, 1), ({"respond_async": True}, 0)])
async def test_a_job_whose_flush_failed_runs_later_only_if_it_has_a_key(
    start_served, start_peer, monkeypatch, movable_clock, fields, calls
):
    def flush(file):
        raise OSError(5, "Input/output error")

    agent = await start_peer()
    mesh = await start_served(peer("a", agent, idempotent=True))
    with monkeypatch.context() as patch:
        patch.setattr(sqlite_log, "_flush", flush)
        assert (await mesh.delegate(**fields)).json()["error"]["code"] == "store_unavailable"
    assert agent.calls == []
    movable_clock.advance(LEASE_S + 1)
    await run_jobs(mesh.mesh)
    assert len(agent.calls) == calls


@pytest.mark.parametrize(
    ("idempotent", "ending", "calls"), [(True, "ok", 2), (False, "unknown", 1)]
)
async def test_a_job_whose_process_dies_is_found_by_another(
    start_served, start_mesh, start_peer, slow, movable_clock, idempotent, ending, calls
):
    inbox = await start_peer()
    mesh = await start_served(
        peer("a", slow, idempotent=idempotent), callers=[caller("ann", reply_to=[inbox.url])]
    )
    await mesh.delegate("ann", reply_to=inbox.url, **JOB)
    await has_calls(slow, 1)
    await crash(mesh.mesh)
    await slow.was_hung_up_on()
    slow.finish()
    movable_clock.advance(LEASE_S + 1)
    await run_jobs((await start_mesh()).mesh)
    assert ([call.json["status"] for call in inbox.calls], len(slow.calls)) == ([ending], calls)


async def test_a_message_that_is_due_at_once_needs_no_poll(start_served, start_peer):
    inbox, agent = await start_peer(), await start_peer()
    mesh = await start_served(peer("a", agent), callers=[caller("ann", reply_to=[inbox.url])])
    await mesh.delegate("ann", request_id="r", reply_to=inbox.url)
    await mesh.workers.finish()
    assert [call.json["status"] for call in inbox.calls] == ["ok"]


async def test_a_job_that_its_peer_turns_away_waits_in_its_backlog(
    start_served, start_peer, movable_clock
):
    agent = await start_peer(status(429))
    mesh = await start_served(peer("a", agent))
    await mesh.delegate(**JOB)
    await mesh.workers.finish()
    assert [each["depth"] for each in (await mesh.get("/v1/backlogs")).json()["backlogs"]] == [1]
    agent.behaviour = echo
    movable_clock.advance(10)
    await run_jobs(mesh.mesh)
    await outcome_with(mesh, "ok")


@pytest.mark.parametrize("limit", [{"max_concurrency": 1}, {}])
async def test_jobs_past_a_peers_limit_or_the_callers_share_wait(start_served, slow, limit):
    mesh = await start_served(peer("a", slow, **limit))
    mesh.mesh.dispatcher.share = WorkerShare(workers=2)
    for name in "rs":
        await mesh.delegate(respond_async=True, request_id=name)
        await has_calls(slow, 1)
    await mesh.mesh.dispatcher.settled()
    assert [each["depth"] for each in (await mesh.get("/v1/backlogs")).json()["backlogs"]] == [1]
    slow.finish()
    slow.finish()
    await outcome_with(mesh, "ok", "s")


async def test_a_job_for_a_drained_peer_is_not_started(start_served, start_peer):
    agent = await start_peer()
    mesh = await start_served(peer("a", agent))
    assert (await mesh.patch("/v1/peers/a", json={"drained": True})).is_success
    assert (await mesh.delegate(**JOB)).status_code == 202
    await mesh.mesh.dispatcher.settled()
    await mesh.workers.finish()
    assert agent.calls == []


async def test_a_job_gets_under_way_before_the_next_is_handed_out(start_mesh, monkeypatch):
    mesh, begun = (await start_mesh()).mesh, []

    async def handle(_, body):
        begun.append(body)

    monkeypatch.setattr(workers, "handle_message", handle)
    pool = workers.Workers(mesh, mesh.store.inbox)
    turn = Place("backlog", "1#job").message
    await mesh.dispatcher.deliver(turn)
    assert begun == [turn]
    await pool.finish()


async def test_a_slot_of_the_callers_share_passes_to_its_next_job_and_is_then_freed(
    start_served, start_peer, monkeypatch
):
    monkeypatch.setattr("intentmesh.components.backlog.slots.SPARE_S", 1)
    mesh, held = await start_served(peer("a", await start_peer()), callers=[caller("ann")]), []
    for name in "rs":
        await mesh.delegate("ann", respond_async=True, request_id=name, wait_ms=30_000)
        held.append(mesh.mesh.health.in_flight("ann at a"))
    await mesh.workers.finish()
    assert (held, mesh.mesh.health.in_flight("ann at a")) == ([1, 1], 0)
