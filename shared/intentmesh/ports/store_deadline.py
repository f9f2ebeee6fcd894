"""A time limit for store operations, so that a stalled store cannot outlast a call's deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class _Deadline:
    at: float


_deadline: ContextVar[_Deadline | None] = ContextVar("until", default=None)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Make store operations in this task, and in those that it starts, give up after this long."""
    token = _deadline.set(_Deadline(time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def extend(seconds: float) -> None:
    """Put the current limit off, also for the tasks that were started under it."""
    if deadline := _deadline.get():
        deadline.at = max(deadline.at, time.monotonic() + seconds)


def allowed_s(min_s: float, max_s: float) -> float:
    """Return the time left for one operation, kept between `min_s` and `max_s`.

    An operation gets `min_s` even after the deadline, because the outcome must still be stored.
    """
    left_s = deadline.at - time.monotonic() if (deadline := _deadline.get()) else math.inf
    return min(max_s, max(min_s, left_s))
