"""A pool of aiohttp connections that knows whether a failed request can have been sent."""

import asyncio
import errno
import math
import re
import select
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http_exceptions import ContentEncodingError, HttpProcessingError
from yarl import URL

from intentmesh.net.exchange import HttpFailure, reply_too_large
from intentmesh.ports import send_deadline
from intentmesh_core.model import limits
from intentmesh_core.model.addresses import is_public

# Close idle connections before the server does (gunicorn waits 2 s, uvicorn and Node 5 s). A
# request sent just as the server closes cannot be told from one that ran and lost its reply.
KEEP_ALIVE_S = 1.0
# A connection is not reused past this age, so that a busy peer's change of address is noticed.
MAX_AGE_S = 30.0
CONNECT_S = 5.0
TCP_KEEPALIVE_S = 60
# A connect timeout shorter than this does not count against the peer.
FAIR_CONNECT_S = 0.5

# A URL that is already encoded is sent as written, since decoding would break a signature on it.
_ENCODED = re.compile(r"https?://[\w.~:/?#@!$&'()*+,;=%\[\]-]+", re.ASCII)
# uvloop raises RuntimeError for a socket that was closed under it.
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, ValueError, RuntimeError)
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}

# Whether this task's request has been given a connection. Until then, no byte of it has left.
_connected: ContextVar[bool] = ContextVar("connected")


class Pool:
    def __init__(self, *, public_only: bool) -> None:
        self._public_only = public_only
        self._session = aiohttp.ClientSession(
            connector=_Connector(public_only=public_only),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "intentmesh"},
        )
        # aiohttp would send a GET, PUT or DELETE again after a reset, and has no public switch.
        self._session._retry_connection = False

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_s: float,
        ca: ssl.SSLContext | None,
    ) -> AsyncIterator["HttpStream"]:
        """Send once, and give the reply's head. `timeout_s` also covers the caller's block."""
        if timeout_s <= 0:
            raise HttpFailure("unsendable", "No time was left to send the request.")
        connect_s = min(
            CONNECT_S, send_deadline.share_of(timeout_s)
        )  # the rest is for another peer
        _connected.set(False)
        response = None
        try:
            async with (
                asyncio.timeout(timeout_s) as limit,
                self._session.request(
                    method,
                    URL(url, encoded=bool(_ENCODED.fullmatch(url))),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    ssl=ca or True,
                    timeout=aiohttp.ClientTimeout(connect=connect_s, ceil_threshold=math.inf),
                ) as response,
            ):
                yield HttpStream(response)
        except _FAILURES as error:
            if response is not None and not limit.expired():
                raise  # the caller's own error, since `HttpStream` raises only `HttpFailure`
            if response is None and not _connected.get():
                raise self._before_sending(error, connect_s) from None
            if isinstance(error, TimeoutError):
                message = f"No whole reply came within {timeout_s:.3g} s."
                raise HttpFailure("timeout", message) from None
            raise _after_sending(error) from None

    async def close(self) -> None:
        await self._session.close()

    def _before_sending(self, error: Exception, connect_s: float) -> HttpFailure:
        code = getattr(error, "errno", None)
        if isinstance(error, TimeoutError):
            return HttpFailure(
                "refused" if connect_s >= FAIR_CONNECT_S else "unsendable",
                f"No connection was made within {connect_s:.3g} s.",
            )
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return HttpFailure("refused", "The host name did not resolve.")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return HttpFailure("refused", "The TLS certificate is not trusted for this host.")
        if isinstance(error, aiohttp.ClientSSLError):
            return HttpFailure("refused", "The TLS handshake failed.")
        if isinstance(error, ValueError):
            return HttpFailure("unsendable", "The URL is not valid.")
        if code == errno.EACCES and self._public_only:
            return HttpFailure(
                "unsendable",
                "The host name resolves to an address that is not public. An operator can add "
                "its origin to policy.allow_origins.",
            )
        if code in _OUT_OF_RESOURCES:
            return HttpFailure("unsendable", "The mesh is out of sockets. Raise its file limit.")
        return HttpFailure("refused", "No connection could be made.")


def _after_sending(error: Exception) -> HttpFailure:
    if isinstance(error.__cause__, ContentEncodingError):
        return HttpFailure("malformed", "The reply's Content-Encoding could not be decoded.")
    if isinstance(error, aiohttp.ClientResponseError):
        return HttpFailure("malformed", "The reply is not valid HTTP.")
    return HttpFailure("lost", "The connection closed before a whole reply came.")


class HttpStream:
    """A reply whose body is still to be read. Reading it raises only `HttpFailure`."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._content = response.content

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body as it arrives, with no limit on its size."""
        try:
            while chunk := await self._content.readany():
                yield chunk
        except _FAILURES as error:
            raise _after_sending(error) from None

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
        except _FAILURES as error:
            raise _after_sending(error) from None
        return b"".join(chunks)


class _Connector(aiohttp.TCPConnector):
    """Never hands out a pooled connection that the other side can be seen to have closed."""

    def __init__(self, *, public_only: bool) -> None:
        super().__init__(
            limit=0,
            keepalive_timeout=KEEP_ALIVE_S,
            socket_factory=_public_socket if public_only else _socket,
        )
        # Idle time is by the wall clock, since the monotonic one stops on a suspended host.
        self._idle_since: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._opened_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        while self._is_stale(connection := await super().connect(*args, **kwargs)):
            connection.close()
        protocol = connection.protocol
        self._opened_at.setdefault(protocol, time.time())
        connection.add_callback(lambda: self._idle_since.update({protocol: time.time()}))
        _connected.set(True)
        return connection

    def _is_stale(self, connection: Connection) -> bool:
        idle_since = self._idle_since.get(connection.protocol)
        if idle_since is None or connection.transport is None:
            return False
        if time.time() - self._opened_at[connection.protocol] > MAX_AGE_S:
            return True
        sock = connection.transport.get_extra_info("socket")  # gone, if TLS is shutting down
        if sock is None or sock.fileno() < 0 or time.time() - idle_since > KEEP_ALIVE_S:
            return True
        # An idle socket that is readable has been closed by the server. Ask the kernel, because
        # a loop that was busy, or frozen between Lambda invocations, has not noticed yet.
        poller = select.poll()
        poller.register(sock.fileno(), select.POLLIN)
        return bool(poller.poll(0))


def _public_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Refuse an address that is not public. Checking after the lookup stops DNS rebinding."""
    if not is_public(address[4][0]):
        raise PermissionError(errno.EACCES, "not a public address")
    return _socket(address)


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket that sends TCP keep-alives, so that a NAT does not drop a long, silent call."""
    family, kind, protocol, _, _ = address
    made = socket.socket(family, kind, protocol)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":  # whose default is two hours
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, TCP_KEEPALIVE_S)
    return made
