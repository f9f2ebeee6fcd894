"""Every instance keeps a record for the configured time, whatever it has done so far."""

from intentmesh_core.model.limits import DAY_S
from tests.support.meshes import peer


async def test_feedback_at_a_fresh_instance_does_not_shorten_history(
    start_mesh, start_peer, movable_clock
):
    config = {"peers": [peer("w", await start_peer())], "history": {"retention_days": 30}}
    await (await start_mesh(**config)).delegate(request_id="r")
    movable_clock.advance(5 * DAY_S)
    fresh = await start_mesh(**config)
    (await fresh.post("/v1/delegations/r/feedback", json={"score": 1})).raise_for_status()
    assert (await fresh.outcome("r"))["status"] == "ok"
