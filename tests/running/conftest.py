import pytest

from tests.running.helpers import FedPeer
from tests.support.meshes import peer


@pytest.fixture
def start_fed_peer(cleanup):
    async def start():
        fed = await FedPeer().start()
        cleanup.push_async_callback(fed.stop)
        return fed

    return start


@pytest.fixture
async def agent(start_fed_peer):
    return await start_fed_peer()


@pytest.fixture
async def mesh(start_mesh, agent):
    """A mesh whose one peer, `agent`, must never get the work twice."""
    return await start_mesh(peers=[peer("agent", agent, cost_usd=0.01)])


@pytest.fixture
async def other(start_mesh, mesh):
    """A second instance on the same store."""
    return await start_mesh()


@pytest.fixture
def start_pair(start_mesh, start_fed_peer):
    """A mesh with repeatable work, whose peer `a` is tried before `b`."""

    async def start(idempotent=True):
        a, b = await start_fed_peer(), await start_fed_peer()
        peers = [
            peer(name, at, idempotent=idempotent, cost_usd=0.01, quality=quality)
            for name, at, quality in (("a", a, 1), ("b", b, 0.1))
        ]
        router = {"selection": "best", "weights": {"latency": 0, "health": 0}}
        mesh = await start_mesh(peers=peers, router=router)
        mesh.timeout = None  # skipping ahead moves the client's timers too
        return mesh, a, b

    return start
