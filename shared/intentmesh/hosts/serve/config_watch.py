"""Tells when a file has changed and then settled, so that half of it is never read."""

import signal
import sys
import time
from pathlib import Path

SETTLE_S = 3.0  # how long a file must stay the same
WRITER_S = 30.0  # how long it must stay the same while a program has it open for writing

_Signature = tuple[int, ...] | None  # None: there is no such file


class ConfigWatch:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = self._handled = self._signature()
        self._seen_at = time.monotonic()

    def has_settled_change(self) -> bool:
        """Whether the file differs from the one last handled, and no writer is at work on it."""
        same_for_s = self._look()
        is_new = self._seen not in (None, self._handled)
        return is_new and same_for_s >= SETTLE_S and not self.is_being_written()

    def is_being_written(self) -> bool:
        return self._look() < WRITER_S and self._seen is not None and _has_writer(self.path)

    def mark_handled(self) -> None:
        """Report no change until the file differs from what it was at the last look."""
        self._handled = self._seen

    def mark_read(self) -> None:
        self._look()
        self.mark_handled()

    def _look(self) -> float:
        """Look at the file, and return for how long it has been the same."""
        signature, now = self._signature(), time.monotonic()
        if signature != self._seen:
            self._seen, self._seen_at = signature, now
        return now - self._seen_at

    def _signature(self) -> _Signature:
        # The inode shows a swap, and the change time shows a write that keeps the size and sets the
        # modification time back.
        if not self.path.is_file():
            return None
        stat = self.path.stat()
        return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _has_writer(path: Path) -> bool:
    """Whether a program has the file open for writing. Only Linux tells, and only its owner."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            # A read lease is refused while there is a writer. One that comes before the file is
            # closed causes a signal, so choose a signal that is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
