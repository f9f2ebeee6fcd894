"""Applies the config that `serve` was started with, at start-up and whenever it changes.

A state belongs to one mesh. It remembers the path of the config that was last applied to it. While
that mesh runs, a file at another path may join it with the same content, and cannot change it.
"""

import asyncio
import hashlib
from pathlib import Path

from intentmesh.admin.config.configfile import load_config
from intentmesh.components.registry.versions import file_json
from intentmesh.hosts.serve.config_watch import ConfigWatch
from intentmesh.hosts.serve.mcp_servers import allow_commands, retry_failed_commands
from intentmesh.hosts.serve.replicas import Replica, Replicas
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.catalogue.pools import notes_on_guesses
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.errors import MeshError, invalid, wrong_state

# Its version is the digest of the file that was last applied, and its data is that file's path.
_SERVED = Key("served")


def _content(file: MeshFile) -> str:
    return hashlib.sha256(file_json(file)).hexdigest()


def _replica(path: bytes, content: str) -> Replica:
    return Replica(short_digest(path)[:12], content[:12])


class ServedConfig:
    """With no `config`, it only shows other processes that this one serves the state.

    `state` is None for a stack, whose name already says which mesh is meant.
    """

    def __init__(self, config: Path | None, state: Path | None) -> None:
        self._config, self._state = config, state
        self._path = bytes(config.absolute()) if config else b""
        self._watch = ConfigWatch(config) if config else None
        self._replicas = Replicas(state) if state else None
        self._needs_callers = False

    async def read(self) -> MeshFile | None:
        """The file at start-up."""
        if not self._watch:
            return None
        # A mesh with no state yet has nothing to lose to half a file.
        while (not self._state or self._state.exists()) and self._watch.is_being_written():
            await asyncio.sleep(0.1)
        self._watch.mark_read()
        return load_config(self._watch.path)

    async def start(self, mesh: Mesh, file: MeshFile | None, *, needs_callers: bool) -> None:
        self._needs_callers = needs_callers
        # Join before looking at the others, so that of two that start at once, one sees the other.
        self._join(file)
        if file:
            await self._apply(mesh, file, "serve")
        catalogue = (await mesh.registry.current()).catalogue
        for peer in catalogue.peers:
            for note in notes_on_guesses(peer, catalogue):
                mesh.telemetry.log("pooled_by_guess", level="warning", peer=peer.id, advice=note)

    def _join(self, file: MeshFile | None) -> None:
        if self._replicas:
            self._replicas.join(_replica(self._path, _content(file) if file else ""))

    def is_only_process(self) -> bool:
        """Whether the store is a file that no other process is serving."""
        return bool(self._replicas and not self._replicas.others())

    def stop(self) -> None:
        if self._replicas:
            self._replicas.leave()

    async def reload(self, mesh: Mesh) -> None:
        """Apply the file if it has changed and settled. If the store fails, it is tried again."""
        if self._watch is None or not await asyncio.to_thread(self._watch.has_settled_change):
            return
        try:
            file = await asyncio.to_thread(load_config, self._watch.path)
            if not self._watch.has_settled_change():
                return  # it changed again while it was read
            if self._needs_callers and not file.callers:
                raise invalid(
                    "no_callers", "It has no `callers`. Restart the mesh if that is meant."
                )
            version = await self._apply(mesh, file, "reload")
            self._join(file)
            self._needs_callers = self._needs_callers or bool(file.callers)
            mesh.config_refusal = None
            mesh.telemetry.log("config_reloaded", version=version)
        except MeshError as error:
            mesh.config_refusal = error.message
            mesh.telemetry.log("config_refused", level="error", cause=error.message)
        self._watch.mark_handled()

    async def _apply(self, mesh: Mesh, file: MeshFile, actor: str) -> int:
        """Apply the file unless it is the one last served, and return the catalogue's version."""
        table, content = mesh.store.table, _content(file)
        served = await table.get(_SERVED)
        owner = served.data if served else b""
        others = self._replicas.others() if self._replicas else []
        owner_runs = any(other.source == _replica(owner, "").source for other in others)
        unchanged = served is not None and served.version == content
        if owner != self._path and not unchanged and not await mesh.registry.is_applied(file):
            differing = any(other.content != _replica(b"", content).content for other in others)
            if differing if actor == "serve" else owner_runs:
                raise self._refusal("is in use by a running mesh with another config", owner)
            if owner and self._state:
                await self._check_same_mesh(mesh, file, owner)
        if self._config:
            allow_commands(mesh, file, self._config)
        if actor == "serve":
            await retry_failed_commands(mesh)
        if unchanged:
            # Applying it again would undo what operators have applied since. The index is still
            # brought up to date, as a model may have been installed.
            version, _, _ = await mesh.registry.change(
                lambda catalogue: catalogue, actor=actor, action="reindex", target="index"
            )
        else:
            version, _, _ = await mesh.registry.apply(file, actor=actor)
        path = owner if owner and owner_runs else self._path
        if not (unchanged and path == owner):
            item = Item(_SERVED, path, content)
            await table.put(item, if_version=served.version if served else None)
        return version

    async def _check_same_mesh(self, mesh: Mesh, file: MeshFile, owner: bytes) -> None:
        """Refuse a file at a new path that is plainly not a later version of the stored one."""
        stored = (await mesh.registry.latest()).catalogue
        if stored.callers and not file.callers:
            raise self._refusal("belongs to a mesh with `callers`, and this config has none", owner)
        if stored.identity.agent_id != file.identity.agent_id:
            raise self._refusal(f"belongs to the mesh {stored.identity.agent_id!r}", owner)

    def _refusal(self, problem: str, owner: bytes) -> MeshError:
        its_config = f" Its config is {owner.decode(errors='replace')}." if owner else ""
        return wrong_state(
            "state_in_use",
            f"{self._state} {problem}, so nothing was changed.{its_config} For another mesh, name "
            f"another --state. To switch this one over, run `intentmesh apply {self._config} "
            f"--state {self._state}` first.",
        )
