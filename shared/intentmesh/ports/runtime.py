"""What a host gives the mesh: a clock, background tasks, secrets and telemetry."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from intentmesh_core.catalogue.config import SecretRef

T = TypeVar("T")

# Enough turns of the event loop for a request to reach its peer, or an outcome its caller.
LATER_TURNS = 5


class Clock:
    """The system's time. Tests pass a subclass that they can move."""

    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def later(self, seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback` after a delay, and return a function that cancels the call."""
        return asyncio.get_running_loop().call_later(seconds, callback).cancel


class Background:
    """Tasks that run beside a call. The host awaits `flush` before it freezes or stops."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def spawn_later(self, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Spawn work that a call does not wait for, behind the tasks that carry the call on."""

        async def later() -> None:
            for _ in range(LATER_TURNS):
                await asyncio.sleep(0)
            await work()

        return self.spawn(later())

    async def flush(self) -> None:
        while pending := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(pending)


class SecretMissing(Exception):
    """A secret could not be read. The message names where it was looked for."""


class Secrets(Protocol):
    async def read(self, ref: SecretRef) -> str:
        """The secret's value, or `SecretMissing`."""

    async def mesh_key(self) -> bytes:
        """The mesh's own 32-byte key, the same on every instance, kept outside the table."""


class Telemetry:
    """Logs, metrics and events. This one drops them; a host passes its own.

    No field may hold a payload, a request's text or a token.
    """

    def log(self, event: str, *, level: str = "info", **fields: object) -> None:
        pass

    def fault(self, error: Exception) -> None:
        """Log an exception's type and traceback. Its text may quote a payload or a token."""
        where = "".join(traceback.format_tb(error.__traceback__))
        self.log("fault", level="error", kind=type(error).__name__, where=where)

    def count(self, metric: str, value: float = 1, **labels: str) -> None:
        pass

    def observe(self, metric: str, value: float, **labels: str) -> None:
        """Record one sample of a distribution, such as a latency."""

    def gauge(
        self, metric: str, labels: Sequence[str], values: Mapping[tuple[str, ...], float]
    ) -> None:
        """Replace every series of a gauge. Each key of `values` gives the values of `labels`."""

    async def announce(self, event: str, **detail: object) -> None:
        """Tell other systems of a change, such as a breaker opening. It never raises."""
