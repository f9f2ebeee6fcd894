"""Lets a deadline pass without waiting for it.

On a busy machine a short real deadline can pass before the request is even sent. So a test sets
the long deadline `TIMEOUT_MS`, and skips ahead once the peer has the request.
"""

import asyncio
import inspect

from tests.support.peers import DRIP, HANG

TIMEOUT_S = 20  # under the timeouts of the tests' own HTTP clients, which a skip also moves
TIMEOUT_MS = TIMEOUT_S * 1000


def skip_timers(seconds):
    """Move the running event loop's time, so that its timeouts expire sooner."""
    loop = asyncio.get_running_loop()
    time_before = loop.time
    loop.time = lambda: time_before() + seconds


def skip_ahead(clock, seconds=TIMEOUT_S):
    """Move both the mesh's clock and the event loop's timers."""
    clock.advance(seconds)
    skip_timers(seconds)


def skipping_silence(clock, behaviour, seconds=TIMEOUT_S):
    """A ScriptedPeer's behaviour that skips ahead whenever it hangs or drips."""

    async def behave(seen):
        reply = behaviour(seen) if callable(behaviour) else behaviour
        reply = await reply if inspect.isawaitable(reply) else reply
        if reply is HANG or reply is DRIP:
            skip_ahead(clock, seconds)
        return reply

    return behave
