"""A peer and a caller built with the official `mcp` package."""

import asyncio
import inspect
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

from intentmesh.hosts.serve.server import bound, listening
from tests.support.meshes import as_caller


class McpPeer:
    """Its tool `work` takes `value` and returns `behaviour(value)`; an exception fails the tool.

    `calls` holds each run's value. Add more tools to `.server` before `start`. With `handshake`
    it refuses the stateless revision, as earlier servers do. `options` go to the official app.
    """

    def __init__(self, behaviour=lambda value: {"value": value}, *, handshake=False, **options):
        self.server = MCPServer("official", log_level="CRITICAL")
        self.calls, self.requests = [], []
        self.port = 0
        self._handshake, self._options = handshake, options
        self._stopping = asyncio.Event()

        @self.server.tool()
        async def work(value: Any = None) -> dict[str, Any]:
            """Do some work."""
            self.calls.append(value)
            try:
                result = behaviour(value)
                return await result if inspect.isawaitable(result) else result
            except Exception as error:
                raise ToolError(str(error)) from error

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def entry(self, id="tools", **fields):
        """Its entry in mesh.yaml."""
        return {"id": id, "url": self.url, "protocol": "mcp", "trust": "trusted", **fields}

    async def start(self):
        """Listen, on the same port as before if it has been stopped, and with no sessions."""
        ready = asyncio.Event()
        self._stopping.clear()
        self._serving = asyncio.create_task(self._serve(ready))
        await ready.wait()
        return self

    async def stop(self):
        self._stopping.set()
        await self._serving

    async def _serve(self, ready):
        official = self.server.streamable_http_app(**self._options)

        async def app(scope, receive, send):
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append(headers)
            refused = self._handshake and "mcp-method" in headers
            target = Response("Unsupported protocol version", 400) if refused else official
            await target(scope, receive, send)

        # The manager ends first, which ends any tool that is still running.
        async with listening(app, bound(port=self.port)) as url, self.server.session_manager.run():
            self.port = int(url.rpartition(":")[2])
            ready.set()
            await self._stopping.wait()


@asynccontextmanager
async def mcp_client(mesh_url, who=None, *, mode="auto"):
    """The official client at a mesh. `mode="legacy"` makes it use the `initialize` handshake."""
    headers = as_caller(who) if who else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{mesh_url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def delegate_by_mcp(mesh_url, who=None, *, mode="auto", **envelope):
    """The mesh's answer, as a dict, to one call of the `delegate` tool."""
    async with mcp_client(mesh_url, who, mode=mode) as client:
        result = await client.call_tool("delegate", envelope)
    answer = result.structured_content
    assert result.is_error == (answer["status"] not in ("ok", "accepted"))
    return answer
