"""Lets a direct call take its turn at a peer whose slots are all filled from a backlog.

A freed slot starts the next job at once, so without this the call would never find one free.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from intentmesh.components.backlog.dispatcher import Dispatcher
from intentmesh.components.backlog.store import CALL_WAIT_S
from intentmesh.components.health.health import Draw
from intentmesh.ports.storage import StoreUnavailable

POLL_S = 0.2  # a slot that another instance frees is found this soon


async def draw_between_jobs(
    dispatcher: Dispatcher, draw: Callable[[], Awaitable[Draw]], caller: str, left_s: float
) -> Draw:
    """Draw a peer. If jobs have filled one, wait for its next slot for up to half of `left_s`."""
    drawn, store = await draw(), dispatcher.backlogs
    if drawn.pick or not (full := _full_peers(drawn)):
        return drawn
    give_up_at = time.monotonic() + min(CALL_WAIT_S, left_s / 2)
    with suppress(StoreUnavailable):
        overview = await store.overview()
        peer = next((peer for peer in full if overview.last_turn_at(peer) is not None), None)
        if peer is None:
            return drawn
        while not drawn.pick and _full_peers(drawn) and time.monotonic() < give_up_at:
            calls = await store.mark_direct(peer, caller, is_waiting=True)
            if (await store.overview()).is_due(calls):
                await dispatcher.next_wake(within_s=POLL_S)
            else:  # leave the next slot to a job, and take it only if none does
                await asyncio.sleep(POLL_S)
                dispatcher.wake()
                await dispatcher.settled()
                if (await store.overview()).handed_out[peer]:
                    continue
            drawn = await draw()
        await store.mark_direct(peer, caller, is_waiting=False, had_turn=drawn.pick is not None)
        dispatcher.wake()
    return drawn


def _full_peers(drawn: Draw) -> list[str]:
    return [each.peer for each in drawn.ranking.excluded if each.code in ("at_capacity", "taken")]
