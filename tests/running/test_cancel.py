"""Cancelling, from any instance. Work that may have started keeps its key."""

import asyncio

import pytest

from tests.running.helpers import KEYED, outcome_with, streamed, tries
from tests.support.meshes import crash, peer, run_jobs
from tests.support.peers import status


async def cancel(mesh, request_id="r"):
    answer = (await mesh.post(f"/v1/delegations/{request_id}/cancel")).json()
    return answer["status"], answer.get("started")


@pytest.mark.parametrize("where", ["same", "other"])
async def test_running_work_is_stopped_and_keeps_its_key(mesh, other, agent, where):
    call = asyncio.create_task(mesh.delegate(**KEYED))
    await agent.arrived.wait()
    assert await cancel(other if where == "other" else mesh) == ("cancelled", True)
    reply = await call
    assert (reply.status_code, reply.json()["status"]) == (409, "cancelled")
    await agent.was_hung_up_on()
    again = (await mesh.delegate(**KEYED)).json()
    assert (again["status"], again["replayed"], len(agent.calls)) == ("cancelled", True, 1)


async def test_a_stream_without_a_key_is_cancelled_by_the_id_in_its_first_event(mesh, other):
    async with streamed(mesh) as reader:
        request_id = (await reader.next()).data["request_id"]
        assert await cancel(other, request_id) == ("cancelled", True)
        assert (await reader.answer())["status"] == "cancelled"


async def test_cancelled_repeatable_work_does_not_fail_over(start_pair):
    mesh, a, b = await start_pair()
    await mesh.delegate(wait_ms=0, **KEYED)
    await a.arrived.wait()
    await cancel(mesh)
    again = (await mesh.delegate(**KEYED)).json()
    assert (again["replayed"], tries(again), b.calls) == (True, [("a", "cancelled")], [])


async def test_a_job_that_had_not_started_frees_its_key(mesh, agent):
    await mesh.delegate(respond_async=True, **KEYED)
    assert await cancel(mesh) == ("cancelled", False)
    agent.finish()
    assert (await mesh.delegate(**KEYED)).json()["status"] == "ok"


@pytest.mark.parametrize("asks", [{}, {"X_Cancel": "DELETE"}], ids=["plain", "X-Cancel"])
@pytest.mark.parametrize("is_job", [False, True])
async def test_accepted_work_is_cancelled_as_started_and_a_peer_that_asks_is_told(
    start_mesh, start_peer, asks, is_job
):
    agent = await start_peer(status(202, '{"status": "accepted"}', **asks))
    mesh, other = [await start_mesh(peers=[peer("w", agent)]) for _ in range(2)]
    await mesh.delegate(respond_async=is_job, **KEYED)
    await run_jobs(mesh.mesh)
    assert await cancel(other) == ("cancelled", True)
    work, *told = agent.calls
    key = work.headers["X-Idempotency-Key"]
    assert [(one.headers["X-Idempotency-Key"], one.raw) for one in told] == [(key, b"")] * len(asks)


async def test_work_whose_instance_has_died_is_cancelled_as_started(
    mesh, other, agent, monkeypatch
):
    monkeypatch.setattr("intentmesh.delegation.endings.CANCEL_WAIT_S", 0.05)
    await mesh.delegate(wait_ms=0, **KEYED)
    await agent.arrived.wait()
    await crash(mesh.mesh)
    assert await cancel(other) == ("cancelled", True)


async def test_work_that_has_ended_keeps_its_outcome(mesh, agent):
    agent.finish()
    await mesh.delegate(**KEYED)
    assert await cancel(mesh) == ("conflict", None)
    assert (await outcome_with(mesh, "ok"))["result"] == "done"
