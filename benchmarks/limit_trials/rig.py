"""`serve` under a cap on its memory and CPU time, with peers whose replies a trial writes."""

import asyncio
import json
import resource
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web

from benchmarks import harness

MEMORY_CAP_BYTES = 2 * 1024**3  # of address space
CPU_CAP_S = 300
OK = '"status":"ok"'
OPERATOR = harness.CALLER | {"role": "operator"}
STREAMING = ("envelope", "http", "a2a", "openai")
TOOL_SERVER = [sys.executable, "-S", str(Path(__file__).with_name("tool_server.py"))]


class Trial(NamedTuple):
    says: str  # what its answer must hold
    run: Callable[["Rig"], Awaitable[str]]


class Limit(NamedTuple):
    name: str
    below: Trial | None
    past: Trial | None
    is_heavy: bool = False  # too slow for the tests


@asynccontextmanager
async def capped_serve(folder, **config):
    """Gives the process and its port."""
    port = harness.free_port()
    command = harness.serve_command(folder, port, **config)
    with harness.process(command, log=Path(folder, "mesh.log")) as child:
        child.rlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
        child.rlimit(resource.RLIMIT_CPU, (CPU_CAP_S, CPU_CAP_S))
        await harness.until_listening(port)
        yield child, port


def peak_mib(child):
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0] or 0) // 1024


def event(data, name=None):
    return f"{f'event: {name}' if name else ':'}\ndata: {json.dumps(data)}\n\n".encode()


class Rig:
    """Each peer has one skill, with its own name. `script` gives the pieces of the next stream."""

    def __init__(self):
        self.script = None
        self.list_tools = lambda page: {"tools": [{"name": "mcp"}]}
        self.released = asyncio.Event()  # a script that yields None waits for this

    async def _answer(self, request):
        if request.method == "GET":
            card = harness.card(f"{self.peer_url}a2a") | {"capabilities": {"streaming": True}}
            return web.json_response(card)
        body = await request.content.read()
        if request.path == "/mcp":
            return self._answer_as_mcp(json.loads(body))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):
            for piece in self.script():
                await (self.released.wait() if piece is None else response.write(piece))
                await asyncio.sleep(0)
        return response

    def _answer_as_mcp(self, message):
        result = {"protocolVersion": "2025-06-18", "content": []}
        if message["method"] == "tools/list":
            result = self.list_tools(int(message["params"].get("cursor", 0)))
        return web.json_response({"jsonrpc": "2.0", "id": message.get("id"), "result": result})

    async def ask(self, path, body=None, method="POST", **headers):
        """The end of the response, which is where a stream has its answer."""
        async with self.client.request(method, path, json=body, headers=headers) as response:
            text = (await response.read()).decode()
        text = text[text.rfind("event: answer") :] if "event: answer" in text else text
        return text if len(text) < 4000 else text[:2000] + text[-2000:]

    async def delegate(self, intent, **fields):
        body = {"intent": intent, "timeout_ms": 60_000} | fields
        return await self.ask("/v1/delegate", body, Accept="text/event-stream")

    def hang_up(self):
        while self.writers:
            self.writers.pop().transport.abort()

    async def open(self, line, body=b""):
        """Send a request for a stream on a connection of its own, and read only the status."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=4096)
        self.writers.append(writer)
        head = f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {harness.TOKEN}\r\n"
        head += f"Accept: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        return await reader.readline(), reader


def _peers(url):
    def peer(name, **fields):
        return harness.trusted(name, url + name, [{"id": name}], protocol=name, **fields)

    def command(name, words):
        return harness.trusted(name, "", [{"id": name}], protocol="mcp", command=words)

    return [
        *map(peer, ("envelope", "http", "a2a", "mcp")),
        peer("openai", model="m"),
        command("command", TOOL_SERVER),
        command("silent", ["sleep", "100"]),
    ]


@asynccontextmanager
async def started_rig():
    rig = Rig()
    runner = await harness.listen(rig._answer)
    rig.peer_url, rig.writers = f"http://127.0.0.1:{runner.addresses[0][1]}/", []
    config = {"peers": _peers(rig.peer_url), "callers": [OPERATOR]}
    config["router"] = {"breaker": {"failures": 20, "open_s": 0.001}}
    try:
        with tempfile.TemporaryDirectory() as rig.folder:
            async with (
                capped_serve(rig.folder, **config) as (rig.child, rig.port),
                aiohttp.ClientSession(
                    f"http://127.0.0.1:{rig.port}", headers=harness.AUTHORIZATION
                ) as rig.client,
            ):
                yield rig
    finally:
        rig.hang_up()
        rig.released.set()
        await asyncio.sleep(0.1)  # for the peer's streams to end
        await runner.cleanup()
