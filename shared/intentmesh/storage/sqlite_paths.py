"""Checks that a state file and its log belong together, and are still where they were opened.

SQLite checks neither. It applies whatever log it finds, and goes on writing to a deleted file.
"""

import os
from contextlib import suppress
from pathlib import Path

from intentmesh.ports.storage import StoreUnavailable

_LOG_MODE_OFFSET, _WITHOUT_LOG = 18, b"\x01"  # in the header of an SQLite file
# Closing a file drops all of this process's locks on it, so each is read only before its first use.
_checked: set[Path] = set()


def refuse_foreign_log(state: Path) -> None:
    """Refuse a backup that was copied over a state whose log is still there."""
    state = state.resolve()
    if state in _checked:
        return
    log = Path(f"{state}-wal")
    with suppress(OSError):  # there is no log, or opening the state will say what is wrong
        if log.stat().st_size:
            with state.open("rb") as file:
                file.seek(_LOG_MODE_OFFSET)
                is_backup = file.read(1) == _WITHOUT_LOG
            if is_backup:
                raise StoreUnavailable(
                    f"{state} is a backup, and {log.name} is the log of the state that it "
                    f"replaced, which would corrupt it. Stop any mesh that is using that log, and "
                    f"move {log.name} and {state.name}-shm away."
                )
    _checked.add(state)


class OpenedFiles:
    """The state file and its log, as they were when they were opened."""

    def __init__(self, state: Path) -> None:
        self._opened = {name: os.stat(name) for name in (str(state), f"{state}-wal")}  # noqa: PTH116

    def check_in_place(self) -> None:
        """Raise `StoreUnavailable` if the next process to open the state would miss a write."""
        for name, opened in self._opened.items():
            with suppress(OSError):
                if os.path.samestat(os.stat(name), opened):  # noqa: PTH116 (it runs on each write)
                    continue
            raise StoreUnavailable(
                f"{name} was deleted, moved or replaced while the mesh was running. "
                "Move it back, or restart the mesh."
            )
