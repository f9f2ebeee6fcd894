"""A state can be kept: backups, its key, and a clock that jumps."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from intentmesh.cli import app
from intentmesh.hosts.serve import clock
from intentmesh.hosts.serve.server import running
from intentmesh.hosts.serve.state import SWEEP_HOLD_S, key_file, open_mesh
from intentmesh.ports.storage import Item, Key
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.limits import DAY_S
from tests.support.meshes import Client, peer

KEYS = "/.well-known/jwks.json"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "mesh.db"


@pytest.fixture
async def config(tmp_path, start_peer):
    agent = await start_peer()
    (path := tmp_path / "mesh.yaml").write_text(json.dumps({"peers": [peer("a", agent)]}))
    return SimpleNamespace(path=path, calls=agent.calls)


async def command(*words):
    return await asyncio.to_thread(CliRunner().invoke, app, list(map(str, words)))


async def test_a_backup_of_a_busy_mesh_replays_its_keys_and_has_its_key(config, state, tmp_path):
    copy, answered = tmp_path / "backups" / "monday.db", []
    async with running(config.path, state, log_level="error") as (url, _), Client(url) as client:
        keys = (await client.get(KEYS)).json()

        async def call():
            await client.delegate(idempotency_key=f"k{len(answered)}")
            answered.append(f"k{len(answered)}")

        for _ in range(5):
            await call()
        before = list(answered)
        backup = asyncio.create_task(command("backup", copy, "--state", state))
        while not backup.done():
            await call()
    assert backup.result().exit_code == 0, backup.result().output
    assert {path.name: path.stat().st_mode & 0o777 for path in copy.parent.iterdir()} == {
        "monday.db": 0o600,
        "monday.db.key": 0o600,
    }
    async with running(config.path, copy, log_level="error") as (url, _), Client(url) as client:
        assert (await client.get(KEYS)).json() == keys
        for key in before:
            assert (await client.delegate(idempotency_key=key)).json()["replayed"]
    assert len(config.calls) == len(answered)


async def test_a_backup_replaces_nothing_unasked_and_never_the_state(state, tmp_path):
    assert "no state file" in (await command("backup", tmp_path / "b", "--state", state)).stderr
    assert not state.exists()
    await open_mesh(state).close()
    (old := tmp_path / "old.db").write_text("kept")
    assert "add --force" in (await command("backup", old, "--state", state)).stderr
    assert old.read_text() == "kept"
    for to in state, tmp_path, key_file(state), f"{state}-wal":
        assert "part of" in (await command("backup", to, "--state", state, "--force")).stderr
    assert (await command("backup", old, "--state", state, "--force")).exit_code == 0
    await open_mesh(old).close()


@pytest.mark.parametrize(("other", "cause"), [(None, "is missing"), (bytes(32), "another state")])
async def test_a_lost_key_is_an_error_until_it_is_given_up(state, tmp_path, other, cause):
    async with running(None, state) as (_, mesh):
        await mesh.keys()
    key_file(state).write_bytes(other) if other else key_file(state).unlink()
    with pytest.raises(MeshError, match=cause):
        async with running(None, state):
            pass
    assert cause in (await command("backup", tmp_path / "b.db", "--state", state)).stderr
    assert key_file(state).exists() == bool(other)
    for new_key in True, False:
        async with running(None, state, new_key=new_key) as (_, mesh):
            await mesh.keys()


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@db.example/mesh", "sqlite:///mesh.db", "s3://b/k", ":memory:"]
)
@pytest.mark.parametrize(
    "words", [("serve", "--port", "0"), ("apply", "mesh.yaml"), ("backup", "b")]
)
async def test_a_url_is_not_taken_for_a_file(config, tmp_path, monkeypatch, words, url):
    monkeypatch.chdir(tmp_path)
    if words[0] == "serve":  # the command itself would change this process's limits
        with pytest.raises(MeshError, match="not a URL"):
            async with running(config.path, Path(url)):
                pass
    else:
        refusal = await command(*words, "--state", url)
        assert (refusal.exit_code, "hunter2" in refusal.output) == (2, False)
    assert list(tmp_path.iterdir()) == [config.path]


@pytest.fixture
def machine(monkeypatch):
    """The machine's clock, which can `jump`, and the time that has really `passed`."""
    real = clock.time.time
    machine = SimpleNamespace(jump=0, passed=0)
    machine.time = lambda: real() + machine.passed + machine.jump
    monkeypatch.setattr(clock, "time", machine)
    monkeypatch.setattr(clock, "_elapsed", lambda: real() + machine.passed)
    return machine


@pytest.mark.parametrize("jump", [2 * DAY_S, -2 * DAY_S])
async def test_a_key_holds_while_the_clock_jumps_for_a_moment(config, state, machine, jump):
    async with running(config.path, state, log_level="error") as (url, mesh), Client(url) as client:
        await client.delegate(idempotency_key="k")
        for machine.jump in jump, 0:
            await mesh.store.sweep()
            assert (await client.delegate(idempotency_key="k")).json()["replayed"]
            await client.delegate(idempotency_key="during")
    assert len(config.calls) == 2


def test_a_correction_that_lasts_is_followed(machine):
    steady = clock.SteadyClock()
    machine.jump = 60
    assert steady.now() == pytest.approx(machine.time(), abs=5)
    machine.jump = DAY_S
    assert steady.now() < machine.time() - DAY_S / 2
    machine.passed = clock.CLOCK_HOLD_S
    assert steady.now() == pytest.approx(machine.time(), abs=5)


@pytest.mark.parametrize(("passed", "erased"), [(SWEEP_HOLD_S - 60, 0), (SWEEP_HOLD_S, 1)])
async def test_a_start_with_a_wrong_clock_erases_nothing_at_first(state, machine, passed, erased):
    mesh = open_mesh(state)
    item = Item(Key("key"), version="v", expires_at=machine.time() + DAY_S)
    await mesh.store.table.put(item, if_version=None)
    await mesh.store.sweep()
    await mesh.close()
    machine.jump = 2 * DAY_S
    mesh = open_mesh(state)
    assert await mesh.store.sweep() == 0
    machine.passed = passed
    assert await mesh.store.sweep() == erased
    await mesh.close()


async def test_usage_keeps_the_last_calls_before_a_long_stop(config, state, machine):
    async with running(config.path, state, log_level="error") as (url, _), Client(url) as client:
        for key in "a", "b", None:
            await client.delegate(idempotency_key=key)
        await asyncio.sleep(0.002)  # history counts in whole milliseconds
    machine.passed = 3 * DAY_S
    async with running(config.path, state, log_level="error") as (url, _), Client(url) as client:
        assert (await client.get("/v1/history")).json()["delegations"] == []
        [local] = (await client.get("/v1/usage?window=7d")).json()["callers"]
        assert local["calls"] == 3
