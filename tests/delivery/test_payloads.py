"""A payload is checked against its skill's input schema before anything is sent."""

import asyncio

import pytest

from intentmesh.admin.config.configfile import parse_config
from intentmesh_core.policy.config_warnings import find_warnings
from tests.support.meshes import peer, run_jobs

ORDER = {
    "type": "object",
    "properties": {
        "order": {"type": "integer"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "email": {"type": "string", "format": "email"},
    },
    "required": ["order"],
    "additionalProperties": False,
    "$defs": {"line": {"type": "object", "properties": {"count": {"minimum": 1}}}},
}


def with_schema(id, at, schema):
    return peer(id, at, skills=[{"id": "work", "input_schema": schema}])


@pytest.fixture
async def worker(start_peer):
    return await start_peer()


async def test_a_payload_that_does_not_fit_is_refused_with_its_field_and_the_schema(
    start_mesh, worker
):
    mesh = await start_mesh(peers=[with_schema("a", worker, ORDER)])
    for payload, named in [
        ({"order": "card-wxyz"}, "$.order"),
        ({"order": 1, "lines": [{"count": 0}]}, "$.lines[0].count"),
        ({"order": 1, "colour": "red"}, "colour"),
        ({}, '"order" is a required'),
        (None, '"order" is a required'),
        (7, "type"),
    ]:
        for queued in (False, True):
            reply = await mesh.delegate(payload=payload, respond_async=queued, idempotency_key="k")
            answer = reply.json()
            assert (reply.status_code, answer["status"]) == (400, "invalid")
            assert named in answer["error"]["message"]
            assert answer["input_schema"] == ORDER
            assert "wxyz" not in reply.text
    assert not worker.calls
    fitting = {"order": 1, "email": "a format is the peer's to judge"}
    answer = (await mesh.delegate(payload=fitting, idempotency_key="k")).json()
    assert (answer["result"], "input_schema" in answer) == (fitting, False)


async def test_words_alone_are_left_to_the_peer(start_mesh, worker):
    mesh = await start_mesh(peers=[with_schema("a", worker, ORDER)])
    assert (await mesh.delegate(intent="work", text="order 12")).status_code == 200


async def test_a_key_replays_after_the_schema_has_changed(start_mesh, worker):
    before = await start_mesh(peers=[peer("a", worker)])
    await before.delegate(payload="free text", idempotency_key="k")
    after = await start_mesh(peers=[with_schema("a", worker, ORDER)])
    assert (await after.delegate(payload="free text", idempotency_key="k")).json()["replayed"]


async def test_calls_and_jobs_go_only_to_peers_whose_schema_fits(start_mesh, start_peer, worker):
    numbers = await start_peer()
    peers = [with_schema("a", numbers, {"type": "number"}), with_schema("b", worker, ORDER)]
    mesh = await start_mesh(peers=peers)
    for queued in (False, True) * 6:
        await mesh.delegate(payload={"order": 1}, respond_async=queued)
    await run_jobs(mesh.mesh)
    assert (len(numbers.calls), len(worker.calls)) == (0, 12)


async def test_a_peer_with_no_schema_does_not_get_what_the_others_refuse(start_mesh, worker):
    mesh = await start_mesh(peers=[peer("a", worker), with_schema("b", worker, ORDER)])
    assert (await mesh.delegate(payload={})).status_code == 400


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
async def test_a_schema_never_causes_a_fetch(start_mesh, start_peer, worker, keyword):
    host = await start_peer({"type": "string"})
    mesh = await start_mesh(peers=[with_schema("a", worker, {keyword: host.url})])
    assert (await mesh.delegate(payload=1)).status_code == 200
    catalogue = (await mesh.mesh.registry.current()).catalogue
    [warning] = [each for each in find_warnings(catalogue) if each.code == "bad_schema"]
    assert warning.at == ("peers", 0, "skills", 0, "input_schema")
    assert not host.calls


async def test_a_costly_schema_is_cut_off_and_holds_up_no_other_call(start_mesh, worker):
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    costly = {"$ref": "#/$defs/d0", "$defs": levels | {"d60": {"type": "integer"}}}
    mesh = await start_mesh(peers=[with_schema("a", worker, costly), peer("b", worker, "other")])
    slow = asyncio.create_task(mesh.delegate(payload=1))
    assert (await mesh.delegate(intent="other")).status_code == 200
    assert not slow.done()
    assert "more than the limit" in (await slow).json()["error"]["message"]
    assert len(worker.calls) == 1


def test_a_schema_in_yaml_is_kept_as_written():
    written = b"""
peers:
  - id: a
    url: http://127.0.0.1:9/
    skills:
      - id: work
        input_schema:
          properties:
            id: {type: [integer, null], default: null}
            day: {type: string, default: 2030-01-01}
            200: {enum: [1, "1", 0.5, null, no, 007, true]}
          additionalProperties: false
"""
    [skill] = parse_config(written, "mesh.yaml").peers[0].skills
    assert skill.model_dump(mode="json")["input_schema"]["properties"] == {
        "id": {"type": ["integer", "null"], "default": None},
        "day": {"type": "string", "default": "2030-01-01"},
        "200": {"enum": [1, "1", 0.5, None, "no", "007", True]},
    }
    assert skill.input_schema["additionalProperties"] is False
