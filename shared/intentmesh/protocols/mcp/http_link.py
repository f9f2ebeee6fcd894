"""Streamable HTTP: each request is a POST, answered with JSON or with a stream of events."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin

from intentmesh.net.client import HttpFailure
from intentmesh.net.sse import EVENT_STREAM, ServerEvent, read_events
from intentmesh.protocols.credentials import SentCredentials
from intentmesh.protocols.mcp import wire
from intentmesh.protocols.mcp.link import (
    FAILURES,
    BadStatus,
    Link,
    Message,
    Receiver,
    RequestScope,
    SessionExpired,
    fail,
    messages_in,
)
from intentmesh.protocols.mcp.wire import RESULT_DATA
from intentmesh.protocols.peer_http import DISCOVERY_TIMEOUT_S, PeerHttp
from intentmesh.protocols.peer_response import PeerResponse, read_reply_json
from intentmesh.protocols.peer_stream import PeerStream
from intentmesh_core.catalogue.changes import without_query
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import is_listed
from intentmesh_core.model.decimals import write_json

MAX_REDIRECTS = 3
DRAIN_S = 1.0  # how long a stream is read after its answer, in the hope of reusing the connection
RECONNECT_S = 1.0
MAX_RECONNECTS = 3  # failures in a row
LISTEN_READY_S = 0.5
DELETE_S = 2.0

POST_HEADERS = {"Accept": f"application/json, {EVENT_STREAM}", "Content-Type": "application/json"}
GET_HEADERS = {"Accept": EVENT_STREAM}
_SESSION_ERROR = re.compile(rb"session|protocol.version|not initialized", re.IGNORECASE)


class ServerAddress:
    """A server's address, which a redirect within its origin can move."""

    def __init__(self, http: PeerHttp, url: str, sent: SentCredentials) -> None:
        self.http, self.url, self.sent = http, url, sent

    @asynccontextmanager
    async def open(
        self,
        context: RequestScope,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        timeout_s: float = DISCOVERY_TIMEOUT_S,
    ) -> AsyncIterator[PeerStream]:
        """Send a request. Follow a 307 or 308, by which the server says that it ran nothing."""
        peer, catalogue, envelope = context
        for left in reversed(range(MAX_REDIRECTS + 1)):
            async with self.http.open(
                peer,
                catalogue,
                method,
                self.url,
                headers=headers,
                body=body,
                timeout_s=timeout_s,
                envelope=envelope,
                sent=self.sent,
            ) as stream:
                moved = stream.http.status in (307, 308) and self.target(stream.http.headers)
                if not (left and moved and is_listed(moved, [peer.url])):
                    yield stream
                    return
                self.url = moved

    def target(self, headers: Mapping[str, str]) -> str | None:
        with suppress(ValueError, KeyError):
            return urljoin(self.url, headers["Location"])
        return None

    def bad_status(self, response: PeerResponse) -> BadStatus:
        reply = response.failure()
        if 300 <= response.status < 400 and (target := self.target(response.headers)):
            message = f"HTTP {response.status}: it redirects to {without_query(target)}"
            reply = replace(reply, message=response.scrub(f"{message} Give that as its `url`."))
        return BadStatus(response.status, reply)


def messages_of(event: ServerEvent) -> list[Message]:
    """The messages in an event. One with another name or no data only keeps the stream alive."""
    if event.name != "message" or not event.data.strip():
        return []
    return messages_in(read_reply_json(event.data, "An event in the reply", RESULT_DATA))


class _Reading:
    """The events of one stream, through each of its connections."""

    def __init__(self, receiver: Receiver, response: asyncio.Future[Any] | None = None) -> None:
        self._receiver, self._response = receiver, response
        self.last_id: str | None = None

    async def _chunks(self, stream: PeerStream) -> AsyncIterator[bytes]:
        """End the last line if the server has not. Its JSON shows whether the event is whole."""
        self._is_cut_short, chunk = False, b"\n"
        async for chunk in stream.http.chunks():
            yield chunk
        if not chunk.endswith((b"\n", b"\r")):
            self._is_cut_short = True
            yield b"\n"

    async def read(self, stream: PeerStream) -> None:
        async with asyncio.timeout(None) as draining:
            async for event in read_events(self._chunks(stream)):
                try:
                    messages = messages_of(event)
                except HttpFailure:
                    if not self._is_cut_short:
                        raise
                    raise HttpFailure("lost", "The stream ended within an event.") from None
                self.last_id = event.id or self.last_id
                for message in messages:
                    if "method" in message:
                        self._receiver(message)
                    elif self._response and not self._response.done():
                        self._response.set_result(message)
                        draining.reschedule(asyncio.get_running_loop().time() + DRAIN_S)
                await asyncio.sleep(0)  # so that a flood of events holds up no other call

    @property
    def headers(self) -> dict[str, str]:
        return GET_HEADERS | ({"Last-Event-ID": self.last_id} if self.last_id else {})


