"""An MCP server as a peer. A tool is called again only if the server proves that it never ran."""

import asyncio
import hashlib
import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Call, Discovery, Reply
from intentmesh.protocols.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.session import BadStatus, Expired, Post, Session, open_session
from intentmesh.protocols.mcp.tools import Tool, skills_of
from intentmesh.protocols.peer_http import DISCOVERY_S, PeerHttp
from intentmesh.protocols.peer_response import PeerResponse, scrub
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome

LINKS = 1024
TOOLS_FRESH_S = 300
UNLISTED_FRESH_S = 5  # the list is read again this soon for a tool that it lacks
# A handshake that was given less time than this says nothing about the peer.
FAIR_HANDSHAKE_S = 1.0

_FAILURES = (RpcError, BadStatus, HttpFailure)
_BY_CODE: dict[int, Outcome] = {
    INVALID_PARAMS: "declined",
    INTERNAL_ERROR: "failed",
    METHOD_NOT_FOUND: "failed",
}


@dataclass(slots=True)
class _Link:
    """What this instance holds for one caller of one server."""

    session: Session | None = None
    tools: dict[str, Tool] = field(default_factory=dict)
    listed_at: float = -math.inf
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)

    def forget(self, session: Session) -> None:
        if self.session is session:  # another call may have renewed it already
            self.session = None


@dataclass(slots=True)
class _Line:
    """Posts to a peer until a deadline."""

    http: PeerHttp
    peer: Peer
    catalogue: Catalogue
    until: float
    envelope: Envelope | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    last: PeerResponse | None = None

    async def post(self, body: bytes, headers: Mapping[str, str]) -> PeerResponse:
        self.last = await self.http.request(
            self.peer,
            self.catalogue,
            "POST",
            self.peer.url,
            headers={"Content-Type": "application/json", **self.headers, **headers},
            body=body,
            timeout_s=self.until - self.http.clock.now(),
            envelope=self.envelope,
        )
        return self.last


def _as_reply(error: RpcError | BadStatus | HttpFailure) -> Reply:
    if isinstance(error, BadStatus):
        if error.status == 404:  # the address is wrong, and no caller chose it
            return replace(error.reply, outcome="failed")
        return error.reply
    if isinstance(error, HttpFailure):
        return Reply(error.outcome, message=error.message)
    outcome = _BY_CODE.get(error.code, "error")
    return Reply(outcome, message=f"MCP error {error.code}: {error.message}")


def _out_of_step(error: Exception) -> bool:
    """The server has changed since its session was opened and its tools were read."""
    if isinstance(error, RpcError):
        return error.code in (wire.HEADER_MISMATCH, wire.UNSUPPORTED_VERSION)
    return isinstance(error, Expired)


class _NotStarted(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class McpTransport:
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http
        self._links: OrderedDict[tuple[object, ...], _Link] = OrderedDict()

    async def send(self, call: Call) -> Reply:
        until = self._http.clock.now() + call.timeout_s
        line = _Line(self._http, call.peer, call.catalogue, until, call.envelope, call.headers)
        link = self._link(call.peer, call.envelope)
        try:
            try:
                reply = await self._call_tool(link, line, call.envelope)
            except Expired:
                reply = await self._call_tool(link, line, call.envelope)
        except Expired as error:
            reply = replace(error.reply, outcome="refused")
        except _NotStarted as error:
            reply = error.reply
        except _FAILURES as error:
            reply = _as_reply(error)
        if not reply.message:
            return reply
        return replace(reply, message=(line.last.scrub if line.last else scrub)(reply.message))

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        line = _Line(self._http, peer, catalogue, self._http.clock.now() + DISCOVERY_S)
        link = self._link(peer, None)
        try:
            async with link.opening:
                session, tools = await self._list(link, line.post)
        except _FAILURES as error:
            message = f"The tools of {peer.id!r} could not be read. {_as_reply(error).message}"
            raise invalid("discovery_failed", message) from None
        return Discovery(scrub(session.server_name), skills_of(tools), {})

    def _link(self, peer: Peer, envelope: Envelope | None) -> _Link:
        """A session can hold state, so callers never share one, nor do a caller's own users."""
        token = envelope and envelope.auth.token
        digest = token and hashlib.sha256(token.encode()).digest()
        key = (peer.id, peer.url, peer.auth, envelope and envelope.sender, digest)
        if key not in self._links:
            self._links[key] = _Link()
            if len(self._links) > LINKS:
                self._links.popitem(last=False)
        self._links.move_to_end(key)
        return self._links[key]

    async def _call_tool(self, link: _Link, line: _Line, envelope: Envelope) -> Reply:
        name = envelope.intent or ""
        session = self._ready(link, name) or await self._prepare(link, line, name)
        tool = link.tools.get(name) or Tool()
        arguments = tool.arguments(envelope)
        trace = {
            key: line.headers[key] for key in ("traceparent", "tracestate") if key in line.headers
        }
        params = {"name": name, "arguments": arguments, "_meta": trace}
        headers = {"Mcp-Name": wire.header_value(name), **tool.headers(arguments)}
        try:
            result = await session.ask(line.post, "tools/call", params, headers)
            return tool.reply(result, envelope.response_schema)
        except _FAILURES as error:
            if _out_of_step(error):
                link.forget(session)
            raise

    def _ready(self, link: _Link, name: str) -> Session | None:
        fresh_s = TOOLS_FRESH_S if name in link.tools else UNLISTED_FRESH_S
        return link.session if self._http.clock.now() - link.listed_at < fresh_s else None

    async def _prepare(self, link: _Link, line: _Line, name: str) -> Session:
        """Whatever goes wrong here, no tool has run. Half the time is left for another peer."""
        now = self._http.clock.now()
        allowed_s = min((line.until - now) / 2, DISCOVERY_S)
        try:
            async with asyncio.timeout(allowed_s), link.opening:
                return self._ready(link, name) or await self._open(link, line.post)
        except TimeoutError:
            outcome: Outcome = "refused" if allowed_s >= FAIR_HANDSHAKE_S else "unsendable"
            reply = Reply(outcome, message=f"No answer came within {allowed_s:.3g} s.")
        except _FAILURES as error:
            reply = _as_reply(error)
            if (
                isinstance(error, BadStatus)
                and error.status in (401, 403)
                and line.peer.auth.type == "forward"
            ):
                reply = replace(reply, outcome="rejected")  # the token was the caller's
            elif OUTCOME_TRAITS[reply.outcome].started:
                reply = replace(reply, outcome="refused")
        raise _NotStarted(replace(reply, message=f"The MCP handshake failed. {reply.message}"))

    async def _open(self, link: _Link, post: Post) -> Session:
        try:
            return (await self._list(link, post))[0]
        except RpcError:
            if link.session is None:
                raise
            # A server need not list the tools that an operator wrote down.
            link.listed_at = self._http.clock.now()
            return link.session

    async def _list(self, link: _Link, post: Post) -> tuple[Session, list[dict[str, Any]]]:
        """List the tools, on the session that the link has if the server still knows it."""
        session, tools = link.session, None
        if session:
            try:
                tools = await session.list_tools(post)
            except _FAILURES as error:
                if not _out_of_step(error):
                    raise
                link.forget(session)
        if session is None or tools is None:
            link.listed_at = -math.inf
            link.session = session = await open_session(post)
            tools = await session.list_tools(post)
        link.tools = {tool["name"]: Tool.listed(tool) for tool in tools}
        link.listed_at = self._http.clock.now()
        return session, tools
