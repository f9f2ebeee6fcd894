"""`intentmesh mcp`, as a process that a host starts."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from intentmesh.hosts.serve.server import bound
from tests.mcp_protocol.callers import MODES, rpc
from tests.mcp_protocol.test_live_calls import ADA, MIXED, start_tools, tools, user  # noqa: F401
from tests.support.meshes import caller, peer, token_of

COMMAND = str(Path(sys.executable).with_name("intentmesh"))


async def start(*options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    env = {name: value for name, value in os.environ.items() if "INTENTMESH" not in name}
    return await asyncio.create_subprocess_exec(COMMAND, "mcp", *options, env=env, cwd="/", **pipes)


async def responses(messages, *options):
    process = await start(*options)
    lines = [each if isinstance(each, str) else json.dumps(each) for each in messages]
    printed, said = await process.communicate("\n".join(lines).encode())
    assert process.returncode == 0, said
    return {each["id"]: each for each in map(json.loads, printed.splitlines())}


@MODES
async def test_the_official_client_gets_content_progress_questions_and_cancels(
    start_mesh,
    tools,  # noqa: F811
    mode,
):
    mesh = await start_mesh(peers=[tools.entry()], callers=[caller("ann")])
    env = {"INTENTMESH_URL": mesh.url, "INTENTMESH_TOKEN": token_of("ann")}
    command = StdioServerParameters(command=COMMAND, args=["mcp", "--tools"], env=env)
    progressed = asyncio.Event()

    async def on_progress(*_):
        progressed.set()

    async with Client(command, mode=mode, elicitation_callback=user(ADA)) as client:
        assert "mixed" in [tool.name for tool in (await client.list_tools()).tools]
        slow = asyncio.create_task(client.call_tool("slow", {}, progress_callback=on_progress))
        await progressed.wait()
        assert (await client.call_tool("mixed", {})).content == MIXED.content
        slow.cancel()
        await tools.stopped.wait()
        assert (await client.call_tool("greet", {"greeting": "Hi"})).content[0].text == "Hi, Ada"


async def test_with_a_config_it_runs_the_mesh_itself_and_keeps_keys(start_peer, tmp_path):
    worker, config = await start_peer(), tmp_path / "mesh.yaml"
    config.write_text(json.dumps({"peers": [peer("a", worker)]}))
    asked = {"intent": "work", "payload": {"text": "é\u2028" * 100_000}, "idempotency_key": "k"}
    messages = [
        rpc("initialize", protocolVersion="2025-11-25"),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        "",
        "not JSON",
        rpc("tools/call", "call", name="delegate", arguments=asked),
    ]
    for replayed in (False, True):
        got = await responses(messages, "--config", config)
        answer = got["call"]["result"]["structuredContent"]
        assert (answer["result"], answer["replayed"]) == (asked["payload"], replayed)
        assert (got.keys(), got[None]["error"]["code"]) == ({1, None, "call"}, -32700)
    assert len(worker.calls) == 1


async def test_each_failure_answers_its_request_with_the_cause(start_mesh, start_peer):
    mesh, other = await start_mesh(callers=[caller("ann")]), await start_peer({"hello": 1})
    with bound() as closed:
        for url, cause in [
            (f"http://127.0.0.1:{closed.getsockname()[1]}", "intentmesh serve"),
            (mesh.url, "Send a token"),
            (other.url, "not as a mesh does"),
        ]:
            got = await responses([rpc("initialize", 5)], "--url", url)
            assert cause in got[5]["error"]["message"]


async def test_a_bad_config_is_named_on_standard_error_only(tmp_path):
    process = await start("--config", tmp_path / "absent.yaml")
    printed, said = await process.communicate()
    assert (process.returncode, printed, b"absent.yaml" in said) == (2, b"", True)


async def test_a_signal_ends_it_cleanly_while_its_input_is_open(tmp_path):
    (tmp_path / "mesh.yaml").write_text("peers: []")
    process = await start("--config", tmp_path / "mesh.yaml")
    process.stdin.write(json.dumps(rpc("ping")).encode() + b"\n")
    assert json.loads(await process.stdout.readline())["result"] == {}
    process.terminate()
    assert (await process.wait(), await process.stderr.read()) == (0, b"")
