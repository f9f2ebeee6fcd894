"""One background event loop, which owns every client's connections.

So a client belongs to no thread and no event loop of its user's: it can be made at import, shared
by threads, used in one `asyncio.run` after another, and inherited by a forked worker.
"""

import asyncio
import atexit
import os
import selectors
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from aiohttp import ClientSession

T = TypeVar("T")


class _Loop:
    def __init__(self) -> None:
        # Use poll, not epoll. A forked child shares its parent's epoll set, so closing a socket
        # in the child would stop the parent's events for it.
        kind = selectors.SelectSelector if sys.platform == "win32" else selectors.PollSelector
        self.loop = asyncio.SelectorEventLoop(kind())
        self.sessions: dict[object, ClientSession] = {}
        threading.Thread(target=self.loop.run_forever, name="intentmesh", daemon=True).start()

    async def close(self) -> None:
        while self.sessions:
            await self.sessions.popitem()[1].close()


# One loop for each process id, because a forked child has its parent's loop but not its thread.
_loops: dict[int, _Loop] = {}
_starting: dict[int, threading.Lock] = {}


def _process_loop() -> _Loop:
    pid = os.getpid()
    if pid not in _loops:
        with _starting.setdefault(pid, threading.Lock()):
            if pid not in _loops:
                _loops[pid] = _Loop()
    return _loops[pid]


def sessions() -> "dict[object, ClientSession]":
    """This process's connection pools. Only the background loop may use them."""
    return _process_loop().sessions


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _process_loop().loop)


def block_on(work: Coroutine[Any, Any, T]) -> T:
    future = start(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, nothing more is sent


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is _process_loop().loop:
        return await work
    return await asyncio.wrap_future(start(work))


def release(owner: object) -> Future[None] | None:
    """Start closing one owner's connections."""
    background = _loops.get(os.getpid())
    session = background.sessions.pop(owner, None) if background else None
    return start(session.close()) if session else None


@atexit.register
def _close_all() -> None:
    for pid, background in _loops.items():
        if pid == os.getpid():
            block_on(background.close())
        else:  # its connections are the parent's to close
            background.loop.set_exception_handler(lambda loop, context: None)
