"""Relays MCP between a host, on standard input and output, and a mesh's HTTP endpoint."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, BinaryIO

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from intentmesh.cli.client import CliClient
from intentmesh.cli.output import echo_stderr
from intentmesh.net import mesh_failures
from intentmesh.net.exchange import HttpFailure, media_type
from intentmesh.net.mesh_address import proxy_for
from intentmesh.net.sse import EVENT_STREAM, read_events
from intentmesh.protocols import jsonrpc
from intentmesh.protocols.jsonrpc import RpcError
from intentmesh.protocols.mcp import wire
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.payloads.unparsed import load_around

CONNECT_S = 10.0
SILENCE_S = 60.0  # the mesh keeps a long call alive, so after this its connection is dead
EVENT_BYTES = 4 * limits.REPLY_BYTES  # a result may be in an event twice, and escaped


def take_stdout() -> BinaryIO:
    """Keep standard output for MCP alone. Whatever else is printed goes to standard error."""
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return output


async def stdin_lines() -> AsyncIterator[bytes]:
    """Yield each line. A thread reads them, since standard input need not be a pipe."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        with suppress(OSError, RuntimeError), open(0, "rb", closefd=False) as stdin:
            try:
                for line in stdin:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, name="stdin", daemon=True).start()
    while line := await lines.get():
        if line.strip():
            yield line


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Relay:
    """Each message is posted once, unchanged. Each request gets a response, unless cancelled."""

    def __init__(self, mesh: CliClient, path: str, output: BinaryIO) -> None:
        self._mesh, self._url, self._output = mesh, mesh.url + path, output
        self._proxy = proxy_for(mesh.url)
        self._session_headers: dict[str, str] = {}  # what `initialize` agreed on
        self._open: dict[str, asyncio.Task[None]] = {}  # requests, by the `repr` of their id
        self._writing = asyncio.Lock()

    async def run(self, lines: AsyncIterator[bytes]) -> None:
        """Relay until the input ends and every request has been answered."""
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_S, sock_read=SILENCE_S),
        )
        async with self._http, asyncio.TaskGroup() as tasks:
            async for line in lines:
                try:
                    message = _object(jsonrpc.read_body(line, ["params.arguments"]))
                except RpcError as error:
                    await self._write(jsonrpc.error_response(None, error))
                    continue
                method = message.get("method")
                if method == "notifications/cancelled":
                    # A stateless server learns of it when the connection closes. The others are
                    # sent the notice, and close the connection themselves.
                    id = _object(message.get("params")).get("requestId")
                    if (task := self._open.pop(repr(id), None)) and not self._session_headers:
                        task.cancel()
                        continue
                task = tasks.create_task(self._relay(line, message))
                if method and "id" in message:
                    self._open[repr(message["id"])] = task
                if method == "initialize":
                    await task  # later messages need its session

    async def _relay(self, line: bytes, message: dict[str, Any]) -> None:
        id = message.get("id") if "method" in message else None
        try:
            response = await self._post(line, message)
        except RpcError as error:
            echo_stderr(f"error: {error.message}")
            response = jsonrpc.error_response(id, error)
        was_open = self._open.pop(repr(id), None) if id is not None else None
        is_unreadable = id is None and not message.keys() & {"result", "error"}
        if response and (was_open or (is_unreadable and ("id" in message or not message))):
            await self._write(response | {"id": id})  # a refusal of the token has no id

    async def _post(self, line: bytes, message: dict[str, Any]) -> dict[str, Any] | None:
        """Return the JSON-RPC response, after passing on whatever comes before it."""
        if len(line) > limits.BODY_BYTES:
            text = f"The message is over the limit of {limits.BODY_BYTES:,} bytes."
            raise RpcError(jsonrpc.INVALID_REQUEST, text)
        try:
            headers = await asyncio.to_thread(
                self._mesh.all_headers, "POST", self._url, self._headers(message), line
            )
            async with self._http.post(
                self._url, data=line, headers=headers, proxy=self._proxy, allow_redirects=False
            ) as reply:
                if media_type(reply.headers) == EVENT_STREAM:
                    return await self._read_stream(reply, message)
                return self._read_json(reply, await reply.read())
        except MeshError as error:
            raise RpcError(jsonrpc.INTERNAL_ERROR, error.message) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            failure = mesh_failures.unreachable(self._mesh.url, type(error).__name__, "--url")
        except (
            aiohttp.ClientError,
            HttpProcessingError,
            OSError,
            HttpFailure,
            ValueError,
        ) as error:
            failure = mesh_failures.no_answer(self._mesh.url, error)
        raise _as_error(failure)

    def _headers(self, message: dict[str, Any]) -> dict[str, str]:
        params = _object(message.get("params"))
        headers = {"Accept": f"application/json, {EVENT_STREAM}"}
        revision = _object(params.get("_meta")).get(wire.VERSION_KEY)
        if revision is None:
            return headers | (
                {} if message.get("method") == "initialize" else self._session_headers
            )
        mirrored = {
            "MCP-Protocol-Version": revision,
            "Mcp-Method": message.get("method"),
            "Mcp-Name": params.get("name"),
        }
        return headers | {
            name: wire.header_value(value)
            for name, value in mirrored.items()
            if isinstance(value, str)
        }

    def _read_json(self, reply: aiohttp.ClientResponse, raw: bytes) -> dict[str, Any] | None:
        if reply.status == 202 and not raw:
            return None
        response: dict[str, Any] = {}
        with suppress(ValueError):
            response = _object(load_around(raw, ["result"]))
        if response.get("jsonrpc") != "2.0":
            raise _as_error(mesh_failures.not_a_mesh(self._mesh.url, reply.status))
        if session := reply.headers.get("Mcp-Session-Id"):
            revision = str(_object(response.get("result")).get("protocolVersion"))
            self._session_headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": revision}
        return response

    async def _read_stream(
        self, reply: aiohttp.ClientResponse, request: dict[str, Any]
    ) -> dict[str, Any] | None:
        async for event in read_events(reply.content.iter_any(), EVENT_BYTES):
            message = _object(load_around(event.data.encode(), ["result"]))
            if "method" not in message:
                return message
            await self._write(message)
        if repr(request.get("id")) in self._open:
            raise HttpFailure("lost", "The event stream ended before its response.")
        return None  # it was cancelled

    async def _write(self, message: dict[str, Any]) -> None:
        def write() -> None:
            with suppress(BrokenPipeError):  # the host has gone, and the input ends too
                self._output.write(write_json(message) + b"\n")
                self._output.flush()

        async with self._writing:
            await asyncio.to_thread(write)


def _as_error(failure: mesh_failures.CallFailure) -> RpcError:
    caution = " The call may have run." if failure.may_have_run else ""
    data = {"status": failure.status, "code": failure.code}
    return RpcError(jsonrpc.INTERNAL_ERROR, failure.message + caution, data)
