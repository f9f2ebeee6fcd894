import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.effects.shop import shop_peer


@pytest.fixture
async def agent(start_peer):
    return await start_peer()


@pytest.fixture
async def shop(start_mesh, agent):
    overrides = [{"phrase": "ticket", "intent": "open-ticket"}]
    return await start_mesh(peers=[shop_peer(agent)], matching={"overrides": overrides})
