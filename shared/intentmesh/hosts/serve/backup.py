"""A consistent copy of a state file, with its key, while a mesh may be running on it."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from intentmesh.delegation.running.restored import end_waiting_jobs
from intentmesh.hosts.serve.state import check_key, check_state_path, key_file, open_mesh
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.storage.sqlite_backup import BACKUP_MARK, copy_state
from intentmesh_core.model.errors import MeshError, invalid


def back_up(state: Path, to: Path, *, force: bool) -> tuple[Path, Path | None]:
    """Returns the paths of the copy and of its key, if there is one. Raises `MeshError`."""
    for path in state, to:
        check_state_path(path)
    if not (state.is_file() and state.stat().st_size):
        raise invalid("no_state", f"There is no state file {state}. Name it with --state.")
    to = to / state.name if to.is_dir() else to
    _check_target(to, state, force)
    try:
        asyncio.run(_check_source(state))
        to.parent.mkdir(parents=True, exist_ok=True)
        with _replacing(to) as draft:
            copy_state(state, draft)
            # Copy the key second, as the mesh makes it before it stores anything that needs it.
            key = _copy_key(key_file(state), key_file(to))
    except (OSError, StoreUnavailable) as error:
        raise MeshError("error", "backup_failed", f"No backup was made. {error}") from None
    return to, key


async def finish_restore(mesh: Mesh) -> None:
    """If the state is a backup that has never been served, keep its jobs from running twice."""
    if await mesh.store.table.get(BACKUP_MARK):
        await end_waiting_jobs(mesh)
        await mesh.store.table.delete(BACKUP_MARK)


def _check_target(to: Path, state: Path, force: bool) -> None:
    ours = {path.resolve() for path in (state, key_file(state))}
    is_side_file = to.resolve() in {Path(f"{state.resolve()}-{end}") for end in ("wal", "shm")}
    # SQLite would apply a log that is left beside the copy to it.
    if to.resolve() in ours or is_side_file or Path(f"{to}-wal").exists():
        raise invalid("in_use", f"{to} is part of a mesh's state. Name a new file.")
    if not force and (to.exists() or key_file(to).exists()):
        raise MeshError("conflict", "exists", f"{to} exists. Name a new file, or add --force.")


async def _check_source(state: Path) -> None:
    mesh = open_mesh(state)
    try:
        await check_key(mesh, new_key=False)
    finally:
        await mesh.close()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Give an empty private file, which takes the place of `path` only once it is whole."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    try:
        yield Path(name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _copy_key(source: Path, target: Path) -> Path | None:
    if not source.exists():
        target.unlink(missing_ok=True)
        return None
    with _replacing(target) as draft, draft.open("wb", buffering=0) as file:
        file.write(source.read_bytes())
        os.fsync(file.fileno())
    return target
