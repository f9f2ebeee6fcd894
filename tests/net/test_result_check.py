import asyncio
import json

import psutil
import pytest

from intentmesh.components.schemas import result_check
from intentmesh.components.schemas.result_check import ResultChecker
from intentmesh_core.model import limits
from intentmesh_core.model.envelope import ResponseSchema
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.payloads.shapes import Shape
from tests.support.deadlines import TIMEOUT_MS, skip_ahead
from tests.support.meshes import peer

DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
ORDER = {
    "type": "object",
    "required": ["lines"],
    "properties": {"lines": {"type": "array", "items": {"type": "integer", "minimum": 1}}},
}
# Each level names the next twice, so a check walks 2**60 paths.
EXPONENTIAL = {
    "$ref": "#/definitions/0",
    "definitions": {
        **{str(n): {"allOf": [{"$ref": f"#/definitions/{n + 1}"}] * 2} for n in range(60)},
        "60": {"type": "integer"},
    },
}
PNG = {"content_type": "image/png", "base64": "UE5H"}


@pytest.fixture
async def checker():
    checker = ResultChecker()
    yield checker
    await checker.close()


def shaped(json_schema=None, schema_type="json", **fields):
    return ResponseSchema(schema_type=schema_type, json_schema=json_schema, **fields)


def workers():
    return {
        child.pid
        for child in psutil.Process().children()
        if child.status() != psutil.STATUS_ZOMBIE and "check_worker" in " ".join(child.cmdline())
    }


