"""The drill, short. `python -m benchmarks.drill` runs it at length."""

import sys

import pytest

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux"),
    pytest.mark.timeout(300),
]


async def passed_drill(meshes, **options):
    from benchmarks.drill.run import drill, has_passed

    report = await drill(meshes, **options)
    assert has_passed(report) and report["kills"] and report["faults_met"], report
    return report


async def test_faulty_peers_and_killed_meshes_cause_no_duplicate_and_lose_no_job(tmp_path):
    from benchmarks.drill.meshes import Embedded

    await passed_drill(Embedded(tmp_path), calls=600, callers=20, every_s=2, timeout_ms=3000)


@pytest.mark.stack
async def test_the_same_holds_when_containers_and_functions_share_a_stack(tmp_path):
    from benchmarks.drill.meshes import on_stack

    with on_stack(tmp_path) as meshes:
        await passed_drill(meshes, calls=200, callers=8, every_s=4, timeout_ms=6000)
