"""A consistent copy of a state file, also while processes are writing to it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from intentmesh.ports.storage import FORMAT, Key, StoreUnavailable
from intentmesh.storage.sqlite_paths import refuse_foreign_log

BACKUP_MARK = Key("backup")  # an item that only a copy has, until it is first served


def copy_state(state: Path, empty_file: Path) -> None:
    """Write the state as it is at one moment into `empty_file`, and flush that to the disk."""
    refuse_foreign_log(state)
    try:
        with closing(sqlite3.connect(f"{state.resolve().as_uri()}?mode=rw", uri=True)) as db:
            db.execute("VACUUM INTO ?", (str(empty_file),))
        with closing(sqlite3.connect(empty_file)) as copy, copy:
            copy.execute(
                "REPLACE INTO items (pk, sk, format, version, data) VALUES (?, ?, ?, 'copy', x'')",
                (*BACKUP_MARK, FORMAT),
            )
    except sqlite3.Error as error:
        raise StoreUnavailable(f"{state} cannot be copied: {error}.") from error
    with empty_file.open("r+b") as file:
        os.fsync(file.fileno())
