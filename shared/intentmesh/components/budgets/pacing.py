"""Keeps one caller's large bodies from taking a process that others share.

Parsing a body holds up every other request in the process. While other callers are sending, one
caller's large bodies therefore go one at a time, with a pause after each that was slow to parse.
The slowest step, making a payload's canonical form, gives way to other work as it goes.
"""

import asyncio
import time
from typing import Any
from weakref import WeakValueDictionary

from intentmesh_core.model.decimals import RawJson

PACED_BYTES = 256 * 1024
FREE_S = 0.005  # this much parsing earns no pause
PAUSE_FACTOR = 9  # so that a caller's parsing gets about a tenth of the process
CANONICAL_AT_ONCE = 2  # each may take 150 MB. A caller gets one, so a flood leaves the other free.
RECENT_S = 1.0  # another caller counts as sending for this long after its last request


class BodyPacer:
    def __init__(self) -> None:
        self._last_sent: dict[str, float] = {}  # of the last two callers to send, oldest first
        self._paused_until: dict[str, float] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._canonical_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._canonical_slots = asyncio.Semaphore(CANONICAL_AT_ONCE)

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

    async def with_canonical(self, caller: str, value: Any) -> Any:
        """`value`, ready to be fingerprinted and sent on. Only `RawJson` takes any work."""
        if type(value) is not RawJson or value.canonical:
            return value
        from intentmesh_core.model.payloads.canonical import in_steps

        async with self._canonical_locks.setdefault(caller, asyncio.Lock()), self._canonical_slots:
            steps = in_steps(value)
            while True:
                try:
                    next(steps)
                except StopIteration as end:
                    return end.value
                await asyncio.sleep(0)

    def _others_are_sending(self, caller: str) -> bool:
        since = time.monotonic() - RECENT_S
        return any(name != caller and at > since for name, at in self._last_sent.items())

    def _pause(self, caller: str, began: float) -> None:
        if (slow_s := time.thread_time() - began - FREE_S) > 0:
            self._paused_until[caller] = time.monotonic() + PAUSE_FACTOR * slow_s
