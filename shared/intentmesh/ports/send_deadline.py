"""The time by which an attempt must have sent its request.

An attempt may listen for a reply long after its deadline, so its own timeout is no limit for the
steps before sending, such as connecting. Those must give up early enough to try another peer.
"""

import asyncio
from contextvars import ContextVar

_send_by: ContextVar[float] = ContextVar("send_by", default=0.0)


def start(seconds: float) -> None:
    """Set the time that is left, for this task and those that it starts."""
    _send_by.set(asyncio.get_running_loop().time() + seconds)


def share_of(timeout_s: float, share: float = 0.5) -> float:
    """How long one step before sending may take: a share of `timeout_s`, or of the time left.

    Past the deadline only `timeout_s` counts, since a task may still be followed or cancelled.
    """
    left_s = _send_by.get() - asyncio.get_running_loop().time()
    return share * (left_s if 0 < left_s < timeout_s else timeout_s)
