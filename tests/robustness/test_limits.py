"""Past a limit, every front door names it. benchmarks/limits.py times the same cases."""

import asyncio
import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from benchmarks.limit_trials.bodies import PAST, WITHIN, capped_mesh, delegation, send
from benchmarks.limit_trials.rig import started_rig
from benchmarks.limits import GROUPS
from intentmesh.admin.config.configfile import parse_config
from intentmesh_core.model import limits
from tests.support.meshes import as_caller, caller, peer


async def test_a_capped_server_names_each_limit_and_goes_on_serving(tmp_path):
    small = [case for case in WITHIN if "MiB" not in case.name]
    async with capped_mesh(tmp_path) as (_, port):
        for case in (*PAST, *small):
            for request in case.requests():
                status, text = await send(port, request)
                assert status != 500 and case.says in text, (case.name, request.line[:40], text)
        assert (await send(port, delegation(payload=1)))[0] == 200
    assert "fault" not in (tmp_path / "mesh.log").read_text()


async def test_a_capped_server_names_the_limits_of_streams_chats_and_tools():
    async with started_rig() as rig:
        for limit in (one for group in GROUPS.values() for one in group if not one.is_heavy):
            assert limit.past.says in await limit.past.run(rig), limit.name
        assert '"fault"' not in Path(rig.folder, "mesh.log").read_text()


@pytest.fixture
async def connect(start_mesh, start_peer, cleanup):
    async def slow(seen):
        await asyncio.sleep(seen.json["payload"] or 0)
        return {"status": "ok"}

    mesh = await start_mesh(peers=[peer("slow", await start_peer(slow))])

    async def connect(sent):
        reader, writer = await asyncio.open_connection("127.0.0.1", mesh.base_url.port)
        cleanup.callback(writer.close)
        writer.write(sent)
        return reader, writer

    return connect


def post(body, headers=b"", path=b"/v1/delegate"):
    head = b"POST %b HTTP/1.1\r\nHost: localhost\r\n%bContent-Length: %d\r\n\r\n"
    return head % (path, headers, len(body)) + body


CHUNKED = b"POST /v1/route HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        pytest.param(b"", b"", id="nothing"),
        pytest.param(b"GET /healthz HTTP/1.1\r\nHo", b"408", id="half a head"),
        pytest.param(post(b"{ }")[:-1], b"408", id="half a body"),
        pytest.param(post(b"{ }", path=b"/nowhere")[:-1], b"404", id="answered early"),
        pytest.param(CHUNKED + b"0\r\nX: " + b"x" * 2**20, b"431", id="endless trailer"),
        pytest.param(b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", b"400", id="a tunnel"),
        pytest.param(b"\x16\x03\x01\x02\x00", b"400", id="not HTTP"),
    ],
)
async def test_a_request_that_never_ends_loses_its_connection(connect, monkeypatch, sent, status):
    monkeypatch.setattr(limits, "ARRIVAL_S", 30 if status in (b"431", b"400") else 0.5)
    reader, _ = await connect(sent)
    reply = await reader.read()
    assert reply[9:12] == status
    assert reply.count(b"HTTP/1.1 ") == bool(status)


async def test_the_time_to_arrive_does_not_bound_the_work(connect, monkeypatch):
    monkeypatch.setattr(limits, "ARRIVAL_S", 0.2)
    second = post(b'{"intent": "work"}', b"Connection: close\r\n")
    reader, _ = await connect(post(b'{"intent": "work", "payload": 0.7}') + second[:-1])
    assert (await reader.readline()).startswith(b"HTTP/1.1 200")


async def test_an_offer_of_http_2_does_not_lose_the_body(connect):
    """Java's own client makes this offer with every request over plain HTTP."""
    offer = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
    reader, _ = await connect(post(b'{"intent": "work"}', offer))
    assert (await reader.readline()).startswith(b"HTTP/1.1 200")


async def test_a_client_that_sends_all_before_it_reads_sees_the_refusal(start_mesh):
    mesh = await start_mesh(peers=[])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as caught:
        await asyncio.to_thread(
            opener.open, f"{mesh.url}/v1/delegate", b" " * 4 * limits.BODY_BYTES
        )
    assert json.load(caught.value)["error"]["code"] == "too_large"


async def test_a_peer_cannot_keep_rewriting_the_catalogue(
    start_mesh, start_peer, movable_clock, monkeypatch
):
    monkeypatch.setattr(limits, "REGISTRATIONS_PER_MINUTE", 2)
    monkeypatch.setattr(movable_clock, "now", lambda: 1_900_000_000 + movable_clock.offset)
    url = (await start_peer()).url
    mesh = await start_mesh(callers=[caller("a")], policy={"allow_origins": [url]})

    async def register(skill):
        entry = {"url": url, "skills": [{"id": skill}]}
        return await mesh.put("/v1/peers/a", json=entry, headers=as_caller("a"))

    assert [(await register(skill)).status_code for skill in "aaabbc"] == [200] * 5 + [429]
    assert "limit of 2" in (await register("c")).text
    movable_clock.advance(60)
    assert (await register("c")).status_code == 200


def test_keys_that_an_operator_may_choose_freely_are_all_kept():
    types = {f"type{n}": ["word"] for n in range(2000)}
    config = json.dumps({"matching": {"vocabulary": {"types": types}}}).encode()
    assert parse_config(config, "mesh.yaml").matching.vocabulary.types == types