class HttpLink(Link):
    is_streamable_http = True

    def __init__(self, context: RequestScope, endpoint: ServerAddress) -> None:
        super().__init__(context, endpoint.sent)
        self._endpoint = endpoint
        self._session: dict[str, str] = {}  # the header with its id, if the server gave one

    def request(
        self,
        message: Message,
        context: RequestScope,
        headers: Mapping[str, str],
        timeout_s: float,
        receiver: Receiver,
    ) -> asyncio.Future[Any]:
        response = asyncio.get_running_loop().create_future()

        async def exchange() -> None:
            reading = _Reading(receiver, response)
            try:
                await self._exchange(message, context, headers, timeout_s, reading, response)
                if reading.last_id and not response.done():
                    await self._resume(headers, timeout_s, reading, response)
            except Exception as error:
                fail(response, error)
            finally:
                fail(
                    response,
                    HttpFailure("lost", "The event stream ended before the tool answered."),
                )

        task = self.spawn(exchange())
        response.add_done_callback(lambda _: response.cancelled() and task.cancel())
        return response

    async def _exchange(
        self,
        message: Message,
        context: RequestScope,
        headers: Mapping[str, str],
        timeout_s: float,
        reading: _Reading,
        response: asyncio.Future[Any],
    ) -> None:
        headers, body = {**POST_HEADERS, **self._session, **headers}, write_json(message)
        try:
            async with self._endpoint.open(context, "POST", headers, body, timeout_s) as stream:
                if message["method"] == "initialize" and stream.http.status < 300:
                    session_id = stream.http.headers.get("Mcp-Session-Id")
                    self._session = {"Mcp-Session-Id": session_id} if session_id else {}
                if stream.has_events:
                    await reading.read(stream)
                    return
                answer = self._answer_in(await stream.whole(), message["id"], headers)
                if not response.done():
                    response.set_result(answer)
        except HttpFailure as failure:
            if not (failure.outcome == "lost" and reading.last_id):
                raise

    def _answer_in(self, response: PeerResponse, id: int, sent: Mapping[str, str]) -> Any:
        if response.ok:
            data = response.json(RESULT_DATA)
            return next((one for one in messages_in(data) if "method" not in one), data)
        if response.status in (400, 404):
            body = response.json_object()
            # Treat an error with the request's id as the method's own: the tool may have run.
            error = body.get("error") if str(body.get("id")) == str(id) else None
            blames_session = _SESSION_ERROR.search(response.body)
            if response.status == 404 and self._session:
                expired = bool(blames_session or not error)
            elif "Mcp-Method" in sent and response.status == 400 and _refuses_headers(body):
                expired = True
            else:
                expired = bool(blames_session and not error)
            if expired:
                raise SessionExpired(response.status, response.failure())
            if error:
                return body
        raise self._endpoint.bad_status(response)

    async def _resume(
        self,
        headers: Mapping[str, str],
        timeout_s: float,
        reading: _Reading,
        response: asyncio.Future[Any],
    ) -> None:
        """Read the rest of a broken stream with GET. The request is not sent again."""
        failures = 0
        while failures < MAX_RECONNECTS and not response.done():
            await asyncio.sleep(RECONNECT_S)
            before = reading.last_id
            try:
                if not await self._get(headers, timeout_s, reading):
                    return
                failures = 0
            except HttpFailure as failure:
                if failure.outcome in ("malformed", "too_large"):
                    raise
                failures = failures + 1 if reading.last_id == before else 0

    async def _get(
        self,
        headers: Mapping[str, str],
        timeout_s: float,
        reading: _Reading,
        connected: asyncio.Event | None = None,
    ) -> bool:
        """Read events with one GET, and return whether the server offered any."""
        revision = {name: value for name, value in headers.items() if not name.startswith("Mcp-")}
        headers = revision | self._session | reading.headers
        async with self._endpoint.open(self.context, "GET", headers, None, timeout_s) as stream:
            if connected:
                connected.set()
            if stream.has_events:
                await reading.read(stream)
            return stream.has_events

    async def listen(self, headers: Mapping[str, str]) -> None:
        if not self._session:
            return
        connected, reading = asyncio.Event(), _Reading(self.receiver)

        async def keep_listening() -> None:
            failures = 0
            while failures < MAX_RECONNECTS:
                try:
                    if not await self._get(headers, limits.DAY_S, reading, connected):
                        return
                    failures = 0
                except HttpFailure as failure:
                    # A proxy cuts a quiet stream now and then, which is no reason to give up.
                    failures = 0 if failure.outcome in ("lost", "timeout") else failures + 1
                connected.set()
                await asyncio.sleep(RECONNECT_S)

        self.spawn(keep_listening())
        # Wait for the stream, because a server drops what it sends before there is one.
        with suppress(TimeoutError):
            await asyncio.wait_for(connected.wait(), LISTEN_READY_S)

    async def post(self, message: Message, headers: Mapping[str, str]) -> None:
        headers = {**POST_HEADERS, **self._session, **headers}
        async with self._endpoint.open(
            self.context, "POST", headers, write_json(message)
        ) as stream:
            if not stream.has_events and not (response := await stream.whole()).ok:
                raise self._endpoint.bad_status(response)

    async def close(self, headers: Mapping[str, str]) -> None:
        await super().close(headers)
        if session := self._session:
            self._session = {}
            with suppress(*FAILURES):
                async with self._endpoint.open(
                    self.context, "DELETE", {**headers, **session}, None, DELETE_S
                ):
                    pass


def _refuses_headers(body: Message) -> bool:
    error = body.get("error")
    code = error.get("code") if isinstance(error, dict) else None
    return code in (wire.HEADER_MISMATCH, wire.UNSUPPORTED_VERSION)
