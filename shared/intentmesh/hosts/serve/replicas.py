"""Which other `serve` processes are running on a state file, and from which config.

Each holds a lock on a small file beside the state. The system frees the lock when its process
ends, however that happens. The lock is SQLite's, which works on every platform.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from intentmesh.ports.storage import StoreUnavailable, new_token


class Replica(NamedTuple):
    source: str  # a digest of its config's path
    content: str  # a digest of that config


def _lock(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)
    try:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("BEGIN IMMEDIATE")
    except sqlite3.Error:
        db.close()
        raise
    return db


class Replicas:
    def __init__(self, state: Path) -> None:
        state = state.resolve()
        self._folder, self._prefix = state.parent, f".{state.name}.serving-"
        self._held: tuple[Path, sqlite3.Connection] | None = None

    def join(self, replica: Replica) -> None:
        """Show this process to the others as `replica`, in place of what it showed before."""
        while True:
            path = self._folder / f"{self._prefix}{'-'.join(replica)}-{new_token()}"
            try:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
                db = _lock(path)
            except (OSError, sqlite3.Error) as error:
                if isinstance(error, sqlite3.Error) and (_is_held(error) or not path.exists()):
                    continue
                raise StoreUnavailable(f"{path} cannot be made: {error}.") from error
            if path.exists():
                break
            db.close()  # another process took it for a dead one's before it was locked
        self.leave()
        self._held = path, db

    def leave(self) -> None:
        if self._held:
            path, db = self._held
            db.close()
            path.unlink(missing_ok=True)
            self._held = None

    def others(self) -> list[Replica]:
        """The other processes that are running. The files of dead ones are removed."""
        running = []
        for path in self._folder.iterdir():
            if not path.name.startswith(self._prefix) or (self._held and path == self._held[0]):
                continue
            try:
                with closing(_lock(path)), suppress(OSError):
                    path.unlink()
            except sqlite3.Error as error:
                if _is_held(error):
                    running.append(Replica(*path.name.removeprefix(self._prefix).split("-")[:2]))
        return running


def _is_held(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
