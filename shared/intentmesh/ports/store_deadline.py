"""How long a store may keep a call waiting. A stalled store must not outlast a deadline."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_until: ContextVar[float] = ContextVar("until", default=math.inf)


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Make store operations in this task, and in those that it starts, give up after this long."""
    token = _until.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _until.reset(token)


def allowed_s(least_s: float, most_s: float) -> float:
    """An operation gets `least_s` even past the deadline, when an outcome is still to be stored."""
    return min(most_s, max(least_s, _until.get() - time.monotonic()))
