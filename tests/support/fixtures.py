"""Fixtures that every test may use."""

import json
from contextlib import AsyncExitStack
from itertools import count
from random import Random

import pytest

from intentmesh.api.app import create_app
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.hosts.serve.server import listening
from intentmesh.mesh import Mesh
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.support.meshes import Client, MeshProcess, MovableClock, RecordedTelemetry, crash
from tests.support.peers import ScriptedPeer, echo


@pytest.fixture
async def cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def movable_clock():
    return MovableClock()


@pytest.fixture
def start_peer(cleanup):
    """`await start_peer(behaviour)` gives a ScriptedPeer."""

    async def start(behaviour=echo):
        peer = await ScriptedPeer(behaviour).start()
        cleanup.push_async_callback(peer.stop)
        return peer

    return start


@pytest.fixture
def start_mesh(cleanup, tmp_path, movable_clock):
    """`await start_mesh(peers=[...], ...)` gives a Client, with the Mesh as `.mesh`.

    It listens on a real socket. Meshes of one test share a store and `movable_clock`. No worker
    runs: see `run_jobs`.
    """
    seeds = count()

    async def start(*, store=None, **config):
        mesh = Mesh(
            store or open_sqlite(tmp_path / "mesh.db", movable_clock),
            secrets=HostSecrets(key_file=tmp_path / "mesh.db.key"),
            telemetry=RecordedTelemetry(),
            clock=movable_clock,
            rng=Random(next(seeds)),
        )
        cleanup.push_async_callback(mesh.close)
        cleanup.push_async_callback(crash, mesh)  # or closing would wait for work that hangs
        if config:
            await mesh.registry.apply(MeshFile.model_validate(config), actor="test")
        url = await cleanup.enter_async_context(listening(create_app(mesh, may_open=True)))
        client = await cleanup.enter_async_context(Client(url))
        client.mesh = mesh
        return client

    return start


@pytest.fixture
def start_process(cleanup, tmp_path):
    """`await start_process(peers=[...], ...)` gives a MeshProcess. All share one state file."""

    async def start(*, env=None, **config):
        path = tmp_path / "mesh.yaml"
        if config:
            path.write_text(json.dumps(config))
        process = await MeshProcess(path, tmp_path / "mesh.db", tmp_path / "mesh.log", env).start()
        cleanup.push_async_callback(process.kill)
        return process

    return start
