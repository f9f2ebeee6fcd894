"""Applying a config, with the report that an operator reads before and after."""

import asyncio

from pydantic import BaseModel, Field

from intentmesh.components.registry.matcher import model_warning
from intentmesh.components.registry.registry import Registry
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.catalogue.changes import Change, diff
from intentmesh_core.catalogue.merge import merge
from intentmesh_core.catalogue.pools import as_written
from intentmesh_core.policy.config_warnings import find_warnings
from intentmesh_core.policy.peer_changes import notes_on


class ApplyReport(BaseModel, defer_build=True):
    version: int = Field(description="After a dry run, the value for `if_version`.")
    dry_run: bool
    changes: list[Change]
    kept: list[Change] = Field(description="Where the mesh goes on differing from the file.")
    notes: list[str]


async def apply_config(
    registry: Registry, file: MeshFile, *, actor: str, dry_run: bool, if_version: int | None
) -> ApplyReport:
    version, changes, catalogue = await registry.apply(
        file, actor=actor, dry_run=dry_run, if_version=if_version
    )
    kept, notes = await asyncio.to_thread(_review, file, catalogue)  # it reads every peer
    index = None if dry_run else (await registry.current()).index
    notes += filter(None, [model_warning(catalogue, index)])
    return ApplyReport(version=version, dry_run=dry_run, changes=changes, kept=kept, notes=notes)


def _review(file: MeshFile, catalogue: Catalogue) -> tuple[list[Change], list[str]]:
    """Where the catalogue differs from the file, and what else an operator should know of it."""
    in_file = merge(MeshFile(), file, Catalogue())
    in_mesh = catalogue.model_copy(update={"peers": list(map(as_written, catalogue.peers))})
    # Leave out what a registration or a card has added, which contradicts nothing in the file.
    kept = [
        change
        for change in diff(in_file, in_mesh)
        if change.op != "add"
        and not change.path.endswith((".name", ".health_url", ".pending", "learned"))
    ]
    notes = [note for peer in catalogue.peers for note in notes_on(peer, catalogue)]
    return kept, notes + [warning.message for warning in find_warnings(catalogue)]
