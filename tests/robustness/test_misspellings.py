import pytest

from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.errors import MeshError
from tests.robustness.polyglot import DOORS
from tests.support.meshes import peer


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"response_schema": {"type": "array"}}, "json_schema"),
        ({"response_schema": {"schema": {}}}, "json_schema"),
        ({"response_schema": {"json_shema": {}}}, "json_schema"),
        ({"auth": {"delegation_dept": 2}}, "delegation_depth"),
        ({"idempotancy_key": "k"}, "idempotency_key"),
    ],
)
def test_a_misspelling_that_would_switch_off_a_guard_is_refused(fields, advice):
    with pytest.raises(MeshError, match=f"`{advice}`"):
        parse_envelope({"intent": "work"} | fields)
    assert parse_envelope({"intent": "work", "version": "1.2"} | fields).version == "1.2"


def test_hercules_may_name_a_version_in_each_part():
    parts = {"auth": {"version": "1.0"}, "response_schema": {"version": "1.0", "jsonSchema": "{}"}}
    envelope = parse_envelope({"intent": "work", "version": "1.0"} | parts)
    assert envelope.response_schema.json_schema == {}


@pytest.mark.parametrize("door", DOORS)
async def test_no_door_runs_work_past_a_misspelt_guard(door, start_mesh, start_peer):
    agent = await start_peer()
    mesh = await start_mesh(peers=[peer("p", agent)])
    for name in ("idempotencyKy", "max_cost", "clasification"):
        path, body = DOORS[door]({"request_id": "r", "intent": "work", name: "restricted"})
        assert "Did you mean" in (await mesh.post(path, json=body)).text
    assert not agent.calls
