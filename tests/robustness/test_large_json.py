"""A large payload or result passes through every protocol whole, and is never parsed whole."""

import asyncio
import json
from decimal import Decimal

import pytest
from aiohttp import web

from intentmesh.components.budgets.pacing import BodyPacer
from intentmesh_core.model import decimals, jsontext
from intentmesh_core.model.decimals import LARGE_BYTES, RawJson
from intentmesh_core.model.payloads.exact_text import exact_text
from tests.support.meshes import run_jobs

ROW = '{"z": 1.000000000000000001,\n "a": ["é", "<long>#0<long>"]}'
SAME_ROW = '{"a":["\\u00e9","<long>#0<long>"],"z":1.000000000000000001}'
HOLE = "@"


def rows(row=ROW):
    return f"[{','.join([row] * 2000)}]"


TABLE = f'{{"rows": {rows()}}}'


def exactly(raw):
    return json.loads(raw, parse_float=Decimal)


def filled(form, text):
    return json.dumps(form).replace(f'"{HOLE}"', text)


def json_response(text):
    return web.Response(text=text, content_type="application/json")


def with_result(result):
    return lambda _: json_response(filled({"status": "ok", "result": HOLE}, result))


def rpc(id=1, **fields):
    return {"jsonrpc": "2.0", "id": id, **fields}


def holds_table(value):
    """Whether `TABLE` is somewhere in a message, as JSON or as JSON inside a string."""
    if isinstance(value, str):
        return value.startswith("{") and holds_table(exactly(value))
    if isinstance(value, dict) and "rows" in value:
        return value == exactly(TABLE)
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(map(holds_table, inside))


PARTS = [{"kind": "data", "data": HOLE}]
MESSAGE = {"kind": "message", "messageId": "m", "role": "user", "parts": PARTS}
KEYED = {"intent": "work", "idempotency_key": "k"}
CALLERS = {
    "native": ("/v1/delegate", KEYED | {"payload": HOLE}),
    "job": ("/v1/delegate", KEYED | {"payload": HOLE, "respond_async": True}),
    "turn": ("/v1/delegate", KEYED | {"payload": HOLE, "conversation_id": "c"}),
    "a2a": (
        "/a2a",
        rpc(method="message/send", params={"message": MESSAGE, "metadata": {"intent": "work"}}),
    ),
    "mcp": (
        "/mcp",
        rpc(
            method="tools/call", params={"name": "delegate", "arguments": KEYED | {"payload": HOLE}}
        ),
    ),
    "tool": (
        "/mcp/tools",
        rpc(
            method="tools/call",
            params={
                "name": "work",
                "arguments": HOLE,
                "_meta": {"intentmesh/idempotency_key": "k"},
            },
        ),
    ),
    "hercules": ("/api/mesh/intent", {"request_id": "r", "intent": "work", "payload": HOLE}),
}
RPC_RESULTS = {
    "message/send": {"id": "t", "status": {"state": "completed"}, "artifacts": [{"parts": PARTS}]},
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [], "structuredContent": HOLE},
}


def answers_with_table(protocol):
    def answer(seen):
        if protocol in ("envelope", "hercules"):
            return with_result(TABLE if protocol == "envelope" else json.dumps(TABLE))(seen)
        if protocol == "http":
            return json_response(TABLE)
        if not seen.raw:
            url = f"http://{seen.headers['Host']}/"
            return {"name": "a", "url": url, "protocolVersion": "0.3.0", "skills": []}
        asked = json.loads(seen.raw)
        if "id" not in asked or asked["method"] not in RPC_RESULTS:
            return web.Response(status=404 if "id" in asked else 202)
        return json_response(filled(rpc(asked["id"], result=RPC_RESULTS[asked["method"]]), TABLE))

    return answer


async def send(client, payload, **fields):
    body = filled(KEYED | fields | {"payload": HOLE}, payload)
    return await client.post("/v1/delegate", content=body)


@pytest.fixture
def start(start_mesh, start_peer):
    async def start(behaviour, skill=(), **fields):
        peer = await start_peer(behaviour)
        listed = {"id": "a", "url": peer.url, "trust": "trusted", **fields}
        client = await start_mesh(peers=[listed | {"skills": [{"id": "work", **dict(skill)}]}])
        return client, peer

    return start


