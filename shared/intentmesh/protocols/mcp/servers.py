"""The sessions that this instance has with one MCP server: one for each caller and user.

A session can hold state, so none is shared unless the operator says so. With a command, a session
is a process.
"""

import asyncio
import math
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.ports.session_transport import TransportHost
from intentmesh.protocols.jsonrpc import METHOD_NOT_FOUND, RpcError
from intentmesh.protocols.mcp.handshake import open_by_command, open_by_url
from intentmesh.protocols.mcp.link import FAILURES, BadStatus, Failure, Message, RequestScope
from intentmesh.protocols.mcp.session import Session
from intentmesh.protocols.mcp.stdio_link import StdioLink
from intentmesh.protocols.mcp.tools import Tool, has_valid_headers
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh_core.catalogue.commands import Command
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

MAX_SESSIONS = 1024  # with one server
MAX_PROCESSES = 16  # of one command
IDLE_S = 3600  # then a session is ended, unless it is the server's only one
TOOLS_TTL_S = 300
UNLISTED_TOOL_TTL_S = 5  # the list is read again this soon for a tool that it lacks
RESTART_WAITS_S = (0, 0.5, 1, 2, 5, 10, 30)  # after each exit in a row
RESTART_PATIENCE_S = 2  # a call waits this long for a restart, and is otherwise refused at once
STABLE_S = 60  # a process that has lasted this long ends a row of exits

MESH = ""  # the owner of the session in which the mesh itself reads the list of tools
EVERYONE = "everyone"  # the owner under `shared_session`


@dataclass(slots=True, eq=False)
class ServerSlot:
    """One owner's session, and the tools that were listed in it."""

    session: Session | None = None
    listing: list[Message] | RpcError = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    listed_at: float = -math.inf
    opened_at: float = 0
    used_at: float = 0
    # Opens the session or lists its tools. It goes on when those who wait for it give up.
    preparing: asyncio.Task[Session] | None = None
    starting: StdioLink | None = None
    handshake_first: bool = False  # even if the server has the stateless revision
    has_run_a_tool: bool = False  # so its process may hold state

    @property
    def is_busy(self) -> bool:
        return bool(self.preparing or (self.session and self.session.calls))

    def doubt(self) -> None:
        """Have the tools listed before the next call, which also shows if the session is dead."""
        self.listed_at = -math.inf


