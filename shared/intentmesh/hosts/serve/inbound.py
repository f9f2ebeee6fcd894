"""uvicorn's HTTP parser, with the bounds on size and time that it leaves to a proxy."""

import asyncio
from contextlib import suppress
from typing import cast

import httptools
from starlette.responses import Response
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from intentmesh.api.endpoint import respond_error
from intentmesh.api.sse import WRITE_NOW
from intentmesh.hosts.serve.unread import UnreadOutput
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.errors import MeshError, invalid

# After a refusal, input is discarded for this long before closing. Closing with unread bytes resets
# the connection, and the client would never see the refusal.
LINGER_S = 2.0
UNREAD_AT_EXIT_S = 3  # how long, in all, a server that is stopping waits for a client to read


def _head_too_large() -> MeshError:
    message = f"The URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes. Trim them."
    return MeshError("invalid", "too_large", message, http=431)


def _not_http() -> MeshError:
    return invalid("bad_http", "The request is not valid HTTP/1.1. Check the client.")


def _too_many_requests() -> Response:
    message = (
        f"This instance is at its limit of {limits.OPEN_REQUESTS:,} open requests and streams. "
        "Nothing ran. Send the request again."
    )
    return respond_error(MeshError("no_route", "overloaded", message, retry_after_s=1))


class _ResponseTransport:
    """What uvicorn writes one response to. It sends head and body together, and closes gracefully.

    uvicorn writes the two apart, which costs a system call and wakes the client twice.
    """

    def __init__(self, http: "BoundedHttp") -> None:
        self._http, self.is_closing = http, http.transport.is_closing
        self._pending: list[bytes] = []
        self._is_streaming = False  # the head has gone out, so nothing is held back any more

    def write(self, data: bytes) -> None:
        self._http.last_write = len(data)
        if self._is_streaming:
            if not self.is_closing():
                self._http.transport.write(data)
            return
        self._pending.append(data)
        if len(self._pending) > 1:
            self._flush()
        else:
            self._http.loop.call_soon(self._flush)  # in case nothing follows at once

    def write_chunk(self, body: bytes) -> bool:
        """Add to a chunked body that is under way, if there is room. See `WRITE_NOW`."""
        http = self._http
        if not self._is_streaming or http.flow.write_paused or http.refused or self.is_closing():
            return False
        http.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        return True

    def close(self) -> None:
        self._flush()
        self._http.close_gracefully()

    def _flush(self) -> None:
        if self._pending and not self.is_closing():  # uvloop raises on a closed transport
            self._http.transport.writelines(self._pending)
        self._pending, self._is_streaming = [], True


class BoundedHttp(HttpToolsProtocol):
    """One connection. It refuses a request whose head is too large, or that arrives too slowly."""

    _buffered = 0  # bytes read since the parser last finished a head or passed on some body
    _receiving = False  # a request has begun and is not whole yet
    refused = False  # nothing more is read, and nothing more may be written
    _declining = False
    _timer: asyncio.TimerHandle | None = None
    last_write = 0  # its size in bytes
    _unread = UnreadOutput()  # of all the connections of this process

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._unread.forget(self.transport)
        super().connection_lost(exc)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Stay open for a client that closed its side after sending, and waits for the answer.

        That looks the same as hanging up, which is how an MCP client cancels a call.
        """
        if self._receiving or self.refused or not self._answering():
            return False
        if self.cycle.response_started or b"mcp-protocol-version" in dict(self.headers):
            return False
        self.cycle.keep_alive = False
        return True

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread.watch(self.transport, self.last_write)

    def resume_writing(self) -> None:
        self._unread.forget(self.transport)
        super().resume_writing()

    def timeout_keep_alive_handler(self) -> None:
        if not self.transport.is_closing():
            self._close()

    def data_received(self, data: bytes) -> None:
        if self.refused:
            return
        self._buffered += len(data)
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse(_not_http())
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        if self._buffered > limits.HEAD_BYTES:
            self._refuse(_head_too_large())
        elif self._buffered or self._receiving:
            self._start_timer()

    def on_headers_complete(self) -> None:
        if self._buffered > limits.HEAD_BYTES:  # the same read may have brought some of the body
            size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
            if size > limits.HEAD_BYTES:
                self._refuse(_head_too_large())
                raise OverflowError  # stops the parser
        if not self.parser.should_upgrade():
            app = self.app
            if len(self.tasks) >= limits.OPEN_REQUESTS and self.url != b"/healthz":
                self.app = _too_many_requests()
            super().on_headers_complete()
            self.app = app
            self._buffered, self._receiving = 0, True
            response = _ResponseTransport(self)
            self.cycle.transport = cast(asyncio.Transport, response)
            cast(Scope, self.scope)[WRITE_NOW] = response.write_chunk

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._receiving:
            self._buffered, self._receiving = 0, False
            self._stop_timer()
            super().on_message_complete()

    def shutdown(self) -> None:
        super().shutdown()
        self._abort_unless_read(UNREAD_AT_EXIT_S)

    def _abort_unless_read(self, seconds_left: int) -> None:
        """Drop a client that leaves its answer unread. Time without output does not count."""
        if self not in self.connections:
            return
        if seconds_left == 0:
            self.transport.abort()
        else:
            is_behind = self.transport.get_write_buffer_size() > 0
            self.loop.call_later(1, self._abort_unless_read, seconds_left - is_behind)

    def close_gracefully(self) -> None:
        """Close the connection, lingering first if the client is still sending its request."""
        if self._receiving:
            self._linger()
        else:
            self._close()

    def _close(self) -> None:
        """Close once the rest of the output has gone, which may be too little to pause writing."""
        if not self.flow.write_paused:
            self._unread.watch(self.transport)
        self.transport.close()

    def _decline_upgrade(self, rest: bytes) -> None:
        """Read the request again without its offer of HTTP/2, which made the parser skip its body.

        Java's own client makes that offer with every request over plain HTTP.
        """
        kept = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers) or self._declining:  # CONNECT, or an offer pipelined
            self._refuse(_not_http())
            return
        line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        self.parser, self._buffered, self._declining = httptools.HttpRequestParser(self), 0, True
        self.data_received(b"".join([line, *kept, b"\r\n", rest]))
        self._declining = False

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = self.loop.call_later(limits.ARRIVAL_S, self._on_timeout)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _on_timeout(self) -> None:
        self._timer = None
        if self.pipeline or (not self._receiving and self._answering()):
            self._start_timer()  # wait again, so as not to cut off an earlier request
        elif self._buffered or self._receiving:
            message = (
                f"The request did not arrive within the limit of {limits.ARRIVAL_S:g} s. "
                "Send it again."
            )
            self._refuse(MeshError("invalid", "too_slow", message, http=408))
        else:
            self.transport.close()

    def _answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _refuse(self, error: MeshError) -> None:
        if self.refused or self.transport.is_closing():
            return
        if not (self._receiving and self.cycle.response_started):
            body = Answer.refusal(error).model_dump_json().encode()
            head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
            self.transport.write(STATUS_LINE[error.http] + head % len(body) + b"\r\n\r\n" + body)
        if self._answering():
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._linger()

    def _linger(self) -> None:
        self.refused = True
        self.flow.resume_reading()
        with suppress(OSError):  # the client has gone already
            self.transport.write_eof()
        self._stop_timer()
        self._timer = self.loop.call_later(LINGER_S, self.transport.close)