@pytest.fixture
def parsed_whole(monkeypatch):
    """The sizes of the arrays of many rows that the mesh has parsed."""
    sizes, from_json = [], decimals.from_json

    def spy(text, **options):
        if len(text) > LARGE_BYTES and text.count(b'"z"' if type(text) is bytes else '"z"') > 1000:
            sizes.append(len(text))
        return from_json(text, **options)

    for module in (decimals, jsontext):
        monkeypatch.setattr(module, "from_json", spy)
    return sizes


@pytest.mark.parametrize(
    ("caller", "protocol"),
    [(caller, "envelope") for caller in CALLERS]
    + [("native", protocol) for protocol in ("http", "a2a", "mcp", "hercules")]
    + [("a2a", "a2a"), ("tool", "mcp"), ("hercules", "hercules")],
)
async def test_rows_pass_through_whole_and_unparsed(start, parsed_whole, caller, protocol):
    client, peer = await start(answers_with_table(protocol), protocol=protocol)
    path, form = CALLERS[caller]
    body = filled(form, json.dumps(TABLE) if caller == "hercules" else TABLE)
    first = await client.post(path, content=body)
    await run_jobs(client.mesh)
    again = await client.post(path, content=body)
    (sent,) = (call.raw for call in peer.calls if len(call.raw) > LARGE_BYTES)
    assert holds_table(exactly(sent)) and holds_table(exactly(again.content))
    assert caller == "job" or holds_table(exactly(first.content))
    assert not parsed_whole


@pytest.mark.parametrize("fields", [{}, {"conversation_id": "c"}, {"respond_async": True}])
async def test_a_key_matches_however_its_body_was_spelt_and_read(start, monkeypatch, fields):
    client, peer = await start(with_result("1"))
    await send(client, rows(), **fields)
    await run_jobs(client.mesh)
    other = await send(client, rows(ROW.replace("01,", "02,")), **fields)
    assert other.json()["error"]["code"] == "key_reused"
    assert (await send(client, rows(SAME_ROW), **fields)).json()["replayed"]
    monkeypatch.setattr(jsontext, "_has_many_values", lambda _: False)
    assert (await send(client, rows(SAME_ROW), **fields)).json()["replayed"]
    assert [exactly(call.raw)["payload"] for call in peer.calls] == [exactly(rows())]


async def test_a_confirmed_request_keeps_its_payload_unparsed(start, parsed_whole):
    client, peer = await start(with_result("1"), {"examples": ["do the work"]})
    asked = (await send(client, TABLE, intent=None, text="do the work")).json()
    assert asked["status"] == "confirm"
    await client.post("/v1/delegate", json={"text": "yes", "follows": asked["request_id"]})
    assert [exactly(call.raw)["payload"] for call in peer.calls] == [exactly(TABLE)]
    assert not parsed_whole


async def test_a_dry_run_leaves_the_payload_unparsed(start, parsed_whole):
    client, _ = await start(with_result("1"), {"input_schema": {"type": "array"}})
    reply = await client.post("/v1/route", content=filled(KEYED | {"payload": HOLE}, TABLE))
    assert reply.json()["refusal"]["code"] == "bad_payload" and not parsed_whole


@pytest.mark.parametrize(("text", "is_long"), [("[1.5]", False), ("[1.000000000000000001]", True)])
async def test_an_unparsed_payload_has_exact_text_only_for_a_long_decimal(text, is_long):
    raw = RawJson(text.encode())
    for payload in (raw, await BodyPacer().with_canonical("c", raw)):
        assert exact_text(payload) == (text if is_long else None)


async def test_a_bad_body_is_refused_before_anything_is_sent(start):
    client, peer = await start(with_result("1"))
    for last in ("NaN", "1e999", "[" * 101 + "]" * 101, "9" * 5000, "{,}"):
        answer = await send(client, f"[{rows()}, {last}]")
        assert answer.json()["error"]["code"] in ("bad_json", "too_large")
    assert not peer.calls


