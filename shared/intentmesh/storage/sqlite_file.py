"""One SQLite file that several processes share, used from an event loop.

Statements run on the loop's own thread, since one takes less time than a hop to another thread.
SQLite is therefore never allowed to wait for a lock: the waiting is done here, by sleeping. What
waits for the disk is in `sqlite_log.py`.
"""

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from intentmesh.ports import store_deadline
from intentmesh.ports.storage import FORMAT, StoreUnavailable, UntilDurable
from intentmesh.storage.sqlite_log import LOG_BYTES, WriteAheadLog
from intentmesh.storage.sqlite_paths import OpenedFiles, refuse_foreign_log

T = TypeVar("T")

APPLICATION_ID = 0x494D5348  # "IMSH"
MIN_LOCK_WAIT_S, MAX_LOCK_WAIT_S = 0.2, 3.0
OPEN_WAIT_S = 15.0
CHECKPOINT_WAIT_S = 0.05  # for the locks that other connections hold

_SCHEMA = f"""
CREATE TABLE items (
    pk TEXT NOT NULL, sk TEXT NOT NULL, format INTEGER NOT NULL, version TEXT NOT NULL,
    expires_at REAL, labels TEXT, by_id_pk TEXT, by_id_sk TEXT, by_time_pk TEXT, by_time_sk TEXT,
    counters TEXT, notes TEXT, data BLOB NOT NULL, PRIMARY KEY (pk, sk)
);
CREATE INDEX by_id ON items (by_id_pk, by_id_sk) WHERE by_id_pk IS NOT NULL;
CREATE INDEX by_time ON items (by_time_pk, by_time_sk, expires_at, labels)
    WHERE by_time_pk IS NOT NULL;
CREATE INDEX items_expiry ON items (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE blobs (
    name TEXT PRIMARY KEY, format INTEGER NOT NULL, expires_at REAL, data BLOB NOT NULL
);
CREATE INDEX blobs_expiry ON blobs (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, due_at REAL NOT NULL, body TEXT NOT NULL
);
CREATE INDEX messages_due ON messages (due_at);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT}
"""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        refuse_foreign_log(self._path)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Create the file with private permissions, which SQLite copies to its side files. An
            # existing file is not opened here: closing it would drop this process's locks on it.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            with contextlib.ExitStack() as on_failure:
                self._db = self._connect(wait_s=0)
                on_failure.callback(self._db.close)
                self._prepare_with_retries()
                self._files = OpenedFiles(self._path)
                connect = partial(self._connect, wait_s=CHECKPOINT_WAIT_S)
                self._log = WriteAheadLog(self._path, connect)
                on_failure.pop_all()
        except (OSError, sqlite3.Error) as error:
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise self._not_a_state_file() from error
            raise StoreUnavailable(
                f"The state file {self._path} cannot be opened: {error}. "
                "Name a writable file on a local disk with --state."
            ) from error

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._retry_while_locked(work, write=False)

    async def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in one transaction. It survives this process; `sync` makes it durable."""
        self._files.check_in_place()
        return await self._retry_while_locked(work, write=True)

    async def sync(self) -> None:
        """Make what was written durable. This happens outside the write lock."""
        await self._wait_for(self._log.flush)

    def start_sync(self) -> UntilDurable:
        return partial(self._wait_for, self._log.start_flush())

    async def _wait_for(self, flush: UntilDurable) -> None:
        try:
            await flush()
        except OSError as error:
            raise self._unavailable(error) from error

    async def search(self, sql: str, values: Sequence[object]) -> list[Any]:
        """Run a read in a thread, because it may scan many rows."""

        def rows() -> list[Any]:
            with contextlib.closing(self._connect(wait_s=MAX_LOCK_WAIT_S)) as db:
                return db.execute(sql, values).fetchall()

        try:
            return await asyncio.to_thread(rows)
        except sqlite3.Error as error:
            raise self._unavailable(error) from error

    async def close(self) -> None:
        await self._log.wait_for_checkpoint()
        self._log.close()
        self._db.close()

    def _connect(self, *, wait_s: float) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            uri=True,
            timeout=wait_s,
            isolation_level=None,
            check_same_thread=False,
        )

    async def _retry_while_locked(
        self, work: Callable[[sqlite3.Connection], T], *, write: bool
    ) -> T:
        delays = None
        while True:
            try:
                if not write:
                    return work(self._db)
                if self._log.is_checkpointing:
                    await self._log.wait_for_checkpoint()
                changes = self._db.total_changes
                result = self._transact(work)
                # Count the first write in any case, as a process that died may have left a log.
                if self._db.total_changes != changes or not changes:
                    self._log.committed()
                return result
            except sqlite3.Error as error:
                delays = delays or _retry_delays(
                    store_deadline.allowed_s(MIN_LOCK_WAIT_S, MAX_LOCK_WAIT_S)
                )
                if not _is_locked(error) or (delay := next(delays, None)) is None:
                    raise self._unavailable(error) from error
            await asyncio.sleep(delay)

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._db.execute("BEGIN IMMEDIATE")
        try:
            result = work(self._db)
            self._db.execute("COMMIT")
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
        return result

    def _prepare_with_retries(self) -> None:
        # Retry while the file is locked. SQLite's busy timeout does not cover two processes that
        # switch to WAL at the same moment.
        delays = _retry_delays(OPEN_WAIT_S)
        while True:
            try:
                return self._prepare()
            except sqlite3.Error as error:
                if not _is_locked(error) or (delay := next(delays, None)) is None:
                    raise
            time.sleep(delay)

    def _prepare(self) -> None:
        self._is_new()  # first, so that another program's file is left as it was
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("PRAGMA wal_autocheckpoint = 0")  # `WriteAheadLog` does it
        self._db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
        if self._is_new():  # this read also makes the log of a backup, which has none
            self._transact(self._create)

    def _create(self, db: sqlite3.Connection) -> None:
        if self._is_new():  # another process may have got the lock first
            for statement in _SCHEMA.split(";"):
                db.execute(statement)

    def _is_new(self) -> bool:
        application, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (application, tables) == (0, 0):
            return True
        if application != APPLICATION_ID:
            raise self._not_a_state_file()
        if version > FORMAT:
            raise StoreUnavailable(
                f"The state file {self._path} has format {version}, and this version of "
                f"intentmesh reads format {FORMAT}. Upgrade intentmesh."
            )
        return False

    def _not_a_state_file(self) -> StoreUnavailable:
        return StoreUnavailable(
            f"{self._path} is not an intentmesh state file, and was left as it is. "
            "Name another file with --state."
        )

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"The state file cannot be used: {error}.")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_locked(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _retry_delays(total_s: float) -> Iterator[float]:
    """Yield the delays between tries. The first are 0, as a lock is usually held very briefly."""
    start = time.monotonic()
    yield from (0, 0, 0)
    while (waited := time.monotonic() - start) < total_s:
        yield min(0.001 + waited / 20, 0.02)
