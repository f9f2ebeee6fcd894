"""Writes log lines from a thread, so that a reader that stalls cannot stop the event loop."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

STDERR = 2
BUFFER_BYTES = 4 * 1024 * 1024  # past this, new lines are dropped until the reader catches up
BATCH_S = 0.005  # the pause between writes, so that a busy mesh does not switch threads per line
ATOMIC_BYTES = 4096  # a pipe keeps a write of this size whole, if processes share it
CLOSE_S = 1.0


class LogWriter:
    def __init__(self, on_dropped: Callable[[int], None]) -> None:
        """`on_dropped` gets a number of lines that were lost. It may run in either thread."""
        self._on_dropped = on_dropped
        self._lines: SimpleQueue[bytes] = SimpleQueue()  # an empty line ends the thread
        self._queued_bytes = self._done_bytes = 0  # each is changed by one thread only
        # A daemon, so that a write that never returns cannot keep the process from exiting.
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        if self._queued_bytes - self._done_bytes > BUFFER_BYTES:
            self._on_dropped(1)
        else:
            self._queued_bytes += len(line)
            self._lines.put(line)

    def close(self) -> None:
        """Write what is left, unless that takes more than `CLOSE_S`."""
        self._lines.put(b"")
        self._thread.join(CLOSE_S)

    def _run(self) -> None:
        while True:
            lines = [self._lines.get()]
            lines += [self._lines.get() for _ in range(self._lines.qsize())]
            for batch in _batches(lines):
                self._write_whole(batch)
            if b"" in lines:
                return
            time.sleep(BATCH_S)

    def _write_whole(self, batch: bytes) -> None:
        left = batch
        try:
            while left:
                left = left[os.write(STDERR, left) :]
        except OSError:  # a full disk, or a reader that has gone
            self._on_dropped(left.count(b"\n"))
        self._done_bytes += len(batch)


def _batches(lines: list[bytes]) -> Iterator[bytes]:
    batch = b""
    for line in lines:
        if len(batch) + len(line) > ATOMIC_BYTES:
            yield batch
            batch = b""
        batch += line
    yield batch
