"""A large job is stored once, and for no longer than it is needed."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from intentmesh_core.model.limits import DAY_S
from tests.support.meshes import peer, run_jobs

LARGE = "large " * 5000
JOB = {"request_id": "job", "respond_async": True, "payload": LARGE}


@pytest.fixture
def blobs(tmp_path):
    def count():
        with closing(sqlite3.connect(tmp_path / "mesh.db")) as db:
            return db.execute("SELECT count(*) FROM blobs WHERE name LIKE 'results/%'").fetchone()[
                0
            ]

    return count


@pytest.fixture
async def mesh(start_mesh, start_peer):
    return await start_mesh(peers=[peer("a", await start_peer())])


async def test_repeats_of_a_large_job_store_nothing(mesh, blobs, movable_clock, monkeypatch):
    await asyncio.gather(*(mesh.delegate(**JOB) for _ in range(8)))
    assert blobs() == 1
    await run_jobs(mesh.mesh)
    with monkeypatch.context() as patch:
        patch.setattr(mesh.mesh.store.blobs, "put", None)
        assert (await mesh.delegate(**JOB)).json()["result"] == LARGE
        assert (await mesh.delegate(**JOB | {"payload": LARGE * 2})).json()["status"] == "conflict"
    assert blobs() == 1  # the result; the request has gone
    movable_clock.advance(DAY_S + 60)
    await mesh.mesh.store.sweep()
    assert blobs() == 0


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
async def test_a_job_that_never_runs_leaves_no_body(mesh, blobs, movable_clock, ending):
    await mesh.delegate(**JOB, timeout_ms=60_000)
    if ending == "cancel":
        await mesh.post("/v1/delegations/job/cancel")
    else:
        movable_clock.advance(61)
        await run_jobs(mesh.mesh)
    assert blobs() == 0
