"""Keeps one caller's large bodies from taking a process that others share.

Parsing a body holds up every other request in the process. While other callers are sending, one
caller's large bodies therefore go one at a time, with a pause after each that was slow to parse.
"""

import asyncio
import time
from weakref import WeakValueDictionary

PACED_BYTES = 256 * 1024
FREE_S = 0.005  # this much parsing earns no pause
PAUSE_FACTOR = 9  # so that a caller's parsing gets about a tenth of the process
RECENT_S = 1.0  # another caller counts as sending for this long after its last request


class BodyPacer:
    def __init__(self) -> None:
        self._last_sent: dict[str, float] = {}  # of the last two callers to send, oldest first
        self._paused_until: dict[str, float] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def before_parsing(self, caller: str, size: int) -> None:
        """Wait for the caller's turn. What its task does until it next waits counts as parsing."""
        self._last_sent.pop(caller, None)
        self._last_sent[caller] = time.monotonic()
        if len(self._last_sent) > 2:
            del self._last_sent[next(iter(self._last_sent))]
        if size <= PACED_BYTES:
            return
        async with self._locks.setdefault(caller, asyncio.Lock()):
            pause_s = self._paused_until.pop(caller, 0) - time.monotonic()
            if pause_s > 0 and self._others_are_sending(caller):
                await asyncio.sleep(pause_s)
            asyncio.get_running_loop().call_soon(self._pause, caller, time.thread_time())

    def _others_are_sending(self, caller: str) -> bool:
        since = time.monotonic() - RECENT_S
        return any(name != caller and at > since for name, at in self._last_sent.items())

    def _pause(self, caller: str, began: float) -> None:
        if (slow_s := time.thread_time() - began - FREE_S) > 0:
            self._paused_until[caller] = time.monotonic() + PAUSE_FACTOR * slow_s
