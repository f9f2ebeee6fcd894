"""The latency that the mesh adds to an MCP tool call, beside FastMCP's proxy.

Each proxy serves streamable HTTP, in front of the same echo server over HTTP or stdio. Calls go one
after another and take turns between the proxies. Run it with `make bench-mcp`. With the argument
`stdio` or a port, this module is the echo server.
"""

import asyncio
import json
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import harness
from benchmarks.harness import MEASURED, OTHERS, ROOT, cpu_s, free_port, process, timed

ROUNDS, CALLS = 10, 30
REVISION = "2025-11-25"
ECHO = [sys.executable, "-m", "benchmarks.mcp_proxy"]
CALL = {"name": "echo", "arguments": {"text": "hello"}}
HELLO = {"protocolVersion": REVISION, "capabilities": {"tools": {}}}
ABOUT = {"name": "benchmark", "version": "1"}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}

# FastMCP's default opens a session for each call. Given a connected client, it keeps one.
FASTMCP = """
import asyncio, json, sys
from fastmcp import Client
from fastmcp.server import create_proxy

async def main(server, port, keeps_session):
    target = {"mcpServers": {"echo": server}}
    serve = dict(host="127.0.0.1", port=port, show_banner=False, log_level="error")
    if not keeps_session:
        return await create_proxy(target).run_http_async(**serve)
    async with Client(target) as client:
        await create_proxy(client).run_http_async(**serve)

asyncio.run(main(*json.loads(sys.argv[1])))
"""
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "OTEL_SDK_DISABLED": "true"}


def answer(message):
    match message.get("method"):
        case "initialize":
            reply = {"result": HELLO | {"serverInfo": ABOUT}}
        case "tools/list":
            reply = {"result": {"tools": [{"name": "echo", "inputSchema": SCHEMA}]}}
        case "tools/call":
            reply = {"result": {"content": [{"type": "text", **message["params"]["arguments"]}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **reply} if "id" in message else None


def serve_echo(where):
    async def handle(request):
        reply = answer(await request.json())
        return web.json_response(reply) if reply else web.Response(status=202)

    if where != "stdio":
        app = web.Application()
        app.router.add_post("/mcp", handle)
        web.run_app(app, host="127.0.0.1", port=int(where), print=None, access_log=None)
        return
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(json.dumps(reply), flush=True)


async def over_http(http, port, path="/mcp"):
    """Shake hands, and return a function that makes one call."""
    await harness.until_listening(port)
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": REVISION}

    async def send(method, params, **id):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
        async with http.post(
            f"http://127.0.0.1:{port}{path}", json=message, headers=headers
        ) as got:
            if "Mcp-Session-Id" in got.headers:
                headers["Mcp-Session-Id"] = got.headers["Mcp-Session-Id"]
            return await got.read()

    async def call():
        assert b'"hello"' in (reply := await send("tools/call", CALL, id=next(ids))), reply

    ids = iter(range(1, 10**9))
    await send("initialize", HELLO | {"clientInfo": ABOUT}, id=0)
    await send("notifications/initialized", {})
    return call


async def over_stdio(stack):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    child = await asyncio.create_subprocess_exec(*ECHO, "stdio", cwd=ROOT, **pipes)
    stack.push_async_callback(child.wait)
    stack.callback(child.stdin.close)
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": CALL})

    async def call():
        child.stdin.write(f"{line}\n".encode())
        assert b"hello" in await child.stdout.readline()

    return call


async def measure(medium):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        start = partial(process, cores=MEASURED, env=QUIET)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        if medium == "HTTP":
            port = free_port()
            stack.enter_context(process([*ECHO, port], cores=OTHERS))
            entry = theirs = {"url": f"http://127.0.0.1:{port}/mcp"}
            calls = {"direct": await over_http(http, port)}
        else:
            entry = {"command": [*ECHO, "stdio"], "cwd": str(ROOT)}
            theirs = entry | {"command": ECHO[0], "args": entry["command"][1:]}
            calls = {"direct": await over_stdio(stack)}
        port, peers = free_port(), [{"id": "echo", "protocol": "mcp", "trust": "trusted", **entry}]
        proxies = {
            "intentmesh": stack.enter_context(
                start(harness.serve_command(folder, port, peers=peers))
            )
        }
        calls["intentmesh"] = await over_http(http, port, "/mcp/tools")
        for name, keeps_session in ("FastMCP", False), ("FastMCP, one session", True):
            settings = json.dumps([theirs, port := free_port(), keeps_session])
            python = ROOT / ".tools/fastmcp/bin/python"
            proxies[name] = stack.enter_context(start([python, "-c", FASTMCP, settings]))
            calls[name] = await over_http(http, port)
        for call in calls.values():
            await timed(call, 10)
        times = {name: [] for name in calls}
        before = {name: cpu_s(child) for name, child in proxies.items()}
        for _ in range(ROUNDS):
            for name, call in calls.items():
                times[name] += await timed(call, CALLS)
        for name, child in proxies.items():
            added_ms = median(times[name]) - median(times["direct"])
            cpu_ms = (cpu_s(child) - before[name]) * 1000 / (ROUNDS * CALLS)
            yield medium, name, f"{added_ms:.2f}", f"{cpu_ms:.2f}"


async def main():
    rows = [row for medium in ("HTTP", "stdio") async for row in measure(medium)]
    harness.table(["Server", "Proxy", "Added to the median, ms", "CPU a call, ms"], rows)


if __name__ == "__main__":
    serve_echo(sys.argv[1]) if sys.argv[1:] else uvloop.run(main())