@pytest.mark.parametrize(
    ("schema", "fits", "breaks", "said"),
    [
        (shaped(ORDER), {"lines": [1, 2.0]}, {"lines": [1, 0]}, "`minimum` at $.lines[1]"),
        (shaped(ORDER), {"lines": []}, {}, '"lines" is a required'),
        (shaped(ORDER), {"lines": [1] * 10**5}, {"lines": [1] * 10**5 + [True]}, "[100000]"),
        (shaped({"items": [{"type": "null"}]}), [None, 1], [1], "`type` at $[0]"),
        (shaped({"$schema": DRAFT_2020, "prefixItems": [False]}), [], [1], "$[0]"),
        (shaped({"items": {"$ref": "#"}, "type": "array"}), [[[]]], [[1]], "$[0][0]"),
        (shaped({"format": "date"}), "2030-01-01", "tomorrow", "`format`"),
        (shaped({"type": "null"}), None, 0, "`type`"),
        (shaped(None, "text"), "hello", {"text": "hello"}, "must be a string"),
        (shaped({"pattern": "^(?=h)"}, "text"), "hello", "bye", "`pattern`"),
        (shaped(None, "xml"), '<?xml version="1.0" encoding="UTF-16"?><a>é</a>', "<a>", "line 1"),
        (shaped(None, "xml"), "<!DOCTYPE a><a/>", '<!DOCTYPE a [<!ENTITY b "c">]><a/>', "entities"),
        (shaped(None, "xml"), "<a>" * 10**5 + "</a>" * 10**5, "<a/><a/>", "well-formed"),
        (shaped(None, "binary"), "UE5H", "not base64!", "base64"),
        (shaped(None, "binary", content_type="application/json"), PNG, {"a": 1}, "base64"),
        (
            shaped(None, "binary", content_type="image/*"),
            PNG,
            PNG | {"content_type": "text/html"},
            "text/html",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_a_result_is_checked_in_full(checker, schema, fits, breaks, said):
    await checker.admit(schema)
    assert await checker.check(schema, fits) is None
    assert said in await checker.check(schema, breaks)


async def test_a_mismatch_does_not_quote_the_result(checker):
    assert "private" not in await checker.check(shaped({"type": "object"}), "private " * 100)
    closed = shaped({"properties": {"a": {}}, "additionalProperties": False})
    assert len(await checker.check(closed, {f"k{n}": n for n in range(999)})) < 500


@pytest.mark.parametrize(
    "schema",
    [{"type": "thing"}, [], 3, {"pattern": "("}, {"$ref": "#/absent"}, {"$schema": 1}],
    ids=json.dumps,
)
async def test_a_bad_schema_is_refused_before_any_work(checker, schema):
    with pytest.raises(MeshError, match=r"response_schema\.json_schema") as caught:
        await checker.admit(shaped(schema))
    assert caught.value.http == 400


async def test_a_schema_never_causes_a_fetch(checker, server, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    for address in (server.url, (tmp_path / "schema.json").as_uri()):
        for schema in ({"$ref": address}, {"$schema": address}, {"$id": address, "$ref": "other"}):
            with pytest.raises(MeshError, match="Nothing is fetched"):
                await checker.admit(shaped(schema))
    assert server.connections == []


async def test_an_oversized_schema_names_the_limit(checker):
    with pytest.raises(MeshError, match="256 KiB") as caught:
        await checker.admit(shaped({"description": "x" * limits.SCHEMA_BYTES}))
    assert caught.value.http == 413


async def test_a_catastrophic_pattern_ends_in_a_mismatch(checker):
    assert await checker.check(shaped({"pattern": r"^(a|a?)+\1(?=c)"}), "a" * 5000 + "b")


async def test_an_endless_check_is_stopped_while_others_go_on(checker):
    ordinary = shaped({"pattern": "^a"})
    endless = [asyncio.create_task(checker.check(shaped(EXPONENTIAL), 1)) for _ in range(30)]
    assert await checker.check(ordinary, "a") is None
    assert all("limit of 1 s" in found for found in await asyncio.gather(*endless))
    assert await checker.check(ordinary, "b")


async def test_one_caller_cannot_hold_every_worker(checker):
    schemas = [shaped(EXPONENTIAL | {"title": str(n)}) for n in range(60)]
    endless = [asyncio.create_task(checker.check(schema, 1, "noisy")) for schema in schemas]
    await asyncio.sleep(0)
    assert await checker.check(shaped({"pattern": "^a"}), "a", "quiet") is None
    for task in endless:
        task.cancel()
    await asyncio.wait(endless)


async def test_one_worker_is_reused_and_none_outlives_its_use(checker):
    others = workers()
    for n in range(5):
        assert await checker.check(shaped({"pattern": f"^{n}"}), str(n)) is None
    assert len(workers() - others) == 1
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(checker.check(shaped(EXPONENTIAL), 1), 0.05)
    assert workers() - others == set()


async def test_a_worker_that_died_while_idle_is_replaced(checker):
    others, schema = workers(), shaped({"pattern": "^a"})
    await checker.admit(schema)
    [pid] = workers() - others
    psutil.Process(pid).kill()
    assert await checker.check(schema, "a") is None


def test_only_a_small_plain_check_runs_inline():
    assert Shape("json", json.dumps(ORDER)).is_cheap(b"[]")
    assert not Shape("json", json.dumps(ORDER)).is_cheap(b" " * limits.MIB)
    for costly in (EXPONENTIAL, {"pattern": "a"}, {"uniqueItems": True}, {"anyOf": []}, [10**30]):
        assert not Shape("json", json.dumps(costly)).is_cheap(b"[]")


async def test_a_queued_check_ends_with_the_deadline(
    start_mesh, start_peer, monkeypatch, movable_clock
):
    class NeverFree(asyncio.Semaphore):
        async def acquire(self):
            skip_ahead(movable_clock)
            await asyncio.Event().wait()

    monkeypatch.setattr(result_check, "TIMEOUT_S", 3600)
    mesh = await start_mesh(peers=[peer("a", await start_peer())])
    schema = {"json_schema": {"pattern": "a+"}}
    assert (await mesh.delegate(payload="a", response_schema=schema)).json()["status"] == "ok"
    mesh.mesh.checker._free = NeverFree()  # every worker is taken
    answer = (
        await mesh.delegate(payload="a", response_schema=schema, timeout_ms=TIMEOUT_MS)
    ).json()
    assert answer["status"] == "schema_mismatch"
    assert "in time" in answer["error"]["message"]


def test_a_payload_that_fits_optional_fields_needs_no_worker():
    day = {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}
    shape = Shape("payload", json.dumps({"type": "object", "properties": {"day": day}}))
    assert shape.passes_cheaply(b'{"day": null}')
    assert not shape.passes_cheaply(b'{"day": 1}')
    assert not shape.is_cheap(b'{"day": 1}')  # its error is found in a worker
    assert not Shape("payload", json.dumps({"pattern": "a"})).passes_cheaply(b'"a"')
