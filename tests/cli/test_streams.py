"""`delegate` and `result --wait` show a delegation as it runs."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from aiohttp import web

from intentmesh import Agent
from intentmesh.hosts.serve.server import listening
from tests.support.meshes import peer
from tests.support.proxy import CuttingProxy


def says(*events):
    text = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    return lambda seen: web.Response(text=text, content_type="text/event-stream")


def deltas(*texts):
    return [("delta", {"text": text}) for text in texts]


@pytest.fixture
async def writing(start_mesh, cleanup):
    """A mesh whose skill yields "one ", and "two" once `mesh.go_on` is set."""
    agent = Agent("a", verify=False)

    @agent.skill
    async def work():
        yield "one "
        await mesh.go_on.wait()
        yield "two"

    mesh = await start_mesh(peers=[peer("a", await cleanup.enter_async_context(listening(agent)))])
    mesh.go_on = asyncio.Event()
    return mesh


def delegate(url, **streams):
    command = Path(sys.executable).with_name("intentmesh"), "delegate", "-i", "work"
    return asyncio.create_subprocess_exec(*command, "--url", url, **streams)


async def test_output_is_printed_as_it_arrives_and_survives_a_lost_connection(writing, cleanup):
    proxy = await cleanup.enter_async_context(CuttingProxy(writing.url))
    process = await delegate(proxy.url, stdout=asyncio.subprocess.PIPE)
    assert await process.stdout.readexactly(4) == b"one "
    proxy.cut()
    writing.go_on.set()
    assert (await process.stdout.read(), await process.wait()) == (b"two\n", 0)


async def test_a_reader_that_has_left_ends_the_command_quietly(writing):
    reader, writer = os.pipe()
    os.close(reader)
    process = await delegate(writing.url, stdout=writer, stderr=asyncio.subprocess.PIPE)
    os.close(writer)
    assert (await process.stderr.read(), await process.wait()) == (b"", 1)
    writing.go_on.set()


@pytest.mark.parametrize(
    ("result", "printed"),
    [("a\r\n\x1b[2J!", "a\n\\x1b[2J!\n"), (7, "a\n\\x1b[2J\n7\n")],
    ids=["the rest", "another result"],
)
async def test_streamed_text_stays_text(run, start_mesh, start_peer, result, printed):
    progress = "progress", {"message": "half\x1b", "fraction": 0.5}
    answer = "answer", {"status": "ok", "result": result}
    worker = await start_peer(says(progress, *deltas("a\r", "\n\x1b", "[2J"), answer))
    shown = await run("delegate", "-i", "work", at=await start_mesh(peers=[peer("a", worker)]))
    assert (shown.exit_code, shown.stdout) == (0, printed)
    assert "progress: 50% half\\x1b\n" in shown.stderr


async def test_half_an_answer_is_called_that(run, start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("a", await start_peer(says(*deltas("half"))))])
    shown = await run("delegate", "-i", "work", at=mesh)
    assert (shown.exit_code > 0, shown.stdout) == (True, "half\n")
    assert "not a whole answer" in shown.stderr


@pytest.mark.parametrize("options", [(), ("--json",)])
async def test_a_202_is_waited_out(run, start_mesh, start_peer, options):
    worker = await start_peer({"status": "accepted"})
    mesh = await start_mesh(peers=[peer("a", worker)])
    running = asyncio.create_task(run("delegate", "-i", "work", *options, at=mesh))
    await worker.arrived.wait()
    done = {"status": "ok", "result": "later"}
    while (await mesh.post(worker.calls[0].json["reply_to"], json=done)).status_code != 200:
        await asyncio.sleep(0.05)
    shown = await running
    assert (shown.exit_code, "later" in shown.stdout) == (0, True)
