"""A way for one task to sleep until it is woken, or until a time on the mesh's clock."""

import asyncio

from intentmesh.ports.runtime import Clock


class Alarm:
    """A ring while the task is awake is kept, so that its next `wait` returns at once."""

    __slots__ = ("_clock", "_has_rung", "_loop", "_waiter")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._has_rung = False
        self._loop: asyncio.AbstractEventLoop | None = None  # kept, as finding it is a system call
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the task is asleep here, with nothing yet to wake it."""
        return self._waiter is not None and not self._waiter.done()

    def ring(self, *_: object) -> None:
        """Wake the task. Arguments are ignored, so that this can be any callback."""
        self._has_rung = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, until: float | None = None) -> None:
        """Return at the next ring, or at about `until`. The caller checks which it was."""
        if not self._has_rung:
            self._loop = self._loop or asyncio.get_running_loop()
            self._waiter = self._loop.create_future()
            if until is None:
                await self._waiter
            else:
                cancel = self._clock.later(max(0.001, until - self._clock.now()), self.ring)
                try:
                    await self._waiter
                finally:
                    cancel()
        self._has_rung, self._waiter = False, None
