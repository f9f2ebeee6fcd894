"""The work on SQLite's write-ahead log that waits for the disk: flushes and checkpoints.

Both run in one thread, so a slow disk delays the writes that need it and nothing else.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import cast

# The loop waits this long for a flush before it turns to other work. On a fast disk, that is
# quicker than being woken later.
FAST_FLUSH_S = 0.002
# It does not wait if the last flush ended this recently, as it then likely has other work.
BUSY_S = 0.005
# The log is copied into the file once writes pause, so that a plain copy of an idle file is whole.
IDLE_S = 1.0
LONGEST_LAG_S = 10.0
LOG_BYTES = 28 * 1024 * 1024  # and at this size, which delays one call in several hundred
_SIZE_CHECK_COMMITS = 32

_flush = getattr(os, "fdatasync", os.fsync)  # macOS has no fdatasync


class _DiskTask:
    """One piece of work for the thread. A `ThreadPoolExecutor` would add 30 us to each call."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._wakers: list[Callable[[], object]] = []
        self._queued, self._running = threading.Lock(), threading.Lock()
        self._queued.acquire()
        self._running.acquire()
        self.done = False
        self.error: OSError | None = None

    def run(self) -> None:
        self._queued.release()
        try:
            self._work()
        except OSError as error:
            self.error = error
        self.done = True
        for wake in self._wakers:
            with suppress(RuntimeError):  # its loop has closed
                wake()
        self._running.release()

    def let_start(self) -> None:
        """Block until the thread has this task. It needs the interpreter's lock to get that far."""
        self._queued.acquire(timeout=FAST_FLUSH_S)

    async def wait(self, *, block_s: float = 0) -> None:
        """Wait for the end, without yielding to the loop for the first `block_s`."""
        if self.done or self._running.acquire(timeout=block_s):
            return
        ended = asyncio.Event()
        self._wakers.append(partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set))
        if not self.done:
            await ended.wait()


def _run_all(tasks: SimpleQueue[_DiskTask | None]) -> None:
    while task := tasks.get():
        task.run()


class WriteAheadLog:
    def __init__(self, database: Path, connect: Callable[[], sqlite3.Connection]) -> None:
        # Keeping the log open is safe: it carries no locks, and stays while a connection is open.
        self._file = open(f"{database}-wal", "r+b", buffering=0)  # noqa: SIM115, PTH123
        self._db = connect()  # used by the thread only
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        self._tasks: SimpleQueue[_DiskTask | None] = SimpleQueue()
        self._thread = threading.Thread(target=_run_all, args=[self._tasks], daemon=True)
        self._thread.start()
        self._requested = self._flushed = 0  # calls of `flush`, and how many of them are done
        self._flushing: _DiskTask | None = None
        self._disk_is_fast = True
        self._flushed_at = self._block_s = 0.0
        self._commits = 0
        self._timer: asyncio.TimerHandle | None = None
        self._checkpointing: _DiskTask | None = None
        self._size_limit = LOG_BYTES
        self._is_ahead = False  # whether the log may hold writes that the file lacks

    async def flush(self) -> None:
        """Make every commit so far durable. Writers that wait together share a flush."""
        self._requested += 1
        wanted = self._requested
        await asyncio.sleep(0)
        await self._until_flushed(wanted, None)

    def start_flush(self) -> Callable[[], Awaitable[None]]:
        """Like `flush`, but return at once, with a function that waits for its end."""
        self._requested += 1
        task = None
        is_idle = (self._flushing is None or self._flushing.done) and not self.is_checkpointing
        if is_idle and not self._file.closed:
            task = self._submit_flush()
            task.let_start()
        return partial(self._until_flushed, self._requested, task)

    async def _until_flushed(self, wanted: int, own: _DiskTask | None) -> None:
        """Wait for flush number `wanted`. Only the writer that started a task blocks for it."""
        while self._flushed < wanted or own:
            if own is None and (self._flushing is None or self._flushing.done):
                own = self._submit_flush()
            task = own or cast(_DiskTask, self._flushing)
            await task.wait(block_s=self._block_s if own else 0)
            if task.error:
                raise task.error
            own = None

    def _submit_flush(self) -> _DiskTask:
        is_busy = time.monotonic() - self._flushed_at < BUSY_S
        self._block_s = FAST_FLUSH_S if self._disk_is_fast and not is_busy else 0
        self._flushing = self._submit(partial(self._flush_up_to, self._requested))
        return self._flushing

    def _submit(self, work: Callable[[], None]) -> _DiskTask:
        if self._file.closed:
            raise OSError("it is closed")
        self._tasks.put(task := _DiskTask(work))
        return task

    def _flush_up_to(self, requested: int) -> None:
        start = time.monotonic()
        _flush(self._file.fileno())
        self._flushed_at = time.monotonic()
        self._disk_is_fast = self._flushed_at - start < FAST_FLUSH_S
        self._flushed = requested

    @property
    def is_checkpointing(self) -> bool:
        return self._checkpointing is not None and not self._checkpointing.done

    async def wait_for_checkpoint(self) -> None:
        """Wait until a write is sure not to be the first after a checkpoint, which flushes."""
        while self._checkpointing and not self._checkpointing.done:
            await self._checkpointing.wait()

    def committed(self) -> None:
        """Note a commit that changed something, and arrange its checkpoint."""
        self._is_ahead = True
        self._commits += 1
        if self._commits % _SIZE_CHECK_COMMITS == 0 and self._size() > self._size_limit:
            self._start_checkpoint()
        if self._timer is None:
            self._look_later(LONGEST_LAG_S)

    def _look_later(self, left_s: float) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(IDLE_S, self._look, self._commits, left_s - IDLE_S)

    def _look(self, commits: int, left_s: float) -> None:
        if not self._is_ahead and not self.is_checkpointing:
            self._timer = None
            return
        if commits == self._commits or left_s <= 0:
            self._start_checkpoint()
            left_s = LONGEST_LAG_S
        self._look_later(left_s)  # a checkpoint that was cut short is tried again

    def _start_checkpoint(self) -> None:
        if not self.is_checkpointing:
            self._checkpointing = self._submit(self._checkpoint)

    def _checkpoint(self) -> None:
        """Copy the log into the file, and start it again. This process's writes wait meanwhile."""
        try:
            # The first pass does the bulk. The second holds off other processes' writes.
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            _, logged, copied = self._db.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()
            self._is_ahead = not 0 <= logged == copied
            # SQLite flushes during the first write after a checkpoint, so make that write here.
            self._db.execute("BEGIN IMMEDIATE")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            self._db.execute(f"PRAGMA user_version = {version}")
            self._db.execute("COMMIT")
        except sqlite3.Error:  # the log keeps the writes, and a full disk shows in the next one
            with suppress(sqlite3.Error):
                self._db.execute("ROLLBACK")
        # A long read, such as a backup, keeps the log from starting again. Let it grow a while.
        size = self._size()
        self._size_limit = LOG_BYTES if size <= LOG_BYTES else size + LOG_BYTES // 8

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._tasks.put(None)
        self._thread.join()
        self._db.close()
        self._file.close()
