"""Nothing around `serve` blocks it or breaks it for good: logs, files, clients and the store."""

import asyncio
import errno
import json
import shutil
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from aiohttp import ThreadedResolver
from aiohttp.connector import _DNSCacheTable

from intentmesh.api import app
from intentmesh.hosts.serve.server import running
from intentmesh.net import connector
from tests.support.meshes import Client, as_caller, caller, peer


async def test_it_answers_and_exits_while_nothing_reads_its_log(tmp_path, start_peer):
    config = tmp_path / "mesh.yaml"
    config.write_text(json.dumps({"peers": [peer("p", await start_peer())]}))
    unread, log = socket.socketpair()
    log.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with unread, log:
        process = await asyncio.create_subprocess_exec(
            *(Path(sys.executable).with_name("intentmesh"), "serve", "--json", "--port", "0"),
            *("--config", config, "--state", tmp_path / "mesh.db"),
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
        )
        try:
            async with Client(json.loads(await process.stdout.readline())["url"]) as client:
                for _ in range(60):
                    assert (await client.delegate(trace_id="t" * 200)).status_code == 200
            process.terminate()
            assert await asyncio.wait_for(process.wait(), 30) == 0
        finally:
            if process.returncode is None:
                process.kill()


async def test_a_client_that_stops_reading_cannot_hold_up_the_exit(start_process, start_peer):
    worker = await start_peer({"status": "ok", "result": "x" * 4_100_000})
    mesh = await start_process(peers=[peer("p", worker)])
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)  # keeps its buffers small
        client.connect(("127.0.0.1", mesh.client.base_url.port))
        body = b'{"intent": "work"}'
        head = b"POST /v1/delegate HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        client.sendall(head % len(body) + body)
        assert await asyncio.to_thread(client.recv, 12) == b"HTTP/1.1 200"
        mesh.process.terminate()
        assert await asyncio.wait_for(mesh.process.wait(), 30) == 0
        with client.makefile("rb") as rest:
            assert len(rest.read()) < 4_100_000  # so the answer did not just fit in the buffers


async def test_a_hang_up_signal_lets_running_calls_finish(start_process, start_peer):
    async def hang_up_and_answer(seen):
        mesh.process.send_signal(signal.SIGHUP)
        await asyncio.sleep(0.2)
        return {"status": "ok"}

    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        mesh = await start_process(peers=[peer("p", await start_peer(hang_up_and_answer))])
    finally:
        signal.signal(signal.SIGHUP, before)
    assert (await mesh.client.delegate()).status_code == 200
    assert await asyncio.wait_for(mesh.process.wait(), 30) == 0


async def test_an_endpoint_that_could_not_be_loaded_is_tried_again(
    start_mesh, start_peer, monkeypatch
):
    def out_of_files(name):
        raise OSError(errno.EMFILE, "Too many open files")

    mesh = await start_mesh(peers=[peer("p", await start_peer())])
    with monkeypatch.context() as patch:
        patch.setattr(app, "import_module", out_of_files)
        reply = await mesh.delegate()
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert (await mesh.delegate()).status_code == 200


async def test_it_is_not_ready_while_the_store_takes_no_write(start_mesh, tmp_path, movable_clock):
    mesh = await start_mesh(callers=[caller("a")])
    assert (await mesh.get("/readyz")).status_code == 200
    movable_clock.advance(1)
    with closing(sqlite3.connect(tmp_path / "mesh.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert (await mesh.get("/readyz")).status_code == 503
        assert (await mesh.get("/healthz")).status_code == 200
    assert (await mesh.get("/readyz")).status_code == 200


async def test_it_is_not_ready_while_the_disk_is_full(tmp_path, monkeypatch):
    async with running(None, tmp_path / "mesh.db") as (url, _), Client(url) as client:
        assert (await client.get("/readyz")).status_code == 200
        full = shutil.disk_usage(tmp_path)._replace(free=4096)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
        assert (await client.get("/readyz")).status_code == 503


async def test_steady_traffic_follows_a_name_to_its_new_address(
    start_mesh, start_peer, monkeypatch
):
    old, new = await start_peer(), await start_peer()
    target = [old]

    async def resolve(self, host, port, family):
        address = {"hostname": host, "host": "127.0.0.1", "port": target[0].port}
        return [address | {"family": socket.AF_INET, "proto": 0, "flags": 0}]

    monkeypatch.setattr(ThreadedResolver, "resolve", resolve)
    monkeypatch.setattr(connector, "KEEP_ALIVE_S", 60)  # so that no connection ends by being idle
    monkeypatch.setattr(_DNSCacheTable, "expired", lambda *_: True)  # as it is after 10 s
    mesh = await start_mesh(peers=[peer("p", f"http://localhost:{old.port}/")])
    await mesh.delegate()
    target[0] = new
    await mesh.delegate()
    monkeypatch.setattr(connector, "MAX_AGE_S", 0)
    await mesh.delegate()
    assert (len(old.calls), len(new.calls)) == (2, 1)


@pytest.mark.parametrize("declared", [True, False], ids=["with a length", "chunked"])
@pytest.mark.parametrize("path", ["/v1/delegate", "/v1/route", "/mcp"])
async def test_a_caller_over_its_rate_is_refused_before_a_large_body_is_parsed(
    start_mesh, start_peer, movable_clock, declared, path
):
    movable_clock.advance(60 - movable_clock.now() % 60)
    callers = [caller("a", rate_per_minute=2)]
    mesh = await start_mesh(callers=callers, peers=[peer("p", await start_peer())])
    not_json = b"x" * 100_000

    async def chunks():
        yield not_json

    async def send():
        body = not_json if declared else chunks()
        headers = as_caller("a") | {"Content-Type": "application/json"}
        return (await mesh.post(path, content=body, headers=headers)).status_code

    assert (await mesh.delegate("a", payload="x" * 100_000)).status_code == 200  # counted once
    assert await send() != 429
    assert await send() == 429
