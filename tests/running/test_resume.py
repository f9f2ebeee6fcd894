"""Once a peer has named its task, any instance can go on with it. Nothing is sent again."""

from types import SimpleNamespace

import pytest

from intentmesh_core.delivery.record import record_id
from tests.a2a.scripted import a2a_peer, agent, calls, task
from tests.running.helpers import KEYED, followed, tries
from tests.support.meshes import crash, eventually, run_jobs

DONE = task("COMPLETED", {"text": "the report"})


@pytest.fixture
def after_crash(start_mesh, start_peer, movable_clock):
    """An instance dies while an A2A peer works. The peer's next state is `world.state`."""

    async def start(**fields):
        world = SimpleNamespace(peer=await start_peer(), state=task("WORKING"))
        script = {"send": task("WORKING"), "get": lambda _: world.state, "cancel": task("CANCELED")}
        world.peer.behaviour = agent(world.peer, **script)
        auth = "forward" if "auth" in fields else "none"
        peers = [a2a_peer("w", world.peer, cost_usd=0.01, auth={"type": auth})]
        first, world.mesh = await start_mesh(peers=peers), await start_mesh()
        await first.delegate(wait_ms=0, text="a private matter", **KEYED, **fields)
        worker = first.mesh.background.spawn(run_jobs(first.mesh))

        async def task_is_stored():
            return (await world.mesh.mesh.ledger.find("r", "local", any_caller=False)).record.task

        await eventually(task_is_stored)
        await crash(first.mesh)
        worker.cancel()
        movable_clock.advance(31)
        return world

    return start


@pytest.mark.parametrize("respond_async", [False, True], ids=["call", "job"])
async def test_another_instance_follows_the_task_to_its_end(after_crash, respond_async):
    world = await after_crash(respond_async=respond_async)
    assert (await world.mesh.outcome("r"))["status"] == "accepted"
    world.state = DONE
    await run_jobs(world.mesh.mesh)
    async with followed(world.mesh) as reader:
        answer = await reader.answer()
    assert (answer["result"], tries(answer)) == ("the report", [("w", "ok")])
    assert (answer["cost_usd"], len(calls(world.peer))) == (0.01, 1)


async def test_a_resumed_result_is_held_to_the_schema(after_crash):
    world = await after_crash(response_schema={"json_schema": {"type": "array"}})
    world.state = DONE
    await run_jobs(world.mesh.mesh)
    assert (await world.mesh.outcome("r"))["status"] == "schema_mismatch"


async def test_a_rejected_task_never_frees_the_key_of_a_dead_owner(after_crash):
    world = await after_crash()
    world.state = task("REJECTED")
    await run_jobs(world.mesh.mesh)
    again = await world.mesh.delegate(text="a private matter", **KEYED)
    assert (again.json()["replayed"], len(calls(world.peer))) == (True, 1)


async def test_a_forwarded_token_is_kept_encrypted_until_the_outcome(after_crash):
    world = await after_crash(auth={"token": "users-token"})

    async def stored():
        [item] = await world.mesh.mesh.store.table.query(f"call#{record_id('local', 'r')}")
        return item.data

    assert b"sealed_token" in await stored() and b"users-token" not in await stored()
    world.state = DONE
    await run_jobs(world.mesh.mesh)
    assert world.peer.calls[-1].headers["Authorization"] == "Bearer users-token"
    assert b"the report" in await stored() and b"sealed_token" not in await stored()


async def test_an_unknown_heals_from_its_task_after_a_restart(after_crash, movable_clock):
    world = await after_crash(timeout_ms=20_000)
    await run_jobs(world.mesh.mesh)
    assert (await world.mesh.outcome("r"))["status"] == "unknown"
    world.state = DONE
    movable_clock.advance(11)
    await run_jobs(world.mesh.mesh)
    assert (await world.mesh.outcome("r"))["result"] == "the report"


async def test_a_task_is_read_for_ten_minutes_past_the_deadline(after_crash, movable_clock):
    world = await after_crash(timeout_ms=20_000)
    for expected in (1, 1, 0):
        assert await run_jobs(world.mesh.mesh) == expected
        movable_clock.advance(601)


async def test_cancelling_reaches_the_task_of_a_dead_instance(after_crash):
    world = await after_crash()
    answer = (await world.mesh.post("/v1/delegations/r/cancel")).json()
    assert (answer["status"], len(calls(world.peer, "CancelTask"))) == ("cancelled", 1)
