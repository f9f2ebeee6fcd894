"""The latency that the mesh adds to an MCP tool call, beside FastMCP's proxy.

Each proxy serves streamable HTTP from one core, in front of the same echo server over HTTP or
stdio. The tool takes 25 ms. A direct call and a call through each proxy take turns, one call at a
time. With `--serve`, this module is the echo server.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import harness
from benchmarks.harness import MEASURED, OTHERS, ROOT, free_port, percentile, process, timed

TOOL_S = 0.025
MEDIA = ["HTTP", "stdio"]
REVISION = "2025-11-25"
ECHO = [sys.executable, "-m", "benchmarks.mcp_proxy", "--serve"]
CALL = {"name": "echo", "arguments": {"text": "hello"}}
HELLO = {"protocolVersion": REVISION, "capabilities": {"tools": {}}}
ABOUT = {"name": "benchmark", "version": "1"}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
# A tool that writes would also get a durable claim from the mesh, and none from FastMCP.
TOOL = {"name": "echo", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}

# These are FastMCP's fastest settings: one connected client for all calls, where its default opens
# a session for each, plain JSON replies, no access log, and uvloop with httptools.
FASTMCP = """
import json, sys, uvloop
from fastmcp import Client
from fastmcp.server import create_proxy

async def main(server, port):
    async with Client({"mcpServers": {"echo": server}}) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1", port=port, show_banner=False, log_level="error", json_response=True,
            uvicorn_config={"http": "httptools", "access_log": False},
        )

uvloop.run(main(*json.loads(sys.argv[1])))
"""
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "OTEL_SDK_DISABLED": "true"}


def answer(message):
    match message.get("method"):
        case "initialize":
            reply = {"result": HELLO | {"serverInfo": ABOUT}}
        case "tools/list":
            reply = {"result": {"tools": [TOOL]}}
        case "tools/call":
            time.sleep(TOOL_S)  # exact, where a loop's timer is rounded; calls never overlap
            reply = {"result": {"content": [{"type": "text", **message["params"]["arguments"]}]}}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    return {"jsonrpc": "2.0", "id": message["id"], **reply} if "id" in message else None


def serve_echo(where):
    os.sched_setaffinity(0, OTHERS)  # a child over stdio would share its proxy's core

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


async def measure(medium, count):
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
        command = [*harness.serve_command(folder, port, peers=peers), "--log-level", "error"]
        proxies = {"intentmesh": stack.enter_context(start(command))}
        calls["intentmesh"] = await over_http(http, port, "/mcp/tools")
        settings = json.dumps([theirs, port := free_port()])
        command = [ROOT / ".tools/fastmcp/bin/python", "-c", FASTMCP, settings]
        proxies["FastMCP"] = stack.enter_context(start(command))
        calls["FastMCP"] = await over_http(http, port)
        for call in calls.values():
            await timed(call, 20)
        times = {name: [] for name in calls}
        before = {name: own_cpu_s(child) for name, child in proxies.items()}
        for _ in range(count):
            for name, call in calls.items():
                times[name] += await timed(call, 1)
        return {
            name: [
                *(percentile(times[name], p) - percentile(times["direct"], p) for p in (0.5, 0.99)),
                (own_cpu_s(child) - before[name]) * 1000 / count,
            ]
            for name, child in proxies.items()
        }


def own_cpu_s(child):
    """Leaves out the echo server, which over stdio is the proxy's child."""
    return sum(child.cpu_times()[:2])


async def main(options):
    os.sched_setaffinity(0, OTHERS)
    rows = []
    for medium in options.over:
        figures = await measure(medium, options.calls)
        rows += [[medium, name, *(f"{v:.2f}" for v in row)] for name, row in figures.items()]
        pairs = zip(figures["FastMCP"], figures["intentmesh"], strict=True)
        rows.append([medium, "Times better", *(f"{theirs / ours:.1f}" for theirs, ours in pairs)])
    harness.table(["Server", "Proxy", "Added p50, ms", "Added p99, ms", "CPU a call, ms"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500, help="through each proxy")
    parser.add_argument("--over", nargs="+", choices=MEDIA, default=MEDIA)
    parser.add_argument("--serve", metavar="PORT|stdio", help="be the echo server")
    options = parser.parse_args()
    serve_echo(options.serve) if options.serve else uvloop.run(main(options))
