"""Opens and reuses connections, and keeps guarded requests to public addresses."""

import errno
import select
import socket
import sys
import time
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from intentmesh.net.body import WatchedProtocol
from intentmesh_core.model.addresses import is_public

# Close idle connections before the server does (gunicorn waits 2 s, uvicorn and Node 5 s). A
# request sent just as the server closes cannot be told from one that ran and lost its reply.
KEEP_ALIVE_S = 1.0
# A connection is not reused past this age, so that a busy peer's change of address is noticed.
MAX_AGE_S = 30.0
TCP_KEEPALIVE_S = 60


class Connector(aiohttp.TCPConnector):
    """Never hands out a pooled connection that the other side can be seen to have closed."""

    def __init__(self, *, public_only: bool) -> None:
        super().__init__(
            limit=0,
            keepalive_timeout=KEEP_ALIVE_S,
            socket_factory=_public_socket if public_only else _socket,
        )
        self._factory = partial(WatchedProtocol, loop=self._loop)  # type: ignore[assignment]
        # Idle time is by the wall clock, since the monotonic one stops on a suspended host.
        self._idle_since: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._opened_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        while self._is_stale(connection := await super().connect(*args, **kwargs)):
            connection.close()
        protocol = connection.protocol
        self._opened_at.setdefault(protocol, time.time())
        connection.add_callback(partial(self._note_idle, protocol))
        return connection

    def _note_idle(self, protocol: object) -> None:
        self._idle_since[protocol] = time.time()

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
