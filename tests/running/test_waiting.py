"""How long a caller waits and how long work may run are different things."""

import asyncio
import socket

import pytest

from intentmesh.api.identity import LOCAL
from intentmesh.delegation.delegate import RequestContext, delegate
from intentmesh.delegation.running.waiting import until_final
from intentmesh_core.model.envelope import Envelope
from tests.running.helpers import KEYED, count_writes, outcome_with, tries
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.meshes import as_caller, caller, crash, eventually, peer
from tests.support.peers import RESET


async def test_a_slow_agent_ends_ok_with_default_settings(mesh, agent, movable_clock):
    mesh.timeout = None
    call = asyncio.create_task(mesh.delegate(**KEYED))
    await agent.arrived.wait()
    skip_ahead(movable_clock, 590)
    agent.finish()
    assert (await call).json()["result"] == "done"
    assert (await mesh.get("/v1/health")).json()["peers"][0]["health"] == 1


@pytest.mark.parametrize("key", [{}, {"idempotency_key": "k"}], ids=["no key", "key"])
async def test_after_wait_ms_the_work_goes_on_and_any_instance_shows_it(mesh, other, agent, key):
    reply = await mesh.delegate(wait_ms=0, **key)
    request_id = reply.json()["request_id"]
    assert (reply.status_code, reply.json()["status"]) == (202, "accepted")
    assert (await other.outcome(request_id))["status"] == "accepted"

    async def shows_its_peer():
        return tries(await other.outcome(request_id)) == [("agent", "running")]

    await eventually(shows_its_peer)
    assert "wait_ms" not in agent.calls[0].json
    agent.finish()
    assert (await outcome_with(other, "ok", request_id))["result"] == "done"


async def test_a_repeat_with_wait_ms_waits_for_the_first_request(mesh, other, agent):
    await mesh.delegate(wait_ms=0, **KEYED)
    assert (await other.delegate(**KEYED)).status_code == 409
    assert (await other.delegate(wait_ms=1, **KEYED)).status_code == 202
    repeat = asyncio.create_task(other.delegate(wait_ms=30_000, **KEYED))
    agent.finish()
    answer = (await repeat).json()
    assert (answer["result"], answer["replayed"], len(agent.calls)) == ("done", True, 1)


@pytest.mark.parametrize("wait_ms", [-1, True, "soon", 1.5])
async def test_a_bad_wait_is_refused_by_name(mesh, wait_ms):
    reply = await mesh.delegate(wait_ms=wait_ms)
    assert (reply.status_code, "wait_ms" in reply.json()["error"]["message"]) == (400, True)


async def test_a_caller_that_hangs_up_does_not_end_the_work(mesh, agent):
    call = asyncio.create_task(delegate(mesh.mesh, LOCAL, Envelope(**KEYED), RequestContext()))
    await agent.arrived.wait()
    call.cancel()
    agent.finish()
    assert (await outcome_with(mesh, "ok"))["result"] == "done"


async def test_work_ends_when_its_host_must_stop(mesh, agent, movable_clock):
    stops_at = movable_clock.now() + 25
    context = RequestContext(until=stops_at, work_until=stops_at)
    call = asyncio.create_task(delegate(mesh.mesh, LOCAL, Envelope(**KEYED), context))
    await agent.arrived.wait()
    skip_ahead(movable_clock, 26)
    assert ((await call).status, mesh.mesh.runs.tasks) == ("unknown", [])


async def test_a_fast_keyed_call_is_written_twice(start_mesh, start_peer, monkeypatch):
    monkeypatch.setattr("intentmesh.delegation.running.lease.SLOW_S", 60)
    mesh = await start_mesh(peers=[peer("w", await start_peer())])
    written = count_writes(mesh, ("call#", "events#", "signals#"))
    await mesh.delegate(**KEYED)
    await mesh.mesh.background.flush()
    assert len(written) == 2


@pytest.fixture
def time_out(agent, movable_clock):
    async def send(mesh, who=None, **fields):
        call = asyncio.create_task(mesh.delegate(who, timeout_ms=TIMEOUT_MS, **fields))
        await agent.arrived.wait()
        skip_ahead(movable_clock)
        answer = (await call).json()
        assert answer["status"] == "unknown"
        return answer["request_id"]

    return send


@pytest.mark.parametrize("key", [{}, KEYED], ids=["no key", "key"])
async def test_a_late_result_replaces_unknown(mesh, agent, time_out, key):
    request_id = await time_out(mesh, **key)
    agent.finish(cost_usd=0.004)
    answer = await outcome_with(mesh, "ok", request_id)
    assert (answer["result"], answer["error"], answer["cost_usd"]) == ("done", None, 0.004)
    assert tries(answer) == [("agent", "ok")]


async def test_a_late_failure_says_how_it_ended_and_keeps_the_key(mesh, agent, time_out):
    await time_out(mesh, **KEYED)
    agent.emit("answer", {"status": "error", "error": "out of stock"})
    assert "out of stock" in (await outcome_with(mesh, "error"))["error"]["message"]
    assert (await mesh.delegate(**KEYED)).json()["replayed"]


async def test_the_mesh_listens_for_ten_minutes(mesh, agent, time_out, movable_clock):
    await time_out(mesh, **KEYED)
    skip_ahead(movable_clock, 601)
    await agent.was_hung_up_on()
    assert (await mesh.outcome("r"))["status"] == "unknown"


async def test_a_late_result_does_not_undo_a_settlement(mesh, agent, time_out):
    await time_out(mesh, **KEYED)
    [row] = (await mesh.get("/v1/history")).json()["delegations"]
    (await mesh.post(f"/v1/history/{row['id']}/settle", json={"done": False})).raise_for_status()
    agent.finish()
    await asyncio.gather(*mesh.mesh.runs.tasks)
    assert (await mesh.outcome("r"))["error"]["code"] == "settled_not_done"


