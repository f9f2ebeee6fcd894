"""What the benchmarks share: processes on loopback, a light HTTP client and an echo peer.

Run as a module, it is the echo peer: `python -m benchmarks.harness PORT SLEEP_S`.
"""

import asyncio
import hashlib
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import uvloop
from aiohttp import web
from pydantic_core import from_json, to_json

ROOT = Path(__file__).parents[1]
INTENTMESH = Path(sys.executable).with_name("intentmesh")
TOKEN = "sk-benchmark"
CALLER = {"id": "bench", "token_sha256": hashlib.sha256(TOKEN.encode()).hexdigest()}
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
CORES = sorted(os.sched_getaffinity(0))
# What is measured gets the first core to itself. The load and the peers share the rest.
MEASURED, OTHERS = {CORES[0]}, set(CORES[1:] or CORES)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program starts from cached bytecode


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def process(command, *, cores=None, env=None, log=os.devnull):
    with Path(log).open("ab") as output:
        child = psutil.Popen(
            list(map(str, command)),
            env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"} | (env or {}),
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
        )
    try:
        yield child
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in family(child):
                member.kill()
        child.wait()


def family(child):
    return [child, *child.children(recursive=True)]


def cpu_s(child):
    return sum(sum(member.cpu_times()[:4]) for member in family(child))


def resident_mb(child):
    return sum(member.memory_info().rss for member in family(child)) / 1e6


def serve_command(folder, port, **config):
    path = Path(folder, "mesh.yaml")
    if config:
        path.write_text(json.dumps(config))
    state = Path(folder, "mesh.db")
    return [INTENTMESH, "serve", "--config", path, "--state", state, "--port", port]


def trusted(id, url, skills=({"id": "echo"},), **fields):
    return {
        "id": id,
        "url": url,
        "trust": "trusted",
        "effect": "read",
        "skills": list(skills),
    } | fields


class Connection:
    """HTTP/1.1 with keep-alive and next to no cost of its own, which would hide small gaps."""

    def __init__(self, port, token=TOKEN):
        self.port, self._token, self._streams = port, token, None

    async def send(self, path, body=None, headers=""):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self.port)
        reader, writer = self._streams
        raw = b"" if body is None else body if isinstance(body, bytes) else to_json(body)
        head = (
            f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n"
            f"Host: 127.0.0.1:{self.port}\r\nAuthorization: Bearer {self._token}\r\n{headers}"
            f"Content-Type: application/json\r\nContent-Length: {len(raw)}\r\n\r\n"
        )
        writer.write(head.encode() + raw)
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = int(reply.partition(b"content-length:")[2].partition(b"\r")[0])
        return int(reply[9:12]), await reader.readexactly(length)

    def close(self):
        if self._streams:
            self._streams[1].close()
        self._streams = None


async def until_listening(port, seconds=120):
    async with asyncio.timeout(seconds):
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            await asyncio.sleep(0.01)


async def timed(call, count):
    """Milliseconds for each of `count` calls, one after another."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        await call()
        times.append((time.perf_counter() - began) * 1000)
    return times


def percentile(times, share):
    return sorted(times)[int(share * (len(times) - 1))]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), end="\n\n", flush=True)


def card(url):
    return {
        "name": "echo",
        "description": "Repeats what it is sent.",
        "url": url,
        "version": "1",
        "protocolVersion": "0.3.0",
        "preferredTransport": "JSONRPC",
        "capabilities": {},
        "defaultInputModes": ["text"],
        "defaultOutputModes": ["text"],
        "skills": [{"id": "echo", "name": "echo", "description": "Repeats it.", "tags": []}],
    }


def _rpc_result(method, params):
    if method == "message/send":
        parts = params["message"]["parts"]
        return {"kind": "message", "messageId": "m", "role": "agent", "parts": parts}
    if method == "initialize":
        about = {"name": "echo", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        return {"content": [], "structuredContent": params.get("arguments", {})}
    return (
        {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
        if method == "tools/list"
        else None
    )


async def echo(request, sleep_s=0):
    """Answers as an envelope, http, Hercules, A2A 0.3 or MCP peer, whichever it is called as."""
    if request.method == "GET":
        return web.json_response(card(f"http://{request.host}/"))
    data = from_json(await request.content.read())
    if sleep_s := float(request.query.get("sleep", sleep_s)):
        await asyncio.sleep(sleep_s)
    if "jsonrpc" not in data:
        reply = {"status": "ok", "result": data.get("payload")} if "intent" in data else data
    elif "id" not in data:
        return web.Response(status=202)
    elif result := _rpc_result(data["method"], data.get("params", {})):
        reply = {"jsonrpc": "2.0", "id": data["id"], "result": result}
    else:
        reply = {"jsonrpc": "2.0", "id": data["id"], "error": {"code": -32601, "message": "No."}}
    return web.Response(body=to_json(reply), content_type="application/json")


async def listen(handler, port=0):
    runner = web.ServerRunner(
        web.Server(handler, access_log=None, handler_cancellation=True), shutdown_timeout=0.01
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    return runner


@contextmanager
def echo_peer(sleep_s=0):
    port = free_port()
    with process([sys.executable, "-m", "benchmarks.harness", port, sleep_s], cores=OTHERS):
        yield port


async def _be_the_peer(port, sleep_s):
    await listen(partial(echo, sleep_s=sleep_s), port)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_be_the_peer(int(sys.argv[1]), float(sys.argv[2])))
