"""A pool of aiohttp connections that knows whether a failed request can have been sent.

It uses aiohttp's connector, writer and parser without `ClientSession`, which resends some requests
after a reset, does not say whether one was sent, and nearly doubles the cost of a call. These
parts may change between minor versions, so pyproject.toml allows only one.
"""

import asyncio
import errno
import math
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http_writer import StreamWriter
from yarl import URL

from intentmesh.net.body import FAILURES, HttpStream, WatchedProtocol, after_sending
from intentmesh.net.connector import Connector
from intentmesh.net.exchange import HttpFailure
from intentmesh.ports import send_deadline

CONNECT_S = 5.0
TARGETS_KEPT = 1024
# A connect timeout shorter than this does not count against the peer.
FAIR_CONNECT_S = 0.5

# A URL that is already encoded is sent as written, since decoding would break a signature on it.
_ENCODED = re.compile(r"https?://[\w.~:/?#@!$&'()*+,;=%\[\]-]+", re.ASCII)
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}


class Pool:
    def __init__(self, *, public_only: bool) -> None:
        self._public_only = public_only
        self._connector = Connector(public_only=public_only)
        self._target = lru_cache(TARGETS_KEPT)(_target)

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_s: float,
        ca: ssl.SSLContext | None,
    ) -> AsyncIterator[HttpStream]:
        """Send once, and give the reply's head. `timeout_s` also covers the caller's block."""
        if timeout_s <= 0:
            raise HttpFailure("unsendable", "No time was left to send the request.")
        # Leave the rest of the time for another peer.
        connect_s = min(CONNECT_S, send_deadline.share_of(timeout_s))
        connection = stream = None  # until there is a connection, no byte has left
        try:
            async with asyncio.timeout(timeout_s) as limit:
                target = self._target(url, ca)
                connecting = aiohttp.ClientTimeout(connect=connect_s, ceil_threshold=math.inf)
                connection = await self._connector.connect(target, [], connecting)
                stream = await _exchange(connection, method, target, headers, body)
                yield stream
        except FAILURES as error:
            if stream is not None and not limit.expired():
                raise  # the caller's own error, since `HttpStream` raises only `HttpFailure`
            if connection is None:
                raise self._before_sending(error, connect_s) from None
            if isinstance(error, TimeoutError):
                message = f"No whole reply came within {timeout_s:.3g} s."
                raise HttpFailure("timeout", message) from None
            raise after_sending(error) from None
        finally:
            if connection:
                connection.close()  # this does nothing once a whole reply has released it

    async def close(self) -> None:
        await self._connector.close()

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


def _target(url: str, ca: ssl.SSLContext | None) -> aiohttp.ClientRequest:
    """A request that is never sent. It says where to connect, and holds the default headers."""
    parsed = URL(url, encoded=bool(_ENCODED.fullmatch(url)))
    if parsed.scheme not in ("http", "https"):
        raise ValueError
    headers, loop = {"User-Agent": "intentmesh"}, asyncio.get_running_loop()
    return aiohttp.ClientRequest("GET", parsed, headers=headers, loop=loop, ssl=ca or True)


async def _exchange(
    connection: Connection,
    method: str,
    target: aiohttp.ClientRequest,
    headers: Mapping[str, str],
    body: bytes | None,
) -> HttpStream:
    """Write a request, and wait for the head of its reply."""
    protocol, transport = connection.protocol, connection.transport
    if not isinstance(protocol, WatchedProtocol) or transport is None:
        raise ConnectionResetError
    fields = target.headers.copy()
    fields.update(headers)
    fields.popall("Transfer-Encoding", None)
    if body is not None or method != "GET":
        fields["Content-Length"] = str(len(body or b""))
    protocol.set_response_params(read_until_eof=True)
    writer = StreamWriter(protocol, target.loop)
    await writer.write_headers(f"{method} {target.url.raw_path_qs} HTTP/1.1", fields)
    await writer.write(body or b"", drain=False)  # a refusal may come before the body is taken
    head, content = await protocol.read()
    while 100 <= head.code < 200 and head.code != 101:  # an interim reply, such as Early Hints
        head, content = await protocol.read()
    if transport.get_write_buffer_size():
        protocol.force_close()
    content.on_eof(connection.release)
    return HttpStream(head.code, head.headers, content, protocol)
