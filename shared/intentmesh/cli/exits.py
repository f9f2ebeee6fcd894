"""Exit codes, which tell a script what it may safely do next."""

import json
import sys
from typing import NoReturn

import typer

from intentmesh.cli.text import clean
from intentmesh_core.model.errors import MeshError

FAILED = 1
NOT_FOUND = 4
UNREACHABLE = 8

BY_STATUS = {
    "ok": 0,
    "accepted": 0,
    "error": FAILED,
    "schema_mismatch": FAILED,
    "invalid": 2,  # as for a usage error
    "rejected": 3,
    "cancelled": 3,
    "no_route": NOT_FOUND,
    "conflict": 5,
    "in_progress": 5,
    "timeout": 6,
    "unknown": 7,
    "confirm": 9,
}


def fail(error: MeshError, *, as_json: bool) -> NoReturn:
    if as_json:
        problem = {"code": error.code, "message": error.message}
        print(json.dumps({"status": error.status, "error": problem}, indent=2))
    for line in error.message.split("\n"):
        print(f"error: {clean(line)}", file=sys.stderr)
    if error.code == "mesh_unreachable":
        raise typer.Exit(UNREACHABLE)
    raise typer.Exit(NOT_FOUND if error.http == 404 else BY_STATUS[error.status])
