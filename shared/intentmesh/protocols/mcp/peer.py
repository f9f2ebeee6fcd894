"""An MCP server as a peer. A tool is called again only if the server proves that it never ran."""

import asyncio
import hashlib
import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.transport import Call, Discovery, Reply, Transport
from intentmesh.protocols.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.session import BadStatus, Post, Session, SessionExpired, open_session
from intentmesh.protocols.mcp.tools import Tool, skills_of
from intentmesh.protocols.peer_http import DISCOVERY_TIMEOUT_S, PeerChannel, PeerHttp
from intentmesh.protocols.peer_response import scrub
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome

MAX_SESSIONS = 1024
TOOLS_TTL_S = 300
UNLISTED_TOOL_TTL_S = 5  # the list is read again this soon for a tool that it lacks
# A handshake that times out sooner than this is not counted against the peer.
MIN_HANDSHAKE_S = 1.0

_FAILURES = (RpcError, BadStatus, HttpFailure)
_ERROR_OUTCOMES: dict[int, Outcome] = {
    INVALID_PARAMS: "declined",
    INTERNAL_ERROR: "failed",
    METHOD_NOT_FOUND: "failed",
}


@dataclass(slots=True)
class _CachedSession:
    """The session and tool list that this instance keeps for one caller of one server."""

    session: Session | None = None
    tools: dict[str, Tool] = field(default_factory=dict)
    listed_at: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def discard(self, session: Session) -> None:
        if self.session is session:  # another call may have renewed it already
            self.session = None


def _as_reply(error: RpcError | BadStatus | HttpFailure) -> Reply:
    if isinstance(error, BadStatus):
        if error.status == 404:  # the peer's url is wrong, which is not the caller's fault
            return replace(error.reply, outcome="failed")
        return error.reply
    if isinstance(error, HttpFailure):
        return Reply(error.outcome, message=error.message)
    outcome = _ERROR_OUTCOMES.get(error.code, "error")
    return Reply(outcome, message=f"MCP error {error.code}: {error.message}")


def _is_stale_session(error: Exception) -> bool:
    """Whether the error shows that the server has changed since the session was opened."""
    if isinstance(error, RpcError):
        return error.code in (wire.HEADER_MISMATCH, wire.UNSUPPORTED_VERSION)
    return isinstance(error, SessionExpired)


class _NotStarted(Exception):
    """The handshake failed, so no tool ran."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class McpTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http
        self._sessions: OrderedDict[tuple[object, ...], _CachedSession] = OrderedDict()

    async def send(self, call: Call) -> Reply:
        peer, deadline = call.peer, self._http.clock.now() + call.timeout_s
        channel = PeerChannel(
            self._http, peer, call.catalogue, peer.url, deadline, call.headers, call.envelope
        )
        cached = self._cached_session(peer, call.envelope)
        try:
            try:
                reply = await self._call_tool(cached, channel, call.envelope)
            except SessionExpired:
                reply = await self._call_tool(cached, channel, call.envelope)
        except SessionExpired as error:
            reply = replace(error.reply, outcome="refused")
        except _NotStarted as error:
            reply = error.reply
        except _FAILURES as error:
            reply = _as_reply(error)
        return channel.scrubbed(reply)

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        deadline = self._http.clock.now() + DISCOVERY_TIMEOUT_S
        channel = PeerChannel(self._http, peer, catalogue, peer.url, deadline)
        cached = self._cached_session(peer, None)
        try:
            async with cached.lock:
                session, tools = await self._list_tools(cached, channel.post)
        except _FAILURES as error:
            message = f"The tools of {peer.id!r} could not be read. {_as_reply(error).message}"
            raise invalid("discovery_failed", message) from None
        return Discovery(scrub(session.server_name), skills_of(tools), {})

    def _cached_session(self, peer: Peer, envelope: Envelope | None) -> _CachedSession:
        """Return the entry for this caller and user. Sessions have state, so none is shared."""
        token = envelope and envelope.auth.token
        digest = token and hashlib.sha256(token.encode()).digest()
        key = (peer.id, peer.url, peer.auth, envelope and envelope.sender, digest)
        if key not in self._sessions:
            self._sessions[key] = _CachedSession()
            if len(self._sessions) > MAX_SESSIONS:
                self._sessions.popitem(last=False)
        self._sessions.move_to_end(key)
        return self._sessions[key]

    async def _call_tool(
        self, cached: _CachedSession, channel: PeerChannel, envelope: Envelope
    ) -> Reply:
        name = envelope.intent or ""
        session = self._fresh_session(cached, name) or await self._prepare(cached, channel, name)
        tool = cached.tools.get(name) or Tool()
        arguments = tool.arguments(envelope)
        trace = {
            key: channel.headers[key]
            for key in ("traceparent", "tracestate")
            if key in channel.headers
        }
        params = {"name": name, "arguments": arguments, "_meta": trace}
        headers = {"Mcp-Name": wire.header_value(name), **tool.headers(arguments)}
        try:
            result = await session.request(channel.post, "tools/call", params, headers)
            return tool.reply(result, envelope.response_schema)
        except _FAILURES as error:
            if _is_stale_session(error):
                cached.discard(session)
            raise

    def _fresh_session(self, cached: _CachedSession, name: str) -> Session | None:
        ttl_s = TOOLS_TTL_S if name in cached.tools else UNLISTED_TOOL_TTL_S
        return cached.session if self._http.clock.now() - cached.listed_at < ttl_s else None

    async def _prepare(self, cached: _CachedSession, channel: PeerChannel, name: str) -> Session:
        """Open a session or raise `_NotStarted`, leaving half of the time for another peer."""
        now = self._http.clock.now()
        allowed_s = min((channel.deadline - now) / 2, DISCOVERY_TIMEOUT_S)
        try:
            async with asyncio.timeout(allowed_s), cached.lock:
                return self._fresh_session(cached, name) or await self._open(cached, channel.post)
        except TimeoutError:
            outcome: Outcome = "refused" if allowed_s >= MIN_HANDSHAKE_S else "unsendable"
            reply = Reply(outcome, message=f"No answer came within {allowed_s:.3g} s.")
        except _FAILURES as error:
            reply = _as_reply(error)
            if (
                isinstance(error, BadStatus)
                and error.status in (401, 403)
                and channel.peer.auth.type == "forward"
            ):
                reply = replace(reply, outcome="rejected")  # the token was the caller's
            elif OUTCOME_TRAITS[reply.outcome].started:
                reply = replace(reply, outcome="refused")
        raise _NotStarted(replace(reply, message=f"The MCP handshake failed. {reply.message}"))

    async def _open(self, cached: _CachedSession, post: Post) -> Session:
        try:
            return (await self._list_tools(cached, post))[0]
        except RpcError:
            if cached.session is None:
                raise
            # Go on without the list. A server need not list tools that an operator configured.
            cached.listed_at = self._http.clock.now()
            return cached.session

    async def _list_tools(
        self, cached: _CachedSession, post: Post
    ) -> tuple[Session, list[dict[str, Any]]]:
        """List the tools on the cached session, or on a new one if that has expired."""
        session, tools = cached.session, None
        if session:
            try:
                tools = await session.list_tools(post)
            except _FAILURES as error:
                if not _is_stale_session(error):
                    raise
                cached.discard(session)
        if session is None or tools is None:
            cached.listed_at = -math.inf
            cached.session = session = await open_session(post)
            tools = await session.list_tools(post)
        cached.tools = {tool["name"]: Tool.listed(tool) for tool in tools}
        cached.listed_at = self._http.clock.now()
        return session, tools
