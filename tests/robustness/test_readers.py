"""Readers cannot make the mesh hold memory without end, and one that is refused loses nothing."""

import asyncio
import socket

import pytest

from intentmesh.hosts.serve.inbound import BoundedHttp
from intentmesh_core.model import limits
from tests.support.meshes import eventually, peer

LARGE = "x" * (limits.REPLY_BYTES - 1000)


@pytest.fixture
async def mesh(start_mesh, start_peer, cleanup):
    """Its peer answers with `LARGE`, and at once unless there is a payload."""

    async def behaviour(seen):
        if seen.json["payload"]:
            await mesh.released.wait()
            return {"status": "ok"}
        return {"status": "ok", "result": LARGE}

    agent = await start_peer(behaviour)
    mesh = await start_mesh(peers=[peer("agent", agent)])
    mesh.agent, mesh.released = agent, asyncio.Event()
    cleanup.callback(mesh.released.set)
    return mesh


@pytest.fixture
def get(mesh, cleanup):
    """Gives the status of a GET, and a reader that has taken little more."""

    async def get(path):
        sock = socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        sock.connect(("127.0.0.1", mesh.base_url.port))
        reader, writer = await asyncio.open_connection(sock=sock)
        cleanup.callback(lambda: writer.transport.abort())  # which keeps the writer open
        writer.write(b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % path.encode())
        return int((await reader.readline())[9:12]), reader, writer

    return get


async def is_whole(reader):
    try:
        return bool(await reader.readexactly(len(LARGE)))
    except (ConnectionError, asyncio.IncompleteReadError):
        return False


@pytest.mark.parametrize("path", ["/v1/delegations/r", "/v1/delegations/r/events"])
async def test_a_reader_that_takes_nothing_is_cut_off(mesh, get, monkeypatch, path):
    await mesh.delegate(request_id="r")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "UNREAD_S", 0.1)
        _, reader, _ = await get(path)

        async def has_none_waiting():
            return not BoundedHttp._unread._waiting

        await asyncio.sleep(0.1)
        await eventually(has_none_waiting)
    assert not await is_whole(reader)
    assert (await mesh.outcome("r"))["result"] == LARGE


async def test_past_the_limit_on_unread_output_the_first_reader_goes(mesh, get, monkeypatch):
    await mesh.delegate(request_id="r")
    monkeypatch.setattr(limits, "UNREAD_BYTES", limits.REPLY_BYTES)
    readers = [(await get("/v1/delegations/r"))[1] for _ in range(8)]
    assert (await is_whole(readers[0]), await is_whole(readers[-1])) == (False, True)


async def test_a_follower_past_the_limit_gets_in_once_another_has_left(mesh, get, monkeypatch):
    monkeypatch.setattr(limits, "FOLLOWERS", 2)
    await mesh.delegate(request_id="r", payload=1, wait_ms=1)
    followers = [await get("/v1/delegations/r/events") for _ in range(3)]
    assert [status for status, _, _ in followers] == [200, 200, 429]
    followers[0][2].close()

    async def gets_in():
        return (await get("/v1/delegations/r/events"))[0] == 200

    await eventually(gets_in)


async def test_a_request_past_the_limit_of_open_ones_runs_nothing(mesh, get, monkeypatch):
    await mesh.delegate(request_id="r", payload=1, wait_ms=1)
    await get("/v1/delegations/r/events")
    await mesh.agent.arrived.wait()
    with monkeypatch.context() as patch:
        patch.setattr(limits, "OPEN_REQUESTS", 1)
        refused = await mesh.delegate(payload=1)
        assert (await mesh.get("/healthz")).status_code == 200
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert "limit of 1 open requests" in refused.text and len(mesh.agent.calls) == 1
    mesh.released.set()
    assert (await mesh.delegate(payload=1)).status_code == 200
