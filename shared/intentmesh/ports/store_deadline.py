"""A time limit for store operations, so that a stalled store cannot outlast a call's deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("until", default=math.inf)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Make store operations in this task, and in those that it starts, give up after this long."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def allowed_s(min_s: float, max_s: float) -> float:
    """Return the time left for one operation, kept between `min_s` and `max_s`.

    An operation gets `min_s` even after the deadline, because the outcome must still be stored.
    """
    return min(max_s, max(min_s, _deadline.get() - time.monotonic()))
