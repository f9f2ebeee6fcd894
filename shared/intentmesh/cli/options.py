"""Options that several commands share, and input from a file or stdin."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from intentmesh.net.mesh_address import DEFAULT_URL
from intentmesh_core.model import limits
from intentmesh_core.model.errors import invalid, too_large

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="INTENTMESH_URL",
        help=f"The mesh's address; by default {DEFAULT_URL}.",
    ),
]
Token = Annotated[
    str | None, typer.Option("--token", envvar="INTENTMESH_TOKEN", help="Your bearer token.")
]
ConfigPath = Annotated[Path, typer.Argument(help="The config file.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="The most rows to show.")]


def read_input(source: str, limit: int = limits.BODY_BYTES) -> bytes:
    """The bytes of a file, or of stdin for `-`."""
    try:
        if source == "-":
            raw = sys.stdin.buffer.read(limit + 1)
        else:
            with Path(source).open("rb") as file:
                raw = file.read(limit + 1)
    except OSError as error:
        raise invalid("unreadable", f"{source}: {error.strerror}. Check the path.") from None
    if len(raw) > limit:
        raise too_large(f"{source}: larger than the limit of {limit // limits.MIB} MiB.")
    return raw


def json_input(value: str, what: str, unparsed: Collection[str] = ()) -> Any:
    """JSON given as it is, or as @FILE, or as `-` for stdin."""
    from intentmesh_core.model.jsontext import read_json

    from_file = value == "-" or value.startswith("@")
    return read_json(read_input(value.removeprefix("@")) if from_file else value, what, unparsed)


def given(**fields: Any) -> dict[str, Any]:
    """The fields that the user set."""
    return {name: value for name, value in fields.items() if value is not None}


def inherit(ctx: typer.Context) -> None:
    """Let a group's options, as in `peers --json drain x`, stand for its subcommand's."""
    command: Any = ctx.command
    for option in command.commands[ctx.invoked_subcommand].params:
        if value := ctx.params.get(option.name):
            option.default, option.envvar = value, None  # the group has read the environment
