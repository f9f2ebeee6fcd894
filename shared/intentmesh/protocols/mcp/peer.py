"""An MCP server as a peer. A tool is called again only if the server proves that it never ran."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports import send_deadline
from intentmesh.ports.session_transport import SessionTransport
from intentmesh.ports.transport import Call, Discovery, Reply
from intentmesh.protocols.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from intentmesh.protocols.mcp.calls import Questions, ToolCall, owner_of
from intentmesh.protocols.mcp.handshake import cause_of
from intentmesh.protocols.mcp.link import FAILURES, BadStatus, Failure, RequestScope, SessionExpired
from intentmesh.protocols.mcp.servers import EVERYONE, MESH, Server, ServerSlot
from intentmesh.protocols.mcp.session import Session
from intentmesh.protocols.mcp.tools import Tool, skills_of
from intentmesh.protocols.peer_http import DISCOVERY_TIMEOUT_S, PeerHttp
from intentmesh.protocols.peer_response import redact_json, redactor, scrub
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.commands import (
    NO_ANSWER,
    NOT_ON_LAMBDA,
    ONLY_FROM_THE_FILE,
    STILL_STARTING,
)
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome

# A handshake that times out sooner than this is not counted against the peer.
MIN_HANDSHAKE_S = 1.0
# How long the registry waits for a command to start. It is told when a slower one has started.
START_WAIT_S = 2.5
# How long a server that has never been in the catalogue is kept, since it may be about to enter.
UNLISTED_S = 60.0

# How the official SDK fails a tool that asks a question as the earlier revisions do.
_CANNOT_ASK = "'elicitation/create': this transport context has no back-channel"
_PROSE = ("description", "title", "default", "examples")
_ERROR_OUTCOMES: dict[int, Outcome] = {
    INVALID_PARAMS: "declined",
    INTERNAL_ERROR: "failed",
    METHOD_NOT_FOUND: "failed",
}


def _as_reply(error: Failure, session: Session | None = None) -> Reply:
    if isinstance(error, SessionExpired):
        return replace(error.reply, outcome="refused")
    if isinstance(error, BadStatus):
        if error.status == 404:  # the peer's url is wrong, which is not the caller's fault
            return replace(error.reply, outcome="failed")
        return error.reply
    if isinstance(error, HttpFailure):
        return Reply(error.outcome, message=error.message)
    message = cause_of(error, session.link if session else None)
    return Reply(_ERROR_OUTCOMES.get(error.code, "error"), message=message)


class _NotStarted(Exception):
    """The handshake failed, so no tool ran."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class McpTransport(SessionTransport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http, self._clock = peer_http, peer_http.clock
        self._servers: dict[tuple[object, ...], Server] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._questions = Questions(self._clock)

    async def send(self, call: Call) -> Reply:
        deadline = self._clock.now() + call.timeout_s
        owner = EVERYONE if call.peer.shared_session else owner_of(call)
        try:
            tool_call = ToolCall(call, self._questions, self._clock, deadline)
            server = self._server(call.peer)
            slot = server.slot_of(owner)
            if call.details.mcp_handshake:
                slot = await self._handshake_slot(server, slot, owner, tool_call.context, deadline)
            if tool_call.name in server.handshake_tools and not slot.handshake_first:
                slot = _second_slot(server, owner)
            try:
                return await self._call_tool(server, slot, tool_call, deadline)
            except SessionExpired:
                return await self._call_tool(server, slot, tool_call, deadline)
        except _NotStarted as error:
            return error.reply
        except FAILURES as error:
            return _as_reply(error)

    async def _handshake_slot(
        self, server: Server, slot: ServerSlot, owner: str, context: RequestScope, deadline: float
    ) -> ServerSlot:
        """A slot in an `initialize` revision, if the owner can have one and lose no state."""
        if server.command:
            if not (slot.has_run_a_tool or slot.handshake_first):
                slot.handshake_first = True
                slot.doubt()  # a process that has only listed its tools is started again
        elif (slot.session or await self._prepare(server, slot, context, deadline)).is_stateless:
            slot = _second_slot(server, owner)
        return slot

    async def _call_tool(
        self, server: Server, slot: ServerSlot, tool_call: ToolCall, deadline: float
    ) -> Reply:
        context, open_call = tool_call.context, tool_call.open_call
        session = open_call[0] if open_call else server.ready(slot, tool_call.name)
        session = session or await self._prepare(server, slot, context, deadline)
        if context.peer.auth.type != "none":
            session.link.context = _without_work(context)
        slot.has_run_a_tool = True
        tool = slot.tools.get(tool_call.name) or Tool()
        try:
            if open_call:
                reply = await tool_call.answer(*open_call, tool)
            else:
                reply = await tool_call.run(session, tool)
        except SessionExpired:
            server.discard(slot, session)
            raise
        except FAILURES as error:
            reply = _as_reply(error, session)
            runs_once = server.command and context.peer.shared_session
            if session.is_stateless and _CANNOT_ASK in reply.message and not runs_once:
                server.handshake_tools.add(tool_call.name)
                return replace(reply, message=f"{reply.message} Its next call will have one.")
            if reply.outcome not in ("unsendable", "busy"):
                slot.doubt()
            return reply
        server.note_answer()
        return reply

    async def _prepare(
        self, server: Server, slot: ServerSlot, context: RequestScope, deadline: float
    ) -> Session:
        """Open a session or raise `_NotStarted`, leaving half of the time for another peer."""
        allowed_s = send_deadline.share_of(deadline - self._clock.now())
        if not server.command:
            allowed_s = min(allowed_s, DISCOVERY_TIMEOUT_S)
        preparing = server.prepare(slot, _without_work(context))
        await asyncio.wait([preparing], timeout=allowed_s)
        try:
            if preparing.done() and not preparing.cancelled():
                return preparing.result()
            outcome: Outcome = "refused" if allowed_s >= MIN_HANDSHAKE_S else "unsendable"
            reply = Reply(outcome, message=_silence(slot, allowed_s))
        except FAILURES as error:
            reply = _as_reply(error, slot.session)
            if (
                isinstance(error, BadStatus)
                and error.status in (401, 403)
                and context.peer.auth.type == "forward"
            ):
                reply = replace(reply, outcome="rejected")  # the token was the caller's
            elif OUTCOME_TRAITS[reply.outcome].started:
                reply = replace(reply, outcome="refused")
        raise _NotStarted(replace(reply, message=f"The MCP handshake failed. {reply.message}"))

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        session = None
        try:
            server = self._server(peer)
            slot = server.slot_of(MESH)
            preparing = server.prepare(slot, RequestScope(peer, catalogue))
            await asyncio.wait([preparing], timeout=START_WAIT_S if server.command else None)
            if not preparing.done():
                preparing.add_done_callback(lambda _: self.host.changed_peers.add(peer.id))
                if slot.starting and not server.last_exit:
                    raise invalid(STILL_STARTING, _silence(slot, START_WAIT_S))
                raise HttpFailure("refused", server.last_exit or _silence(slot, START_WAIT_S))
            if preparing.cancelled():
                raise HttpFailure("lost", "The mesh closed the session.")
            session = preparing.result()
            if isinstance(slot.listing, RpcError):
                raise slot.listing
        except FAILURES as error:
            cause = _as_reply(error, session).message
            message = f"The tools of {peer.id!r} could not be read. {cause}"
            raise invalid("discovery_failed", message) from None
        secrets = session.link.secrets
        tools = _without_secrets(slot.listing, redactor(secrets)) if secrets else slot.listing
        return Discovery(scrub(session.server_name, secrets), skills_of(tools), {})

    def _key(self, peer: Peer) -> tuple[object, ...]:
        """Everything that a session depends on. A change to any of it needs new sessions."""
        if peer.command:
            return peer.id, self.host.commands.get(peer.id), peer.shared_session
        headers = *peer.headers.items(), *peer.headers_from.items()
        return peer.id, peer.url, peer.url_from, peer.auth, peer.self_registered, headers

    def _server(self, peer: Peer) -> Server:
        """Raises `HttpFailure` for a command that this instance may not run."""
        key = self._key(peer)
        if server := self._servers.get(key):
            return server
        command = self.host.commands.get(peer.id) if peer.command else None
        if peer.command and not command:
            raise HttpFailure("unsendable", f"{ONLY_FROM_THE_FILE} {NOT_ON_LAMBDA}")
        server = self._servers[key] = Server(peer.id, command, self._http, self.host)
        return server

    def retain(self, catalogue: Catalogue) -> None:
        for key, server in list(self._servers.items()):
            peer = catalogue.peer_by_id.get(server.peer_id)
            if (
                peer
                and peer.protocol == "mcp"
                and peer.trust != "denied"
                and self._key(peer) == key
            ):
                server.was_listed = True
                server.end_idle_sessions()
            elif not server.is_busy and (
                server.was_listed or self._clock.now() - server.used_at > UNLISTED_S
            ):
                task = asyncio.create_task(self._servers.pop(key).close())
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        servers, self._servers = self._servers.values(), {}
        await asyncio.gather(*(server.close() for server in servers), *self._closing)


def _second_slot(server: Server, owner: str) -> ServerSlot:
    """The owner's slot in an `initialize` revision, beside its stateless one."""
    slot = server.slot_of(f"{owner} handshake")
    slot.handshake_first = True
    return slot


def _without_work(context: RequestScope) -> RequestScope:
    """The context as a session keeps it: with what its credentials need, and no payload."""
    envelope = context.envelope and Envelope.model_construct(auth=context.envelope.auth)
    return context._replace(envelope=envelope)


def _without_secrets(value: Any, redact: Callable[[str], str]) -> Any:
    """Redact the prose of a list of tools, which callers get to read. Names and rules stay."""
    if isinstance(value, list):
        return [_without_secrets(part, redact) for part in value]
    if not isinstance(value, dict):
        return value
    return {
        name: redact_json(part, redact)
        if name in _PROSE and not isinstance(part, dict)
        else _without_secrets(part, redact)
        for name, part in value.items()
    }


def _silence(slot: ServerSlot, seconds: float) -> str:
    cause = f"{NO_ANSWER} {seconds:.3g} s."
    return slot.starting.explained(cause) if slot.starting else cause
