from types import SimpleNamespace

import pytest

from intentmesh.components.registry.matcher import Matcher
from intentmesh.components.registry.registry import Registry
from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.transport import Discovery
from intentmesh.storage.sqlite import open_sqlite
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.errors import MeshError
from tests.support.meshes import RecordedTelemetry


class Cards:
    """What each peer's card says. A peer with no entry is down."""

    def __init__(self):
        self.of, self.reads = {}, []

    def publish(self, peer, skills, *, endpoint=None, health_url=None):
        listed = [Skill(id=name, description=text) for name, text in skills.items()]
        self.of[peer] = Discovery(peer, listed, {"endpoint": endpoint or "/"}, health_url)

    async def __call__(self, peer, catalogue):
        self.reads.append(peer.id)
        if peer.id not in self.of:
            raise MeshError("error", "peer_unreachable", "The connection was refused.")
        return self.of[peer.id]


@pytest.fixture
def cards():
    return Cards()


@pytest.fixture
def instance(cleanup, tmp_path, movable_clock, cards):
    """`instance()` gives another instance's registry and store, all on one state file."""

    def start():
        store, telemetry = open_sqlite(tmp_path / "mesh.db", movable_clock), RecordedTelemetry()
        cleanup.push_async_callback(store.close)
        matcher = Matcher(store.blobs, HttpClient(), HostSecrets(), telemetry)
        registry = Registry(store, movable_clock, matcher, cards, telemetry)
        return SimpleNamespace(registry=registry, store=store, telemetry=telemetry)

    return start
