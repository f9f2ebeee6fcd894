"""Cuts off clients that leave their responses unread, which would otherwise stay in memory.

Nothing is lost by that: the work goes on, and its answer and events can be asked for again.
"""

import asyncio
from dataclasses import dataclass

from intentmesh_core.model import limits

_CHECKS = 10  # within `limits.UNREAD_S`


@dataclass(slots=True)
class _Waiting:
    size: int  # in memory
    unsent: int  # at the last check
    timer: asyncio.TimerHandle
    idle_checks: int = 0


class UnreadOutput:
    """The connections whose output is waiting for their clients."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Transport, _Waiting] = {}  # the longest waiting first
        self._bytes = 0

    def watch(self, transport: asyncio.Transport, last_write: int = 0) -> None:
        """Call this when a connection has output that the system has no room for.

        The whole of its last write counts, since that is kept until its last byte has gone.
        """
        self.forget(transport)
        if unsent := transport.get_write_buffer_size():
            size = max(unsent, last_write)
            self._waiting[transport] = _Waiting(size, unsent, self._check_later(transport))
            self._bytes += size
        while self._bytes > limits.UNREAD_BYTES:
            self._cut_off(next(iter(self._waiting)))

    def forget(self, transport: asyncio.Transport) -> None:
        if waiting := self._waiting.pop(transport, None):
            self._bytes -= waiting.size
            waiting.timer.cancel()

    def _check_later(self, transport: asyncio.Transport) -> asyncio.TimerHandle:
        loop = asyncio.get_running_loop()
        return loop.call_later(limits.UNREAD_S / _CHECKS, self._check, transport)

    def _check(self, transport: asyncio.Transport) -> None:
        waiting, unsent = self._waiting[transport], transport.get_write_buffer_size()
        waiting.idle_checks = waiting.idle_checks + 1 if unsent == waiting.unsent else 0
        if waiting.idle_checks >= _CHECKS:
            self._cut_off(transport)
        else:
            waiting.unsent, waiting.timer = unsent, self._check_later(transport)

    def _cut_off(self, transport: asyncio.Transport) -> None:
        self.forget(transport)
        transport.abort()  # `close` would wait for the client to read
