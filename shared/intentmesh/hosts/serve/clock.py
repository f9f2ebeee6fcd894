"""Keeps `serve` from following its machine's clock through a brief, large jump.

Keys, jobs and budgets all end by the time. A clock that is two days ahead for a moment would end
them all.
"""

import time
from collections.abc import Callable
from functools import partial

from intentmesh.ports.runtime import Clock

JUMP_S = 600  # a smaller correction is followed at once
CLOCK_HOLD_S = 120
_TRUSTED_S = 0.1  # a reading this close after a good one is no jump

# Count the time that the machine sleeps too, so that waking is not taken for a jump.
_elapsed: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    if hasattr(time, "CLOCK_BOOTTIME")
    else time.monotonic
)


class JumpFilter:
    """Follows a clock, but runs on by itself until a jump has lasted for `hold_s`."""

    def __init__(self, start: float, hold_s: float) -> None:
        self._offset, self._hold_s = start - _elapsed(), hold_s
        self._jumped_at: float | None = None

    def follow(self, reading: float) -> float:
        elapsed = _elapsed()
        if abs(reading - elapsed - self._offset) > JUMP_S:
            if self._jumped_at is None:
                self._jumped_at = elapsed
            if elapsed - self._jumped_at < self._hold_s:
                return elapsed + self._offset
        self._offset, self._jumped_at = reading - elapsed, None
        return reading


class SteadyClock(Clock):
    def __init__(self) -> None:
        self._filter = JumpFilter(time.time(), CLOCK_HOLD_S)
        self._trusted = 0.0  # the last reading that the filter let through

    def now(self) -> float:
        reading = time.time()
        if 0 <= reading - self._trusted < _TRUSTED_S:  # one call reads the clock dozens of times
            return reading
        followed = self._filter.follow(reading)
        self._trusted = reading if followed == reading else 0
        return followed
