"""The background work of `serve`: queued jobs, config reloads and periodic upkeep."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from intentmesh.admin.rollup import roll_up
from intentmesh.admin.upkeep import upkeep
from intentmesh.hosts.serve.mcp_servers import ToolListWatch
from intentmesh.hosts.serve.served_config import ServedConfig
from intentmesh.hosts.serve.workers import POLL_S, Workers
from intentmesh.mesh import Mesh

Work = Callable[[], Awaitable[object]]


def _until_next(seconds: float) -> float:
    """The time to the next multiple of the interval, so that all chores share their wake-ups."""
    now = asyncio.get_running_loop().time() + 0.005  # a timer may ring a little early
    return seconds - now % seconds + 0.005


class BackgroundWorker:
    """Does inside `serve` what the worker function and the schedule do on AWS."""

    def __init__(self, mesh: Mesh, config: ServedConfig) -> None:
        self._mesh, self._config = mesh, config
        self._loops: list[asyncio.Task[None]] = []
        self._workers = Workers(mesh, mesh.store.inbox)
        self._tool_lists = ToolListWatch(mesh)

    def start(self) -> None:
        mesh, store = self._mesh, self._mesh.store
        schedule: list[tuple[float, str, Work]] = [  # the interval in seconds, a name, the work
            (0.5, "reload", partial(self._config.reload, mesh)),
            (0.25, "follow_index", self._follow_index),
            (0.5, "tool_lists", self._tool_lists.poll),
            (1, "catch_up", self._catch_up),
            (1, "refresh", mesh.registry.refresh),
            (60, "upkeep", partial(upkeep, mesh)),
            (POLL_S, "take_jobs", self._workers.poll),
        ]
        if store.sweep:
            schedule.append((5, "sweep", store.sweep))
        self._loops = [asyncio.create_task(self._every(*row)) for row in schedule]

    async def stop(self) -> None:
        """Take no more work, and wait for the jobs that are running."""
        for loop in self._loops:
            loop.cancel()
        await self._tool_lists.stop()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self._workers.finish()
        await self._attempt("catch_up", self._catch_up)

    async def count_last_calls(self) -> None:
        """Add the latest calls to usage, since their records may expire before the next start."""
        now = self._mesh.clock.now()
        if self._config.is_only_process():
            await self._attempt("usage", partial(roll_up, self._mesh, idle_at=now))

    async def _attempt(self, name: str, action: Work) -> bool:
        """Run `action`, log its failure if it raises, and return whether it succeeded."""
        try:
            await action()
        except Exception as error:
            kind = type(error).__name__
            self._mesh.telemetry.log("chore_failed", level="error", chore=name, kind=kind)
            return False
        return True

    async def _every(self, seconds: float, name: str, action: Work) -> None:
        await asyncio.sleep(min(seconds, 1))
        while True:
            succeeded = await self._attempt(name, action)
            await asyncio.sleep(_until_next(seconds) if succeeded else max(seconds, 2))

    async def _follow_index(self) -> None:
        _, catalogue, index = await self._mesh.registry.current()
        await self._mesh.matcher.indexes.follow(catalogue, index)

    async def _catch_up(self) -> None:
        """Retry the writes that failed while the store was unavailable."""
        await self._mesh.budgets.meters.catch_up()
        await self._mesh.ledger.save_pending()
