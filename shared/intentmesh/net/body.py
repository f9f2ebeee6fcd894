"""Reads a reply's body: whole, in pieces, or by a function that is called as the pieces arrive."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError

from intentmesh.net.exchange import HttpFailure, reply_too_large
from intentmesh_core.model import limits

# uvloop raises RuntimeError for a socket that was closed under it.
FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, ValueError, RuntimeError)
TURN_BYTES = 64 * 1024  # after `feed` has given this much, other work gets a turn


def after_sending(error: Exception) -> HttpFailure:
    if isinstance(error.__cause__, ContentEncodingError):
        return HttpFailure("malformed", "The reply's Content-Encoding could not be decoded.")
    if isinstance(error, HttpProcessingError):
        return HttpFailure("malformed", "The reply is not valid HTTP.")
    return HttpFailure("lost", "The connection closed before a whole reply came.")


class WatchedProtocol(ResponseHandler):
    """aiohttp's end of one connection, which also reports each input once it has parsed it."""

    on_input: Callable[[], None] | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data and self.on_input:  # with no data, it is aiohttp resuming in the course of a read
            self.on_input()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_input:
            self.on_input()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this after every read, and would run its parser again for nothing.
        if self._reading_paused:
            super().resume_reading(resume_parser)


class HttpStream:
    """A reply whose body is still to be read. Reading it raises only `HttpFailure`."""

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        content: aiohttp.StreamReader,
        protocol: WatchedProtocol,
    ) -> None:
        self.status, self.headers, self._content = status, headers, content
        self._protocol = protocol

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body as it arrives, with no limit on its size."""
        try:
            while chunk := await self._content.readany():
                yield chunk
        except FAILURES as error:
            raise after_sending(error) from None

    async def feed(self, take: Callable[[bytes], bool]) -> bool:
        """Give `take` the body as it arrives, until it returns True. Returns False at the end.

        `take` runs in the loop's callback for the socket, so a piece wakes no task. What it raises
        is raised here.
        """
        content, protocol = self._content, self._protocol
        if content is aiohttp.EMPTY_PAYLOAD:  # which has no buffer
            return False
        loop = asyncio.get_running_loop()
        ended: asyncio.Future[bool] = loop.create_future()
        given = 0

        def next_turn() -> None:
            nonlocal given
            given = 0
            on_input()

        def on_input() -> None:
            nonlocal given
            if ended.done() or given >= TURN_BYTES:
                return
            try:
                while content._buffer or content.exception():
                    if take(piece := self._read_buffered()):
                        ended.set_result(True)
                        return
                    if (given := given + len(piece)) >= TURN_BYTES:
                        loop.call_soon(next_turn)
                        return
                if content.is_eof():
                    ended.set_result(False)
                elif protocol.transport is None:
                    raise after_sending(ConnectionResetError())
            except Exception as error:
                ended.set_exception(error)

        on_input()
        if ended.done():  # the connection may be back in the pool, and another request's by now
            return ended.result()
        protocol.on_input = on_input
        try:
            return await ended
        finally:
            if protocol.on_input is on_input:
                protocol.on_input = None

    def _read_buffered(self) -> bytes:
        try:
            return self._content.read_nowait(TURN_BYTES)
        except FAILURES as error:
            raise after_sending(error) from None

    async def read(self) -> bytes:
        """Read up to the size limit. That also stops a zip bomb, as aiohttp inflates on demand."""
        chunks: list[bytes] = []
        size = 0
        try:
            while chunk := await self._content.readany():
                size += len(chunk)
                if size > limits.REPLY_BYTES:
                    raise reply_too_large()
                chunks.append(chunk)
        except FAILURES as error:
            raise after_sending(error) from None
        return b"".join(chunks)