@pytest.mark.parametrize("how", ["deadline", "crash"])
async def test_a_posted_result_replaces_unknown_and_is_held_to_the_schema(
    start_mesh, agent, time_out, movable_clock, how
):
    callers = [caller("planner"), caller("agent"), caller("stranger")]
    mesh = await start_mesh(peers=[peer("agent", agent)], callers=callers)
    request = {"response_schema": {"json_schema": {"type": "array"}}, **KEYED}
    if how == "deadline":
        await time_out(mesh, "planner", **request)
    else:
        await mesh.delegate("planner", wait_ms=0, **request)
        await agent.arrived.wait()
        await crash(mesh.mesh)
        movable_clock.advance(31)
    url, result = agent.calls[0].json["reply_to"], {"status": "ok", "result": {}}
    assert (await mesh.post(url, json=result, headers=as_caller("stranger"))).status_code == 403
    for recorded in (True, False):
        posted = await mesh.post(url, json=result, headers=as_caller("agent"))
        assert posted.json()["recorded"] is recorded
    assert (await mesh.outcome("r", "planner"))["status"] == "schema_mismatch"


async def test_an_owner_that_only_stalled_still_gives_the_outcome(
    mesh, other, agent, movable_clock
):
    await mesh.delegate(wait_ms=0, **KEYED)
    await agent.arrived.wait()
    ledger = other.mesh.ledger
    stored = await ledger.find("r", "local", any_caller=False)
    await ledger.update(stored, lambda record: record.after_deadline(movable_clock.now()))
    assert (await other.outcome("r"))["status"] == "unknown"
    agent.finish()
    assert (await outcome_with(other, "ok"))["result"] == "done"


async def test_repeatable_work_whose_instance_died_says_so_to_a_poll(start_pair, movable_clock):
    mesh, a, _ = await start_pair()
    await mesh.delegate(wait_ms=0, **KEYED)
    await a.arrived.wait()
    await crash(mesh.mesh)
    movable_clock.advance(31)
    answer = await mesh.outcome("r")
    assert (answer["status"], answer["error"]["code"]) == ("timeout", "instance_lost")


async def test_every_failed_attempt_keeps_its_own_cause(start_mesh, start_peer):
    behaviours = {"a": {"status": "error", "error": "disk full"}, "b": RESET, "c": {"status": "?"}}
    peers = [peer(id, await start_peer(how), idempotent=True) for id, how in behaviours.items()]
    mesh = await start_mesh(peers=peers)
    await mesh.delegate(**KEYED)
    causes = {each["peer"]: each["error"] for each in (await mesh.outcome("r"))["attempts"]}
    assert (causes["a"], len(set(causes.values()))) == ("disk full", 3)


async def test_a_hang_counts_against_a_peer_long_before_the_deadline(mesh, agent, movable_clock):
    async def health():
        [status] = (await mesh.get("/v1/health")).json()["peers"]
        return status["calls"], status["health"]

    agent.finish()
    await mesh.delegate()
    agent.arrived.clear()
    await mesh.delegate(wait_ms=0, **KEYED)
    await agent.arrived.wait()
    skip_ahead(movable_clock, 31)

    async def has_failed():
        return await health() == (2, 0.5)

    await eventually(has_failed)
    agent.finish()
    assert (await outcome_with(mesh, "ok"))["result"] == "done"


async def test_work_past_its_deadline_can_still_be_cancelled(mesh, other, agent, time_out):
    await time_out(mesh, **KEYED)
    answer = (await other.post("/v1/delegations/r/cancel")).json()
    assert (answer["status"], answer["started"]) == ("cancelled", True)
    await agent.was_hung_up_on()


async def test_a_peer_that_takes_no_connection_is_given_up_before_the_deadline(start_mesh):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        host, port = full.getsockname()
        with socket.create_connection((host, port)):  # fills its queue of connections
            mesh = await start_mesh(peers=[peer("full", f"http://{host}:{port}/")])
            answer = (await mesh.delegate(timeout_ms=2000, **KEYED)).json()
    assert answer["status"] in ("no_route", "timeout")


async def test_a_look_up_waits_no_longer_than_it_is_asked_to(mesh, agent):
    path = f"/v1/delegations/{(await mesh.delegate(wait_ms=0)).json()['request_id']}"
    assert (await mesh.get(f"{path}?wait_ms=1")).status_code == 202
    assert "wait_ms" in (await mesh.get(f"{path}?wait_ms=30001")).json()["error"]["message"]
    agent.finish()


def until_much_later(mesh, stored, until):
    return until_final(mesh, stored, until + 600)


@pytest.mark.parametrize("how", ["a repeat", "a look-up"])
async def test_a_wait_ends_with_the_work_and_not_at_the_next_poll(mesh, agent, monkeypatch, how):
    monkeypatch.setattr("intentmesh.delegation.running.waiting.FIRST_POLL_S", 600)
    monkeypatch.setattr("intentmesh.api.native.delegations.until_final", until_much_later)
    path = f"/v1/delegations/{(await mesh.delegate(wait_ms=0, **KEYED)).json()['request_id']}"
    waiting = asyncio.create_task(
        mesh.delegate(wait_ms=600_000, **KEYED)
        if how == "a repeat"
        else mesh.get(f"{path}?wait_ms=1")
    )

    async def is_waiting():
        return mesh.mesh.ledger._watchers

    await eventually(is_waiting)
    agent.finish()
    assert (await waiting).json()["result"] == "done"
    assert not await is_waiting()
