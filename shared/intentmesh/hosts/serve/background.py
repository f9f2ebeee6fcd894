"""The background work of `serve`: queued jobs, config reloads and periodic upkeep."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from intentmesh.admin.configfile import load_config
from intentmesh.admin.upkeep import upkeep
from intentmesh.components.registry.versions import file_json
from intentmesh.hosts.serve.mcp_servers import ToolListWatch, allow_commands
from intentmesh.hosts.serve.workers import POLL_S, Workers
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.model.errors import MeshError

_SERVED = Key("served")  # its version is the digest of the file that was last applied

Work = Callable[[], Awaitable[object]]


async def apply_if_changed(mesh: Mesh, file: MeshFile, actor: str) -> int:
    """Apply the file unless it is the one last served, and return the catalogue's version.

    Applying an unchanged file again would undo what operators have applied since.
    """
    table, digest = mesh.store.table, hashlib.sha256(file_json(file)).hexdigest()
    served = await table.get(_SERVED)
    if served and served.version == digest:
        # The index is still brought up to date, as a model may have been installed since.
        same = await mesh.registry.change(
            lambda catalogue: catalogue, actor=actor, action="reindex", target="index"
        )
        return same.version
    applied = await mesh.registry.apply(file, actor=actor)
    await table.put(Item(_SERVED, version=digest), if_version=served.version if served else None)
    return applied.version


class BackgroundWorker:
    """Does inside `serve` what the worker function and the schedule do on AWS."""

    def __init__(self, mesh: Mesh, config: Path | None, *, needs_callers: bool) -> None:
        self._mesh, self._config, self._needs_callers = mesh, config, needs_callers
        self._loops: list[asyncio.Task[None]] = []
        self._workers = Workers(mesh, mesh.store.inbox)
        self._tool_lists = ToolListWatch(mesh)
        self._applied = self._seen = self._config_mtime_and_size()

    def start(self) -> None:
        mesh, store = self._mesh, self._mesh.store
        schedule: list[tuple[float, str, Work]] = [  # the interval in seconds, a name, the work
            (0.5, "reload", self._reload),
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
            await asyncio.sleep(seconds if succeeded else max(seconds, 2))

    async def _catch_up(self) -> None:
        """Retry the writes that failed while the store was unavailable."""
        await self._mesh.budgets.meters.catch_up()
        await self._mesh.ledger.save_pending()

    def _config_mtime_and_size(self) -> tuple[int, int] | None:
        if not (self._config and self._config.is_file()):
            return None
        stat = self._config.stat()
        return stat.st_mtime_ns, stat.st_size

    async def _reload(self) -> None:
        """Apply a changed file once it has stopped changing, so as never to read half of it."""
        before, self._seen = self._seen, self._config_mtime_and_size()
        if not self._config or self._seen in (None, self._applied) or self._seen != before:
            return
        try:
            file = await asyncio.to_thread(load_config, self._config)
            if self._needs_callers and not file.callers:
                message = "It has no `callers`. Restart the mesh if that is meant."
                raise MeshError("invalid", "no_callers", message)
            allow_commands(self._mesh, file, self._config)
            version = await apply_if_changed(self._mesh, file, "reload")
            self._needs_callers = self._needs_callers or bool(file.callers)
            self._mesh.telemetry.log("config_reloaded", version=version)
        except MeshError as error:
            self._mesh.telemetry.log("config_refused", level="error", cause=error.message)
        self._applied = self._seen
