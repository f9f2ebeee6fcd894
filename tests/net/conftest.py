import pytest

from intentmesh.hosts.secrets import HostSecrets
from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock
from intentmesh.protocols.peer_http import PeerHttp
from tests.net.wire import WireServer


@pytest.fixture
async def server():
    server = await WireServer().start()
    yield server
    await server.stop()


@pytest.fixture
async def http():
    client = HttpClient()
    yield client
    await client.close()


@pytest.fixture
def peer_http(http):
    return PeerHttp(http, HostSecrets(), Clock())
