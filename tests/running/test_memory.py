"""What a delegation leaves in memory."""

import gc

from intentmesh.delegation.steps.work import Work
from tests.support.meshes import peer


async def test_finished_work_is_freed_without_the_collector_of_cycles(start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("a", await start_peer())])
    gc.disable()
    try:
        assert (await mesh.delegate(request_id="freed", payload="large")).status_code == 200
        await mesh.mesh.background.flush()
        works = [each for each in gc.get_objects() if type(each) is Work]
    finally:
        gc.enable()
    assert "freed" not in [work.envelope.request_id for work in works]