async def test_only_the_checked_one_of_a_repeated_key_is_passed_on(start):
    twice = f'{{"to": "first", "rows": {rows()}, "to": "last"}}'
    client, peer = await start(with_result(twice))
    answer = await send(client, twice, response_schema={"json_schema": {"type": "object"}})
    for raw in (peer.calls[0].raw, answer.content):
        assert b'"last"' in raw and b'"first"' not in raw


async def test_only_the_checked_one_of_a_repeated_key_leaves_one_of_several_parts(start):
    def answer(seen):
        if not seen.raw:
            return answers_with_table("a2a")(seen)
        message = MESSAGE | {"parts": [{"kind": "text", "text": "Here."}, *PARTS]}
        twice = f'{{"to": "first", "rows": {rows()}, "to": "last"}}'
        return json_response(filled(rpc(seen.json["id"], result=message), twice))

    client, _ = await start(answer, protocol="a2a")
    reply = await send(client, "{}", response_schema={"json_schema": {"type": "object"}})
    assert (reply.text.count('"last"'), reply.text.count('"first"')) == (1, 0)


async def test_schemas_check_unparsed_payloads_and_results(start):
    client, peer = await start(with_result(rows()), {"input_schema": {"type": "array"}})
    refused = await send(client, TABLE)
    assert refused.json()["error"]["code"] == "bad_payload" and not peer.calls
    for kind, outcome in (("array", "ok"), ("object", "schema_mismatch")):
        schema = {"json_schema": {"type": kind}}
        answer = await send(client, rows(), idempotency_key=kind, response_schema=schema)
        assert answer.json()["attempts"][0]["outcome"] == outcome


async def test_a_large_question_is_still_a_question(start):
    question = f'{{"state": "input-required", "question": "Which?", "rows": {rows()}}}'
    client, _ = await start(with_result(question))
    path, form = CALLERS["a2a"]
    task = (await client.post(path, content=filled(form, "{}"))).json()["result"]
    assert task["status"]["state"] == "input-required"


async def test_a_credential_is_redacted_from_a_large_streamed_result(start, monkeypatch):
    monkeypatch.setenv("PEER_TOKEN", "a-secret-token")
    answer = filled(
        {"status": "ok", "result": HOLE},
        rows('{"quoted": "a-secret-token", "n": 1, "m": "' + "x" * 30 + '"}'),
    )
    events = f'event: delta\ndata: {{"text": "Hi"}}\n\nevent: answer\ndata: {answer}\n\n'
    client, _ = await start(
        lambda _: web.Response(text=events, content_type="text/event-stream"),
        auth={"type": "bearer", "token_env": "PEER_TOKEN"},
    )
    reply = await send(client, "1")
    assert reply.json()["result"][-1]["quoted"] == "[redacted]"


async def test_other_work_runs_while_a_fingerprint_is_made():
    working = asyncio.ensure_future(
        BodyPacer().with_canonical("c", RawJson(rows(SAME_ROW).encode()))
    )
    turns = 0
    while not working.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns > 5 and working.result().canonical


CHAT = "/v1/chat/completions", {"model": "work", "messages": [{"role": "user", "content": "Go"}]}


@pytest.mark.parametrize("row", ['{"a": "\\u6771\\/\\\\u00e9"}', '{"a": "東/",  "b": " , "}'])
@pytest.mark.parametrize("caller", ["chat", "mcp", "tool", "hercules"])
async def test_a_result_that_is_given_as_text_has_no_needless_escapes_or_spaces(start, caller, row):
    result = f"[{rows(row)}, {rows(row)}, {rows(row)}]"
    client, _ = await start(with_result(result))
    path, form = CALLERS.get(caller, CHAT)
    compact = json.dumps(json.loads(result), ensure_ascii=False, separators=(",", ":"))
    for _ in range(2):
        reply = await client.post(
            path, content=filled(form, '"{}"' if caller == "hercules" else "{}")
        )
        is_in_a_string = json.dumps(compact, ensure_ascii=False)[1:-1] in reply.text
        assert is_in_a_string
