"""Has a worker process read a body of many values, so that the event loop need not parse it.

The payload or result comes back as `RawJson`. Whenever a method returns None, its caller parses
the body itself, so a worker that is busy, slow or dead costs time and loses nothing.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from intentmesh.components.worker_pool import WorkerPool
from intentmesh_core.model.decimals import RawJson, load_json

# A body with fewer values is parsed in a few milliseconds, however long its strings are.
MANY_VALUES = 20_000
WORKERS = 2  # each caller uses one at a time, so that a flood leaves one for the others
TIMEOUT_S = 5.0
SHORTEST_WAIT_S = 1.0  # a reply whose attempt has little time left is parsed at once


class SplitBody(NamedTuple):
    data: Any  # the decoded body, with `RawJson` in one field
    fingerprint: str  # of an envelope


class LargeJsonReader:
    def __init__(self) -> None:
        self.enabled = False  # set by a host whose process serves many requests at once
        self._workers = WorkerPool("intentmesh.components.large_json.worker")
        self._free = asyncio.Semaphore(WORKERS)
        self._caller_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read_envelope(self, caller: str, body: bytes) -> SplitBody | None:
        """A request with its `payload` unparsed."""
        if self._is_for_worker(body):
            with suppress(OSError):  # a timeout, or a worker that cannot start
                async with self._turn(caller), asyncio.timeout(TIMEOUT_S):
                    return await self._split(body, "payload")
        return None

    async def read_reply(self, caller: str, body: bytes, field: str, left_s: float) -> Any:
        """A peer's reply with `field` unparsed. It takes at most half of `left_s`."""
        wait_s = min(left_s / 2, TIMEOUT_S)
        if wait_s >= SHORTEST_WAIT_S and self._is_for_worker(body):
            with suppress(OSError):
                async with asyncio.timeout(wait_s), self._turn(caller):
                    found = await self._split(body, field)
                return found and (found.data[field] if field == "-" else found.data)
        return None

    async def close(self) -> None:
        await self._workers.close()

    def _is_for_worker(self, body: bytes) -> bool:
        return self.enabled and len(body) > MANY_VALUES and body.count(b",") > MANY_VALUES

    @asynccontextmanager
    async def _turn(self, caller: str) -> AsyncIterator[None]:
        async with self._caller_locks.setdefault(caller, asyncio.Lock()), self._free:
            yield

    async def _split(self, body: bytes, field: str) -> SplitBody | None:
        job = b"%b %d\n%b" % (field.encode(), len(body), body)
        value, around, fingerprint = await self._workers.run(job, _read_parts) or [b""] * 3
        if len(value) <= len(around):  # the bulk is elsewhere, and must be parsed in any case
            return None
        return SplitBody(load_json(around) | {field: RawJson(value)}, fingerprint.decode())


async def _read_parts(answer: asyncio.StreamReader) -> list[bytes]:
    try:
        sizes = (await answer.readuntil()).split()
        return [await answer.readexactly(int(size)) for size in sizes]
    except asyncio.IncompleteReadError:
        return []
