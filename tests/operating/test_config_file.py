"""The catalogue changes only on purpose: a state has one mesh, and a file must settle."""

import json
import os
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from intentmesh.admin.config.configfile import load_config
from intentmesh.hosts.serve import config_watch
from intentmesh.hosts.serve.config_watch import SETTLE_S, WRITER_S, ConfigWatch
from intentmesh.hosts.serve.served_config import ServedConfig
from intentmesh.hosts.serve.state import open_mesh
from intentmesh_core.model.errors import MeshError
from tests.support.meshes import RecordedTelemetry, caller, peer

LIVE, STAGING = "http://127.0.0.1:1/live", "http://127.0.0.1:1/staging"


def config(url, **sections):
    return json.dumps({"peers": [peer("billing", url)], "callers": [caller("shop")]} | sections)


@pytest.fixture
def time(monkeypatch):
    time = SimpleNamespace(now=0.0)
    time.monotonic = lambda: time.now
    monkeypatch.setattr(config_watch, "time", time)
    return time


@pytest.fixture
def serving(tmp_path, time):
    """`async with serving(name, text)` does with a config what `serve` does, on one state."""

    @asynccontextmanager
    async def serve(name, text):
        path, state = tmp_path / name, tmp_path / "mesh.db"
        path.write_text(text)
        served, mesh = ServedConfig(path, state), open_mesh(state, RecordedTelemetry())

        async def edit(text):
            path.write_text(text)
            await served.reload(mesh)
            time.now += SETTLE_S
            await served.reload(mesh)

        async def url():
            return (await mesh.registry.latest()).catalogue.peers[0].url

        try:
            await served.start(mesh, await served.read(), needs_callers=True)
            yield SimpleNamespace(edit=edit, url=url, mesh=mesh)
        finally:
            served.stop()
            await mesh.close()

    return serve


async def test_another_config_cannot_take_over_a_running_mesh(serving, tmp_path):
    async with serving("live.yaml", config(LIVE)) as live:
        with pytest.raises(MeshError, match=r"in use by a running mesh.*live\.yaml"):
            async with serving("staging.yaml", config(STAGING)):
                pass
        assert await live.url() == LIVE
    assert not list(tmp_path.glob(".*"))


async def test_a_copy_may_join_but_only_the_meshs_own_file_changes_it(serving):
    async with serving("a.yaml", config(LIVE)) as own, serving("b.yaml", config(LIVE)) as copy:
        await copy.edit(config(STAGING))
        assert await own.url() == LIVE
        assert copy.mesh.telemetry.logs[-1]["event"] == "config_refused"
        await own.edit(config(f"{LIVE}2"))
        assert await copy.url() == f"{LIVE}2"


async def test_a_copy_takes_charge_once_the_first_replica_has_gone(serving):
    first = serving("a.yaml", config(LIVE))
    await first.__aenter__()
    async with serving("b.yaml", config(LIVE)) as copy, serving("c.yaml", config(LIVE)):
        await first.__aexit__(None, None, None)
        await copy.edit(config(f"{LIVE}2"))
        assert await copy.url() == f"{LIVE}2"


async def test_a_replica_may_start_with_the_edited_file_before_the_others_reload_it(serving):
    async with serving("a.yaml", config(LIVE)) as old, serving("a.yaml", config(f"{LIVE}2")):
        assert await old.url() == f"{LIVE}2"


async def test_apply_lets_a_new_config_in_on_purpose(serving, tmp_path):
    async with serving("live.yaml", config(LIVE)) as live:
        (new := tmp_path / "new.yaml").write_text(config(STAGING))
        await live.mesh.registry.apply(load_config(new), actor="operator")
        async with serving("new.yaml", config(STAGING)) as second:
            assert await second.url() == STAGING


@pytest.mark.parametrize(
    ("sections", "cause"),
    [({"callers": []}, "has none"), ({"identity": {"agent_id": "test"}}, "the mesh 'intentmesh'")],
)
async def test_a_stopped_meshs_state_is_not_opened_by_another_mesh(serving, sections, cause):
    async with serving("live.yaml", config(LIVE)):
        pass
    with pytest.raises(MeshError, match=cause):
        async with serving("other.yaml", config(STAGING, **sections)):
            pass
    async with serving("live.yaml", config(STAGING, **sections)) as edited:
        assert await edited.url() == STAGING


async def test_a_killed_mesh_does_not_keep_its_state_from_a_moved_config(start_process, serving):
    process = await start_process(**json.loads(config(LIVE)))
    with pytest.raises(MeshError, match="in use"):
        async with serving("moved.yaml", config(f"{LIVE}2")):
            pass
    await process.kill()
    async with serving("moved.yaml", config(f"{LIVE}2")) as moved:
        assert await moved.url() == f"{LIVE}2"


def settles(watch, time, after_s):
    watch.has_settled_change()
    time.now += after_s
    return watch.has_settled_change()


def test_a_file_is_taken_only_when_its_writer_has_paused_long_enough(tmp_path, time):
    (path := tmp_path / "mesh.yaml").write_text("old")
    watch = ConfigWatch(path)
    assert not settles(watch, time, 100)
    for text in "half", "half and the rest":
        path.write_text(text)
        assert not settles(watch, time, SETTLE_S - 0.5)
    assert settles(watch, time, 0.5)
    watch.mark_handled()
    assert not settles(watch, time, 100)
    path.unlink()
    assert not settles(watch, time, 100)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a writer")
def test_a_file_that_is_open_for_writing_is_waited_for(tmp_path, time):
    (path := tmp_path / "mesh.yaml").write_text("old")
    watch = ConfigWatch(path)
    with path.open("w") as writer:
        print("half", file=writer, flush=True)
        assert not settles(watch, time, WRITER_S - 1)
    assert watch.has_settled_change()
    with path.open("a"):
        assert settles(watch, time, 1)


def test_a_swap_for_a_file_of_the_same_size_and_time_is_seen(tmp_path, time):
    for name in "old", "new":
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1, 1))
        (tmp_path / f"{name}.yaml").symlink_to(name)
    watch = ConfigWatch(tmp_path / "old.yaml")
    (tmp_path / "new.yaml").replace(watch.path)
    assert settles(watch, time, SETTLE_S)
