"""What AWS does for the stack, done inside `serve`: the queue's consumer and the schedules."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import cast

from intentmesh.admin.configfile import load_config
from intentmesh.admin.upkeep import upkeep
from intentmesh.components.registry.versions import file_json
from intentmesh.delegation.jobs import work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Inbox, Item, Key, Message
from intentmesh.storage.sqlite import SqliteTable
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.model.errors import MeshError

POLL_S = 0.05
HIDE_S = 5  # a message that comes back while its job runs is harmless
MOST_JOBS = 500
_SERVED = Key("served")


async def apply_if_changed(mesh: Mesh, file: MeshFile, actor: str) -> int:
    """A file that is as it was when last served must not undo what was applied since."""
    table, digest = mesh.store.table, hashlib.sha256(file_json(file)).hexdigest()
    served = await table.get(_SERVED)
    if served and served.version == digest:
        # The index is still brought up to date, as a model may have been installed since.
        same = await mesh.registry.change(
            lambda held: held, actor=actor, action="reindex", target="index"
        )
        return same.version
    applied = await mesh.registry.apply(file, actor=actor)
    await table.put(Item(_SERVED, version=digest), if_version=served.version if served else None)
    return applied.version


class Chores:
    def __init__(self, mesh: Mesh, config: Path | None, *, needs_callers: bool) -> None:
        self._mesh, self._config, self._needs_callers = mesh, config, needs_callers
        self._inbox = cast(Inbox, mesh.store.queue)
        self._loops: list[asyncio.Task[None]] = []
        self._jobs: set[asyncio.Task[None]] = set()
        self._applied = self._seen = self._stamp()

    def start(self) -> None:
        schedule: list[tuple[float, Callable[[], Awaitable[object]]]] = [
            (POLL_S, self._take_jobs),
            (0.5, self._reload),
            (1, self._catch_up),
            (1, self._mesh.registry.refresh),
            (5, cast(SqliteTable, self._mesh.store.table).sweep),
            (60, lambda: upkeep(self._mesh)),
        ]
        self._loops = [asyncio.create_task(self._every(*row)) for row in schedule]

    async def stop(self) -> None:
        """Take no more work, and wait for the jobs that are running."""
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, *self._jobs, return_exceptions=True)
        await self._logged(self._catch_up)

    async def _logged(self, chore: Callable[[], Awaitable[object]]) -> bool:
        try:
            await chore()
        except Exception as error:
            kind, name = type(error).__name__, chore.__name__.strip("_")
            self._mesh.telemetry.log("chore_failed", level="error", chore=name, kind=kind)
            return False
        return True

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
        await asyncio.sleep(min(seconds, 1))
        while True:
            await asyncio.sleep(seconds if await self._logged(chore) else max(seconds, 2))

    async def _catch_up(self) -> None:
        await self._mesh.budgets.meters.catch_up()
        await self._mesh.ledger.catch_up()

    async def _take_jobs(self) -> None:
        room = MOST_JOBS - len(self._jobs)
        for message in await self._inbox.receive(limit=room, hide_s=HIDE_S) if room else ():
            task = asyncio.create_task(self._work(message))
            self._jobs.add(task)
            task.add_done_callback(self._jobs.discard)

    async def _work(self, message: Message) -> None:
        async def job() -> None:
            await work(self._mesh, message.body)
            await self._inbox.acknowledge(message)

        await self._logged(job)

    def _stamp(self) -> tuple[int, int] | None:
        if not (self._config and self._config.is_file()):
            return None
        stat = self._config.stat()
        return stat.st_mtime_ns, stat.st_size

    async def _reload(self) -> None:
        """Apply a changed file once it has stopped changing, so as never to read half of it."""
        before, self._seen = self._seen, self._stamp()
        if not self._config or self._seen in (None, self._applied) or self._seen != before:
            return
        try:
            file = await asyncio.to_thread(load_config, self._config)
            if self._needs_callers and not file.callers:
                message = "It has no `callers`. Restart the mesh if that is meant."
                raise MeshError("invalid", "no_callers", message)
            version = await apply_if_changed(self._mesh, file, "reload")
            self._needs_callers = self._needs_callers or bool(file.callers)
            self._mesh.telemetry.log("config_reloaded", version=version)
        except MeshError as error:
            self._mesh.telemetry.log("config_refused", level="error", cause=error.message)
        self._applied = self._seen
