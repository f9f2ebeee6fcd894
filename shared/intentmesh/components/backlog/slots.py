"""The slots by which a caller's running jobs are counted against its share of the workers."""

import asyncio
import math
from collections import defaultdict, deque
from contextlib import AsyncExitStack

from intentmesh.components.health.health import HealthTracker

SPARE_S = 0.2  # how long a slot is kept for a further job


class ReusedSlots:
    """Passes a slot from one job to the next within this instance, which saves two writes.

    A slot is kept only while its pool is under half full, so that no job waits for an idle one.
    """

    def __init__(self, health: HealthTracker) -> None:
        self._health = health
        self._spare: defaultdict[str, deque[AsyncExitStack]] = defaultdict(deque)  # by pool

    async def take(self, pool: str, size: int) -> AsyncExitStack | None:
        """A slot, which must be given back. None if the pool is full."""
        if spare := self._spare.get(pool):
            return spare.popleft()
        async with AsyncExitStack() as slot:
            if await slot.enter_async_context(self._health.slot_in(pool, size, until=math.inf)):
                return slot.pop_all()
        return None

    async def give_back(self, pool: str, size: int, slot: AsyncExitStack) -> None:
        """Returns once the slot is free, or another job has had it."""
        if self._health.in_flight(pool) < size / 2:
            spare = self._spare[pool]
            spare.append(slot)
            await asyncio.sleep(SPARE_S)
            if slot not in spare:
                return
            spare.remove(slot)
        await slot.aclose()
