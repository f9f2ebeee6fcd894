import pytest

from tests.support.chat import official_client


@pytest.fixture
def connect(cleanup):
    """`connect(mesh)` gives the official client, which does not retry unless it is told to."""

    def connect(mesh, *args, **options):
        client = official_client(mesh.url, *args, **options)
        cleanup.push_async_callback(client.close)
        return client

    return connect


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
