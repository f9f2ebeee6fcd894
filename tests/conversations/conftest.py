import pytest

from tests.a2a.conftest import start_sdk_peer  # noqa: F401
from tests.cli.conftest import run  # noqa: F401
from tests.conversations.agents import entry, recalling


@pytest.fixture
async def travel(start_sdk_peer):  # noqa: F811
    return await start_sdk_peer(recalling())


@pytest.fixture
async def billing(start_sdk_peer):  # noqa: F811
    return await start_sdk_peer(recalling())


@pytest.fixture
def peers(travel, billing):
    return [entry("travel", travel, "flights"), entry("billing", billing, "refunds")]


@pytest.fixture
async def mesh(start_mesh, peers):
    return await start_mesh(peers=peers)
