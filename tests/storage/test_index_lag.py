"""A look-up just after a call, on a store whose index is eventually consistent."""

import pytest
from werkzeug.wrappers import Response

from tests.support.meshes import peer


@pytest.mark.parametrize("shards", [1, 4])
async def test_a_keyed_call_is_found_while_the_index_lags(
    start_mesh, start_peer, aws, moto, movable_clock, shards
):
    def miss_once(request, forward):
        if request.operation != "Query" or b"by_id" not in request.body:
            return forward()
        moto.intercept = None
        return Response(b'{"Items": [], "ScannedCount": 0}')

    store = aws.open(movable_clock, shards=shards)
    mesh = await start_mesh(store=store, peers=[peer("a", await start_peer())])
    await mesh.delegate(request_id="r-1", idempotency_key="order-7")
    moto.intercept = miss_once
    assert (await mesh.outcome("r-1"))["status"] == "ok"
    assert moto.intercept is None
