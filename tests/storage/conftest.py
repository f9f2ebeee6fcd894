import pytest

from intentmesh.ports.runtime import Clock
from intentmesh.storage.sqlite import open_sqlite
from tests.support.aws import aws, moto  # noqa: F401


class SteppedClock(Clock):
    time = 1_900_000_000.25

    def now(self):
        return self.time


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
async def embedded(tmp_path, clock):
    store = open_sqlite(tmp_path / "mesh.db", clock)
    yield store
    await store.close()


@pytest.fixture
def on_aws(request, clock):
    return request.getfixturevalue("aws").open(clock)


@pytest.fixture(params=["embedded", "on_aws"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def table(store):
    return store.table
