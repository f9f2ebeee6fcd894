"""Opening a session: finding the transport and the revision that a server speaks."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from intentmesh.net.client import HttpFailure
from intentmesh.protocols.credentials import SentCredentials
from intentmesh.protocols.jsonrpc import RpcError
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.http_link import HttpLink, ServerAddress
from intentmesh.protocols.mcp.link import FAILURES, BadStatus, Link, RequestScope
from intentmesh.protocols.mcp.session import CAPABILITIES, Session
from intentmesh.protocols.mcp.sse_link import SseLink
from intentmesh.protocols.mcp.stdio_link import StdioLink
from intentmesh.protocols.mcp.tools import as_object, as_text
from intentmesh.protocols.peer_http import DISCOVERY_TIMEOUT_S, PeerHttp
from intentmesh.protocols.peer_response import scrub

PROBE_S = 1.0  # how long `server/discover` may go unanswered before `initialize` is sent too
START_S = 60.0  # for a command to answer. `npx` and `uvx` may first have to download it
SSE_ENDPOINT_S = 3.0

_PART_OF_A_URL = re.compile(r"[^/?&=#]{8,}")


async def open_by_url(
    http: PeerHttp, context: RequestScope, *, handshake_first: bool = False
) -> Session:
    """Open a session over streamable HTTP, or else over HTTP+SSE. Raises one of `FAILURES`."""
    url = await http.credentials.address(context.peer)
    # Whatever `url_from` adds to the peer's `url` is secret, also if it does not look like a key.
    hidden = tuple(part for part in _PART_OF_A_URL.findall(url) if part not in context.peer.url)
    endpoint = ServerAddress(http, url, SentCredentials(hidden))
    try:
        async with _session_on(HttpLink(context, endpoint)) as session:
            agree = _handshake_or_agree if handshake_first else _agree
            return await agree(session, context, DISCOVERY_TIMEOUT_S)
    except BadStatus as refusal:
        if refusal.status not in (400, 404, 405):
            raise
        link = SseLink(context, endpoint)
        async with _session_on(link) as session:
            with suppress(TimeoutError):
                if await asyncio.wait_for(link.connect(), SSE_ENDPOINT_S):
                    return await _initialize(session, context, DISCOVERY_TIMEOUT_S)
            raise refusal from None


async def open_by_command(
    new_link: Callable[[], StdioLink], context: RequestScope, *, handshake_first: bool = False
) -> Session:
    """Start a command, and open a session with it. Raises `HttpFailure` with the cause."""
    link, agree = new_link(), _handshake_or_agree if handshake_first else _agree
    while True:
        await link.start()
        async with _session_on(link) as session:
            try:
                return await agree(session, context, START_S)
            except FAILURES as error:
                # Some servers exit if their first message is not `initialize`, so give one that
                # has exited a second start without the probe.
                if not (agree is _agree and link.has_quit):
                    cause = link.explained(cause_of(error, link))
                    raise HttpFailure("refused", cause) from None
        await session.close()
        link, agree = new_link(), _initialize


def cause_of(error: RpcError | BadStatus | HttpFailure, link: Link | None) -> str:
    if isinstance(error, RpcError):
        return scrub(f"MCP error {error.code}: {error.message}", link.secrets if link else ())
    return error.reply.message if isinstance(error, BadStatus) else error.message


@asynccontextmanager
async def _session_on(link: Link) -> AsyncIterator[Session]:
    """A new session, which is closed if the block raises."""
    session = Session(link)
    try:
        yield session
    except BaseException:
        await session.close()
        raise


async def _agree(session: Session, context: RequestScope, timeout_s: float) -> Session:
    """Use the stateless revision if the server has it, and otherwise the `initialize` handshake.

    An older server may never answer the probe, and a newer one may only be slow. So the probe
    stays open during the handshake, and counts if that fails.
    """
    probe = asyncio.create_task(_probe(session, context, timeout_s))
    try:
        await asyncio.wait([probe], timeout=PROBE_S)
        found = probe.result() if probe.done() else None
        if found is None:
            try:
                return await _initialize(session, context, timeout_s)
            except (RpcError, BadStatus):
                if (found := await probe) is None:
                    raise
    finally:
        if not probe.cancel() and not probe.cancelled():
            probe.exception()  # so that asyncio does not log it as unnoticed
    info = as_object(found.get("_meta")).get(wire.SERVER_KEY) or found.get("serverInfo")
    return _described(session, wire.STATELESS, info, found)


async def _handshake_or_agree(session: Session, context: RequestScope, timeout_s: float) -> Session:
    with suppress(RpcError, BadStatus):
        return await _initialize(session, context, timeout_s)
    return await _agree(session, context, timeout_s)


async def _probe(
    session: Session, context: RequestScope, timeout_s: float
) -> dict[str, Any] | None:
    """The server's description of itself, if it speaks the stateless revision."""
    try:
        found = as_object(await session.ask(context, "server/discover", {}, timeout_s))
    except FAILURES as error:
        # Older servers refuse this method in many ways. Give up only if the server is
        # unreachable, is busy or refuses the credentials.
        if isinstance(error, HttpFailure) and error.outcome in ("refused", "unsendable"):
            raise
        if isinstance(error, BadStatus) and error.status in (401, 429, 503):
            raise
        return None
    offered = found.get("supportedVersions")
    return found if isinstance(offered, list) and wire.STATELESS in offered else None


async def _initialize(session: Session, context: RequestScope, timeout_s: float) -> Session:
    params = {
        "protocolVersion": wire.HANDSHAKES[-1],
        "capabilities": CAPABILITIES,
        "clientInfo": wire.implementation(),
    }
    agreed = as_object(await session.ask(context, "initialize", params, timeout_s))
    if agreed.get("protocolVersion") not in wire.HANDSHAKES:
        raise HttpFailure("malformed", "The server names no MCP revision that the mesh speaks.")
    _described(session, agreed["protocolVersion"], agreed.get("serverInfo"), agreed)
    await session.notify("notifications/initialized", {})
    return session


def _described(session: Session, revision: str, info: Any, hello: dict[str, Any]) -> Session:
    session.revision = revision
    session.server_name = as_text(as_object(info).get("title") or as_object(info).get("name"))
    tools = as_object(as_object(hello.get("capabilities")).get("tools"))
    session.announces_changes = tools.get("listChanged") is True
    return session
