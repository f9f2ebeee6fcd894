"""Six published servers behind the mesh, from one `import`. `make test-servers` installs them."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

from intentmesh.hosts.serve.server import bound
from tests.support.meshes import eventually

TOOLS = Path(__file__).parents[2] / ".tools" / "mcp-servers"
INTENTMESH = Path(sys.executable).with_name("intentmesh")
PATH = os.pathsep.join([str(TOOLS / "bin"), str(TOOLS / "node_modules/.bin"), os.environ["PATH"]])
ENV = os.environ | {"PATH": PATH, "LANGSMITH_TRACING": "false"}
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])


class Served(NamedTuple):
    url: str
    folder: Path
    servers: dict


@contextmanager
def running(*words, **options):
    with subprocess.Popen(words, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    subprocess.run(["git", "init", "-q", "-b", "trunk", folder / "repo"], check=True)
    servers = {
        "time": {"command": "mcp-server-time"},
        "git": {"command": "mcp-server-git", "args": ["--repository", f"{folder}/repo"]},
        "sqlite": {"command": "mcp-server-sqlite", "args": ["--db-path", f"{folder}/test.db"]},
        "filesystem": {"command": "mcp-server-filesystem", "args": [str(folder)]},
        "memory": {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": f"{folder}/m.json"}},
        "everything": {"command": "mcp-server-everything"},
    }
    (folder / "host.json").write_text(json.dumps({"mcpServers": servers}))
    subprocess.run([INTENTMESH, "import", "host.json"], cwd=folder, env=ENV, check=True)
    with running(INTENTMESH, "serve", "--json", "--port", "0", cwd=folder, env=ENV) as mesh:
        yield Served(json.loads(mesh.stdout.readline())["url"], folder, servers)


def calls(folder, name):
    """A tool, its arguments and a part of its answer. `name` keeps each test's data apart."""
    entity = {"name": name, "entityType": "test", "observations": ["was here"]}
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    return [
        ("convert_time", noon, "T21:00:00+09:00"),
        ("git_status", {"repo_path": f"{folder}/repo"}, "trunk"),
        ("create_table", {"query": f"CREATE TABLE {name} (n)"}, "created"),
        ("write_query", {"query": f"INSERT INTO {name} VALUES (41)"}, "affected_rows"),
        ("read_query", {"query": f"SELECT sum(n) + 1 FROM {name}"}, "42"),
        ("write_file", {"path": f"{folder}/{name}.txt", "content": "otters"}, "wrote"),
        ("read_text_file", {"path": f"{folder}/{name}.txt"}, "otters"),
        ("create_entities", {"entities": [entity]}, name),
        ("open_nodes", {"names": [name]}, "was here"),
        ("get-sum", {"a": 2, "b": 3}, "is 5"),
        ("get-tiny-image", {}, "iVBORw0KGgo"),
    ]


@MODES
async def test_the_official_client_calls_every_server(served, mode):
    async with Client(f"{served.url}/mcp/tools", mode=mode) as client:
        for tool, arguments, expected in calls(served.folder, mode):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            assert expected in result.model_dump_json()


async def test_a_model_can_search_and_then_delegate(served):
    async with Client(f"{served.url}/mcp") as client:
        found = await client.call_tool("search", {"query": "what time is it now in Tokyo"})
        best = {one["intent"]: one for one in found.structured_content["skills"]}[
            "get_current_time"
        ]
        assert best["effect"] == "read"
        [name] = best["input_schema"]["required"]
        asked = {"intent": best["intent"], "payload": {name: "Asia/Tokyo"}}
        answer = (await client.call_tool("delegate", asked)).structured_content
        assert answer["result"]["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_langchain_calls_every_server(served, transport):
    connection = {"transport": "http", "url": f"{served.url}/mcp/tools"}
    if transport == "stdio":
        words = ["mcp", "--tools", "--url", served.url]
        connection = {"transport": "stdio", "command": str(INTENTMESH), "args": words}
    wanted = calls(served.folder, f"langchain_{transport}")
    printed = subprocess.check_output(
        [TOOLS / "bin/python", Path(__file__).with_name("langchain_client.py")],
        input=json.dumps([connection, [call[:2] for call in wanted]]).encode(),
        env=ENV,
    )
    for (_, _, expected), content in zip(wanted, json.loads(printed), strict=True):
        assert expected in json.dumps(content)


async def test_the_entry_that_import_prints_runs_the_mesh(served, tmp_path):
    words = [INTENTMESH, "import", served.folder / "host.json", "--json"]
    printed = json.loads(subprocess.check_output(words, cwd=tmp_path, env=ENV))
    entry = StdioServerParameters(**printed["host_entry"]["mcpServers"]["intentmesh"], env=ENV)
    async with Client(entry) as client:
        for tool, arguments, expected in calls(served.folder, "from_a_host"):
            result = await client.call_tool("delegate", {"intent": tool, "payload": arguments})
            assert expected in result.model_dump_json()


async def test_content_arrives_as_the_server_sent_it(served):
    itself = StdioServerParameters(command="mcp-server-everything", env=ENV)
    async with Client(itself) as direct, Client(f"{served.url}/mcp/tools") as mesh:
        for call in [
            ("get-tiny-image", {}),
            ("get-annotated-message", {"messageType": "error", "includeImage": True}),
            ("get-resource-links", {"count": 2}),
            ("get-structured-content", {"location": "Chicago"}),
        ]:
            sent, got = await direct.call_tool(*call), await mesh.call_tool(*call)
            assert (got.content, got.structured_content) == (sent.content, sent.structured_content)


async def ask_and_report(url, mode):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"name": "Ada Lovelace"})

    async def on_progress(progress, total, message):
        steps.append(progress)

    steps = []
    async with Client(f"{url}/mcp/tools", mode=mode, elicitation_callback=answer) as client:
        result = await client.call_tool("trigger-elicitation-request", {})
        assert "Ada Lovelace" in result.model_dump_json()
        work = "trigger-long-running-operation", {"duration": 0.6, "steps": 3}
        await client.call_tool(*work, progress_callback=on_progress)
    assert len(steps) == 3


@MODES
async def test_questions_and_progress_pass_through(served, mode):
    await ask_and_report(served.url, mode)


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_a_server_works_over_http_too(start_process, tmp_path, transport, path):
    with bound() as free:
        port = free.getsockname()[1]
    # The server listens on every interface, and has no setting for that.
    loopback = tmp_path / "loopback.cjs"
    loopback.write_text(
        "const {Server} = require('net'), listen = Server.prototype.listen;"
        "Server.prototype.listen = function (port, ...rest) {"
        "  return listen.call(this, +port, '127.0.0.1', ...rest); };"
    )
    env = ENV | {"PORT": str(port), "NODE_OPTIONS": f"--require {loopback}"}
    entry = {"url": f"http://127.0.0.1:{port}/{path}", "protocol": "mcp", "trust": "trusted"}
    with running("mcp-server-everything", transport, env=env):
        mesh = await start_process(peers=[{"id": "everything", **entry}])

        async def is_read():
            return (await mesh.client.get("/v1/peers/everything")).json()["skills"]

        await eventually(is_read)
        await asyncio.wait_for(ask_and_report(mesh.url, "auto"), 60)
