"""A restored backup runs no job that the original mesh may have run, and loses none."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from intentmesh.hosts.serve.backup import back_up
from intentmesh.hosts.serve.server import running
from tests.support.meshes import Client, peer

PAYLOAD = {"rows": "x" * 20_000}  # large enough to be stored in a blob


@pytest.fixture
async def shop(start_peer):
    return await start_peer()


@pytest.fixture
def serve(tmp_path, shop):
    skills = [{"id": "work"}, {"id": "count", "idempotent": True}, {"id": "pay", "approval": True}]

    @asynccontextmanager
    async def serve(state, *, drained=False):
        entry = peer("shop", shop, skills=skills, drained=drained, auth={"type": "forward"})
        (config := tmp_path / "mesh.yaml").write_text(json.dumps({"peers": [entry]}))
        mesh = running(config, tmp_path / state, log_level="error")
        async with mesh as (url, _), Client(url) as client:
            yield client

    return serve


async def send(mesh, intent, id, **fields):
    fields |= {"payload": PAYLOAD, "auth": {"token": "ada"}, "respond_async": True}
    return (await mesh.delegate(intent=intent, request_id=id, **fields)).json()


async def settle(mesh, id, *, done):
    [call] = (await mesh.get("/v1/history", params={"request_id": id})).json()["delegations"]
    assert (await mesh.post(f"/v1/history/{call['id']}/settle", json={"done": done})).is_success


async def test_a_job_with_a_token_to_forward_waits_for_its_drained_peer(serve):
    async with serve("mesh.db", drained=True) as mesh:
        assert (await send(mesh, "work", "job"))["status"] == "accepted"
        while not (backlogs := (await mesh.get("/v1/backlogs")).json()["backlogs"]):
            assert (await mesh.get("/v1/delegations/job")).status_code == 202
        assert backlogs[0]["held"] == "drained"
    async with serve("mesh.db") as mesh:
        assert (await send(mesh, "work", "job", wait_ms=30_000))["status"] == "ok"


async def test_a_waiting_job_is_unknown_until_an_operator_says_whether_it_ran(
    serve, shop, tmp_path
):
    jobs = {"ran": "work", "never-ran": "work", "harmless": "count", "held": "pay"}
    async with serve("mesh.db", drained=True) as mesh:
        for id, intent in jobs.items():
            assert (await send(mesh, intent, id))["status"] == "accepted"
        await asyncio.to_thread(back_up, tmp_path / "mesh.db", tmp_path / "copy.db", force=False)

    async with serve("copy.db") as mesh:
        assert (await send(mesh, "count", "harmless", wait_ms=30_000))["status"] == "ok"
        for id in "ran", "never-ran", "held":
            answer = await send(mesh, jobs[id], id)
            assert (answer["status"], answer["error"]["code"]) == ("unknown", "restored")
        assert (await mesh.get("/v1/inbox")).json()["count"]["unknowns"] == 3
        assert len(shop.calls) == 1

        await settle(mesh, "ran", done=True)
        await settle(mesh, "held", done=False)
        await settle(mesh, "never-ran", done=False)
        while (await mesh.get("/v1/delegations/never-ran")).status_code == 202:
            await asyncio.sleep(0.02)
        assert (await mesh.get("/v1/delegations/never-ran")).json()["result"] == PAYLOAD
        assert shop.calls[-1].headers["Authorization"] == "Bearer ada"

    async with serve("copy.db") as mesh:  # only the first start is a restore
        [held] = (await mesh.get("/v1/approvals")).json()["approvals"]
        assert (held["request_id"], held["payload"]) == ("held", PAYLOAD)
    assert len(shop.calls) == 2
