"""Requests to one MCP server: finding its revision, holding its session and listing its tools."""

import codecs
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.net.exchange import media_type
from intentmesh.protocols.jsonrpc import NotAResponse, RpcError, read_response, request_body
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.peer_response import PeerResponse, read_reply_json
from intentmesh_core.catalogue.cards import OWN_SKILLS

# Posts a body with the given headers. The function brings its own deadline.
Post = Callable[[bytes, Mapping[str, str]], Awaitable[PeerResponse]]

MAX_PAGES = 200
_META = {
    wire.VERSION_KEY: wire.STATELESS,
    wire.CAPABILITIES_KEY: {},
    wire.CLIENT_KEY: wire.implementation(),
}
_SESSION_ERROR = re.compile(rb"session|protocol.version|not initialized", re.IGNORECASE)


class BadStatus(Exception):
    """A status other than 2xx, which is not the answer of the method that was called."""

    def __init__(self, response: PeerResponse) -> None:
        self.reply = response.failure()
        self.status = response.status


class SessionExpired(BadStatus):
    """The server refused the request's session or revision, so no method ran."""


class Session:
    def __init__(self, revision: str, id: str | None = None) -> None:
        self.revision = revision
        self.id = id
        self.server_name = ""

    async def request(
        self,
        post: Post,
        method: str,
        params: dict[str, Any],
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Call a method and return its result. Raises `RpcError`, `BadStatus` or `HttpFailure`."""
        request_headers = self._headers(method)
        if self.revision == wire.STATELESS:
            params = params | {"_meta": params.get("_meta", {}) | _META}
            request_headers |= {"Mcp-Method": method, **(headers or {})}
        id = secrets.token_hex(8)
        response = await post(request_body(id, method, params), request_headers)
        if method == "initialize":
            self.id = response.headers.get("Mcp-Session-Id")
        try:
            return self._result(response, id)
        except RpcError as error:
            raise RpcError(error.code, response.scrub(error.message)) from None
        except NotAResponse as error:
            raise HttpFailure("malformed", str(error)) from None

    async def notify(self, post: Post, method: str) -> None:
        response = await post(request_body(None, method, {}), self._headers(method))
        if not response.ok:
            raise BadStatus(response)

    def _headers(self, method: str) -> dict[str, str]:
        headers = {"Accept": "application/json, text/event-stream"}
        if method != "initialize":
            headers["MCP-Protocol-Version"] = self.revision
        if self.id:
            headers["Mcp-Session-Id"] = self.id
        return headers

    def _result(self, response: PeerResponse, id: str) -> Any:
        if response.status in (400, 404):
            body = response.json_object()
            # Treat an error with the request's id as the method's own: the tool may have run.
            answered = body.get("id") == id and "error" in body
            blames_session = _SESSION_ERROR.search(response.body)
            if response.status == 404 and self.id and (blames_session or not answered):
                raise SessionExpired(response)
            if answered:
                return read_response(body, id)
            if blames_session:
                raise SessionExpired(response)
        if not response.ok:
            raise BadStatus(response)
        if media_type(response.headers) != "text/event-stream":
            return read_response(response.json(), id)
        for message in _events(response.body):
            if not (isinstance(message, dict) and "method" in message):  # progress, or a log line
                return read_response(message, id)
        raise HttpFailure("lost", "The event stream ended before the tool answered.")

    async def list_tools(self, post: Post) -> list[dict[str, Any]]:
        tools: list[dict[str, Any]] = []
        params: dict[str, Any] = {}
        for _ in range(MAX_PAGES):
            page = await self.request(post, "tools/list", params)
            if not (isinstance(page, dict) and isinstance(page.get("tools"), list)):
                raise HttpFailure("malformed", "The result of tools/list has no list of `tools`.")
            tools += [
                tool
                for tool in page["tools"]
                if isinstance(tool, dict) and isinstance(tool.get("name"), str)
            ]
            if not page.get("nextCursor") or len(tools) > OWN_SKILLS:
                return tools[: OWN_SKILLS + 1]  # one too many is enough to refuse the list
            params = {"cursor": page["nextCursor"]}
        raise HttpFailure("malformed", f"The list of tools did not end within {MAX_PAGES} pages.")


def _events(stream: bytes) -> Iterator[Any]:
    """Yield the JSON of each server-sent event that has data."""
    data: list[bytes] = []
    for line in [*stream.removeprefix(codecs.BOM_UTF8).splitlines(), b""]:
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif not line and data:
            text, data = b"\n".join(data), []
            if text.strip():
                yield read_reply_json(text, "An event in the reply")


def _server_name(info: Any) -> str:
    name = (info.get("title") or info.get("name")) if isinstance(info, dict) else None
    return name if isinstance(name, str) else ""


async def open_session(post: Post) -> Session:
    """Use the stateless revision if the server has it, and otherwise the `initialize` handshake."""
    session = Session(wire.STATELESS)
    try:
        found = await session.request(post, "server/discover", {})
    except (RpcError, BadStatus, HttpFailure) as error:
        # Fall back to the handshake, because older servers refuse this method in many ways. Give up
        # only if the server is unreachable, is busy or refuses the credentials.
        if isinstance(error, HttpFailure) and error.outcome not in ("malformed", "lost"):
            raise
        if isinstance(error, BadStatus) and error.status in (401, 429, 503):
            raise
        found = None
    offered = found.get("supportedVersions") if isinstance(found, dict) else None
    if isinstance(offered, list) and wire.STATELESS in offered:
        meta = found.get("_meta")
        session.server_name = _server_name(
            meta.get(wire.SERVER_KEY) if isinstance(meta, dict) else None
        )
        return session

    session = Session(wire.HANDSHAKES[-1])
    params = {
        "protocolVersion": session.revision,
        "capabilities": {},
        "clientInfo": wire.implementation(),
    }
    agreed = await session.request(post, "initialize", params)
    if not (isinstance(agreed, dict) and agreed.get("protocolVersion") in wire.HANDSHAKES):
        raise HttpFailure("malformed", "The server names no MCP revision that the mesh speaks.")
    session.revision = agreed["protocolVersion"]
    session.server_name = _server_name(agreed.get("serverInfo"))
    await session.notify(post, "notifications/initialized")
    return session
