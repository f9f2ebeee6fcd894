"""`intentmesh backup`: a consistent copy of a state file, with its key."""

from pathlib import Path
from typing import Annotated

import typer

from intentmesh.cli.options import Json
from intentmesh.cli.output import report, spinner
from intentmesh.hosts.serve.backup import back_up


def backup(
    to: Annotated[Path, typer.Argument(help="A new file, or a folder to put it in.")],
    state: Annotated[Path, typer.Option(help="The store. A mesh may be running on it.")] = Path(
        "mesh.db"
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier backup.")] = False,
    as_json: Json = False,
) -> None:
    """Copy a mesh's store and its key. To restore it, serve the copy with --state."""
    with spinner("Copying"):
        to, key = back_up(state, to, force=force)
    result = {"status": "ok", "state": str(to), "key": key and str(key), "bytes": to.stat().st_size}
    with_key = f", and its key to {key}" if key else ". It has no key yet"
    report(result, f"Copied {state} to {to}{with_key}.", as_json)
