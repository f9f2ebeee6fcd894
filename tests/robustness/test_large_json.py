"""A body that a worker process reads gives the same outcome as one that the mesh parses itself."""

import json
from decimal import Decimal

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from intentmesh.components.large_json import reader
from intentmesh.components.worker_pool import WorkerPool
from intentmesh_core.model import decimals
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import RawJson, write_json
from intentmesh_core.model.envelope import parse_envelope
from intentmesh_core.model.jsontext import read_json
from tests.support.meshes import run_jobs

ROW = '{"z": 1.000000000000000001,\n "a": ["é", "<long>#0<long>"]}'
SAME_ROW = '{"a":["\\u00e9","<long>#0<long>"],"z":1.000000000000000001}'
COUNT = reader.MANY_VALUES // 2
PIECES = st.sampled_from(
    ["1.000000000000000001", '"<long>"', '"<long>#0<long>"', '"\\"#1"', '{"a":null}', "[]"]
)


def rows(row=ROW):
    return f"[{','.join([row] * COUNT)}]"


def exactly(raw):
    return json.loads(raw, parse_float=Decimal)


def json_response(text):
    return web.Response(text=text, content_type="application/json")


def with_result(result):
    return lambda _: json_response(f'{{"status": "ok", "result": {result}}}')


async def send(client, payload, **fields):
    envelope = json.dumps({"intent": "work", "idempotency_key": "k", **fields})
    body = f'{envelope[:-1]}, "payload": {payload}}}'
    return await client.post("/v1/delegate", content=body)


@pytest.fixture
def start(start_mesh, start_peer):
    async def start(behaviour, skill=(), **fields):
        peer = await start_peer(behaviour)
        listed = {"id": "a", "url": peer.url, "trust": "trusted", **fields}
        client = await start_mesh(peers=[listed | {"skills": [{"id": "work", **dict(skill)}]}])
        client.mesh.large_json.enabled = True
        return client, peer

    return start


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(PIECES, st.booleans()), max_size=6))
def test_raw_json_is_written_as_its_value_is(pieces):
    mixed = [RawJson(text.encode()) if is_raw else read_json(text) for text, is_raw in pieces]
    assert write_json(mixed).decode() == f"[{','.join(text for text, _ in pieces)}]"


def test_other_code_sees_the_parsed_value():
    raw, value = RawJson(b'{"b":[1],"a":2.5}'), {"b": [1], "a": 2.5}
    lazy, plain = (parse_envelope({"intent": "a", "payload": each}) for each in (raw, value))
    assert (lazy.payload, lazy.model_dump(), to_json(lazy), lazy.fingerprint()) == (
        (value, plain.model_dump(), to_json(plain), plain.fingerprint())
    )
    assert Answer(status="ok", result=raw).result == value


@pytest.mark.parametrize("protocol", ["envelope", "http"])
async def test_rows_pass_through_whole_and_unparsed(start, monkeypatch, protocol):
    monkeypatch.setattr(decimals.RawJson, "value", property(lambda _: pytest.fail("parsed")))
    monkeypatch.setattr("intentmesh.api.endpoint.read_json", None)
    monkeypatch.setattr("intentmesh.protocols.peer_response.read_json", None)
    behaviour = with_result(rows()) if protocol == "envelope" else lambda _: json_response(rows())
    client, peer = await start(behaviour, protocol=protocol)
    first, again = [exactly((await send(client, rows())).content) for _ in range(2)]
    (sent,) = (exactly(call.raw) for call in peer.calls)
    assert (sent["payload"] if protocol == "envelope" else sent) == exactly(rows())
    assert first["result"] == again["result"] == exactly(rows())
    assert again["replayed"]


@pytest.mark.parametrize("fields", [{}, {"conversation_id": "c"}, {"respond_async": True}])
async def test_a_key_matches_whichever_process_read_its_body(start, fields):
    client, peer = await start(with_result("1"))
    await send(client, rows(), **fields)
    await run_jobs(client.mesh)
    other = await send(client, rows(ROW.replace("01,", "02,")), **fields)
    assert other.json()["error"]["code"] == "key_reused"
    for enabled in (True, False):
        client.mesh.large_json.enabled = enabled
        assert (await send(client, rows(SAME_ROW), **fields)).json()["replayed"]
    assert [exactly(call.raw)["payload"] for call in peer.calls] == [exactly(rows())]


async def test_bad_bodies_get_the_same_errors(start):
    client, peer = await start(with_result("1"))
    bad = [f"[{rows()}, {last}]" for last in ("NaN", "1e999", "[" * 101 + "]" * 101, "9" * 5000)]
    cases = [(payload, {}) for payload in bad] + [(rows(), {"timeout_ms": "soon"})]
    errors = {}
    for enabled in (True, False):
        client.mesh.large_json.enabled = enabled
        errors[enabled] = [(await send(client, body, **more)).json() for body, more in cases]
    assert errors[True] == errors[False]
    assert all(answer["error"] for answer in errors[True]) and not peer.calls


async def test_schemas_check_unparsed_payloads_and_results(start):
    client, peer = await start(with_result(rows()), {"input_schema": {"type": "array"}})
    refused = await send(client, f'{{"rows": {rows()}}}')
    assert refused.json()["error"]["code"] == "bad_payload" and not peer.calls
    for kind, outcome in (("array", "ok"), ("object", "schema_mismatch")):
        schema = {"json_schema": {"type": kind}}
        answer = await send(client, rows(), idempotency_key=kind, response_schema=schema)
        assert answer.json()["attempts"][0]["outcome"] == outcome


async def test_a_large_question_is_not_left_unparsed(start):
    client, _ = await start(with_result("1"))
    for state, is_raw in (("done", True), ("input-required", False)):
        body = f'{{"state": "{state}", "question": "Which?", "rows": {rows()}}}'.encode()
        decoded = await client.mesh.large_json.read_reply("c", body, "-", 60)
        assert isinstance(decoded, RawJson) == is_raw


async def test_nothing_is_lost_when_no_worker_can_start(start):
    client, _ = await start(with_result(rows()))
    client.mesh.large_json._workers = WorkerPool("no_such_module")
    assert exactly((await send(client, rows())).content)["result"] == exactly(rows())