class Server:
    def __init__(
        self, peer_id: str, command: Command | None, http: PeerHttp, host: TransportHost
    ) -> None:
        self.peer_id, self.command = peer_id, command
        self._http, self._host, self._clock = http, host, http.clock
        self._slots: dict[str, ServerSlot] = {}
        self._discarded: set[Session] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._listing: list[Message] | None = None  # the last that any session gave
        self._tools: dict[str, Tool] = {}
        self._exits, self._restart_at = 0, 0.0
        self.last_exit = ""  # the cause, until a process has started again
        self.used_at = self._clock.now()
        self.handshake_tools: set[str] = set()  # those that cannot ask in the stateless revision
        self.was_listed = False  # in the catalogue

    @property
    def is_busy(self) -> bool:
        """Whether a call is under way, or a handshake over HTTP, which never takes long."""
        return any(slot.is_busy and not slot.starting for slot in self._slots.values()) or bool(
            self._discarded
        )

    def slot_of(self, owner: str) -> ServerSlot:
        """Raises `HttpFailure` if the owner is new and there is no room."""
        slot = self._slots.get(owner) or self._new_slot(owner)
        self.used_at = self._clock.now()
        if owner != MESH or not self.command:
            slot.used_at = self.used_at
        return slot

    def _new_slot(self, owner: str) -> ServerSlot:
        # Start no process just to list tools: the mesh and a caller use the same one.
        if self.command and owner == MESH and self._slots:
            return next(iter(self._slots.values()))
        slot = (self.command and self._slots.pop(MESH, None)) or ServerSlot()
        limit = MAX_PROCESSES if self.command else MAX_SESSIONS
        if len(self._slots) >= limit:
            idle = [name for name, other in self._slots.items() if not other.is_busy]
            if not idle:
                raise HttpFailure("busy", f"It is in use by {limit} callers, which is the limit.")
            self._end(self._slots.pop(min(idle, key=lambda name: self._slots[name].used_at)))
        self._slots[owner] = slot
        return slot

    def ready(self, slot: ServerSlot, tool: str) -> Session | None:
        """The slot's session, if a call of `tool` can be sent on it at once."""
        ttl_s = TOOLS_TTL_S if tool in slot.tools else UNLISTED_TOOL_TTL_S
        session, is_fresh = slot.session, self._clock.now() - slot.listed_at < ttl_s
        return session if session and is_fresh and not session.link.ended else None

    def prepare(self, slot: ServerSlot, context: RequestScope) -> asyncio.Task[Session]:
        """List the tools, in a new session if need be. The task raises one of `FAILURES`."""

        def prepared(task: asyncio.Task[Session]) -> None:
            slot.preparing = None
            if not task.cancelled():
                task.exception()  # so that asyncio does not log it as unnoticed

        if slot.preparing is None or slot.preparing.done():
            slot.preparing = asyncio.create_task(self._prepare(slot, context))
            slot.preparing.add_done_callback(prepared)
        return slot.preparing

    async def _prepare(self, slot: ServerSlot, context: RequestScope) -> Session:
        unused = slot.session if self.command and not slot.has_run_a_tool else None
        if unused and unused.is_stateless and slot.handshake_first:
            slot.session = None
            await unused.close()
        if session := slot.session:
            try:
                await self._list_tools(slot, session, context)
                return session
            except FAILURES as error:
                if session.calls and not session.link.ended and _is_silence(error):
                    slot.listed_at = self._clock.now()  # it may do only one thing at a time
                    return session
                if not (session.link.ended or _shows_a_dead_session(error)):
                    raise
                self.discard(slot, session)
        slot.doubt()
        session = slot.session = await self._open(slot, context)
        slot.opened_at = self._clock.now()
        session.on_tools_changed = self._tools_changed
        await session.listen()
        try:
            await self._list_tools(slot, session, context, is_new=True)
        except HttpFailure as failure:
            raise HttpFailure(failure.outcome, session.link.explained(failure.message)) from None
        return session

    async def _open(self, slot: ServerSlot, context: RequestScope) -> Session:
        if not (command := self.command):
            return await open_by_url(self._http, context, handshake_first=slot.handshake_first)
        wait_s = self._restart_at - self._clock.now()
        if wait_s > RESTART_PATIENCE_S:
            raise HttpFailure("refused", self.last_exit)
        await self._clock.sleep(max(wait_s, 0))

        def new_link() -> StdioLink:
            slot.starting = StdioLink(context, command, self._warn)
            return slot.starting

        try:
            session = await open_by_command(new_link, context, handshake_first=slot.handshake_first)
        except HttpFailure as failure:
            if failure.message != self.last_exit:
                self._warn(failure.message)
            self._note_exit(failure.message)
            raise
        finally:
            slot.starting = None
        self.last_exit = ""
        return session

    async def _list_tools(
        self, slot: ServerSlot, session: Session, context: RequestScope, *, is_new: bool = False
    ) -> None:
        try:
            listing = await session.list_tools(context)
        except RpcError as error:
            # Go on without the list. A server need not list tools that an operator configured.
            if not (is_new or error.code == METHOD_NOT_FOUND or isinstance(slot.listing, RpcError)):
                raise
            slot.listing = error
        else:
            if session.is_stateless and session.link.is_streamable_http:
                listing = list(filter(has_valid_headers, listing))
            if listing != self._listing:
                if self._listing is not None:
                    self._host.changed_peers.add(self.peer_id)
                self._listing = listing
                self._tools = {tool["name"]: Tool.listed(tool) for tool in listing}
            slot.listing, slot.tools = self._listing, self._tools
        slot.listed_at = self._clock.now()

    def _tools_changed(self) -> None:
        for slot in self._slots.values():
            slot.doubt()
        self._host.changed_peers.add(self.peer_id)

    def _warn(self, cause: str) -> None:
        self._host.telemetry.log("command_fault", level="warning", peer=self.peer_id, cause=cause)

    def note_answer(self) -> None:
        """A tool has answered, so the command works."""
        self._exits = 0

    def _note_exit(self, cause: str) -> None:
        wait_s = RESTART_WAITS_S[min(self._exits, len(RESTART_WAITS_S) - 1)]
        self._exits, self.last_exit = self._exits + 1, cause
        self._restart_at = self._clock.now() + wait_s

    def discard(self, slot: ServerSlot, session: Session) -> None:
        """Give up a session that no longer works. It is closed once its other calls have ended."""
        if slot.session is not session:  # another call may have renewed it already
            return
        slot.session = None
        if self.command and session.link.ended:
            if self._clock.now() - slot.opened_at > STABLE_S:
                self._exits = 0
            self._note_exit(session.link.ended.message)
        self._discarded.add(session)
        self._in_background(self._close_when_idle(session))

    async def _close_when_idle(self, session: Session) -> None:
        if responses := [request.response for request in session.calls.values()]:
            await asyncio.wait(responses)
        self._discarded.remove(session)
        await session.close()

    def end_idle_sessions(self) -> None:
        before = self._clock.now() - IDLE_S
        for owner, slot in list(self._slots.items()):
            if len(self._slots) > 1 and slot.used_at < before and not slot.is_busy:
                self._end(self._slots.pop(owner))

    def _end(self, slot: ServerSlot) -> None:
        self._in_background(_close_slot(slot))

    def _in_background(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        while self._slots:
            self._end(self._slots.popitem()[1])
        for session in self._discarded:
            for request in list(session.calls.values()):
                request.abandon()
        await asyncio.gather(*self._closing, return_exceptions=True)


async def _close_slot(slot: ServerSlot) -> None:
    if preparing := slot.preparing:
        preparing.cancel()
        await asyncio.wait([preparing])
    if slot.session:
        await slot.session.close()


def _is_silence(error: Failure) -> bool:
    return isinstance(error, HttpFailure) and error.outcome == "timeout"


def _shows_a_dead_session(error: Failure) -> bool:
    """Whether a new session may succeed where listing the tools failed on the old one.

    Servers refuse a session that they have forgotten in every way, so only a failure that is
    plainly about something else keeps the session and its state.
    """
    if isinstance(error, BadStatus):
        return error.status not in (429, 502, 503, 504) or "session" in error.reply.message.lower()
    return isinstance(error, RpcError) or OUTCOME_TRAITS[error.outcome].started
