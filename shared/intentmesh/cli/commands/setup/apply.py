"""`intentmesh apply`: switch a running mesh, a state file or an AWS stack to a config."""

import asyncio
import getpass
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.commands.setup.check import ConfigOption, read_config
from intentmesh.cli.options import ConfigPath, Json, Token, Url
from intentmesh.cli.output import echo, echo_stderr, show_json, show_notes, spinner
from intentmesh.cli.text import count
from intentmesh.components.registry.versions import file_json
from intentmesh.hosts.aws.lambda_fit import peer_on_lambda
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import MeshFile
from intentmesh_core.catalogue.changes import Change
from intentmesh_core.model.errors import MeshError, invalid

if TYPE_CHECKING:
    from intentmesh.mesh import Mesh

# Takes `dry_run` and `if_version`, and gives an ApplyReport as JSON.
Target = Callable[[bool, int | None], dict[str, Any]]

_COLOURS = {"add": "green", "remove": "red", "change": "yellow"}


def apply(
    ctx: typer.Context,
    path: ConfigPath = Path("mesh.yaml"),
    config: ConfigOption = None,
    state: Annotated[Path | None, typer.Option(help="Apply to this state file.")] = None,
    stack: Annotated[
        str | None,
        typer.Option(envvar="INTENTMESH_STACK", help="Apply to this AWS stack, as its deployer."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the diff only.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")] = False,
    if_version: Annotated[
        int | None, typer.Option(help="Apply only if the catalogue is at this version.")
    ] = None,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show a config's diff, and switch a mesh to it.

    With no target named, it goes to the stack in ./samconfig.toml, or else to the local mesh.
    """
    file, _ = read_config(config or path)
    kind, location = _choose_target(ctx, {"state": state, "stack": stack, "url": url})
    with _open_target(kind, location, token, file) as (name, target):
        echo_stderr(f"Target: {name}")
        for warning in on_a_stack(file) if kind == "stack" else ():
            echo_stderr(f"Warning: {warning}")
        ask = sys.stdin.isatty() and not (yes or dry_run or as_json)
        with spinner("Working out the changes" if ask or dry_run else "Applying"):
            report = target(ask or dry_run, if_version)
        if as_json:
            show_json(report)
            return
        _show(report)
        if ask:
            if report["changes"]:
                typer.confirm("Apply these changes?", abort=True, err=True)
            with spinner("Applying"):
                report = target(False, report["version"])
    if not report["changes"]:
        echo(f"No changes. The catalogue is at version {report['version']}.")
    elif dry_run:
        echo(
            f"{count(len(report['changes']), 'change')} to version {report['version']}; none made."
        )
    else:
        echo(f"Applied {count(len(report['changes']), 'change')} as version {report['version']}.")


def on_a_stack(file: MeshFile) -> Iterator[str]:
    """Warnings about settings that work on one machine and not on Lambda."""
    if not file.callers:
        yield "with no `callers` the stack lets no one in. `intentmesh token` makes one."
    for peer in file.peers:
        yield from (f"{found.subject}: {found.message}" for found in peer_on_lambda(peer))


def _choose_target(ctx: typer.Context, named: dict[str, Any]) -> tuple[str, Any]:
    """A target on the command line wins over one from the environment."""
    chosen = [kind for kind, location in named.items() if location]
    typed = [k for k in chosen if getattr(ctx.get_parameter_source(k), "name", "") == "COMMANDLINE"]
    match typed or chosen:
        case [kind]:
            return kind, named[kind]
        case []:
            from intentmesh.hosts.aws.stack_name import from_samconfig

            stack = from_samconfig(Path.cwd())
            return ("stack", stack) if stack else ("url", None)
    raise invalid("two_targets", "Name one target: --url, --state or --stack.")


@contextmanager
def _open_target(
    kind: str, location: Any, token: str | None, file: MeshFile
) -> Iterator[tuple[str, Target]]:
    if kind == "url":
        client, body = CliClient(location, token), file_json(file)
        yield (
            client.url,
            lambda dry_run, if_version: client.call(
                "PUT", "/v1/config", body, dry_run=str(dry_run).lower(), if_version=if_version
            ),
        )
        return
    from intentmesh.admin.config.apply import apply_config

    async def opened() -> "Mesh":
        if kind == "stack":
            from intentmesh.hosts.aws.stack import open_stack

            return open_stack(location)
        from intentmesh.hosts.serve.state import open_mesh

        return open_mesh(location)

    def target(dry_run: bool, if_version: int | None) -> dict[str, Any]:
        work = apply_config(
            mesh.registry, file, actor=_user(), dry_run=dry_run, if_version=if_version
        )
        return runner.run(work).model_dump(mode="json")

    with asyncio.Runner() as runner:
        try:
            mesh = runner.run(opened())
            try:
                yield f"{kind} {location}", target
            finally:
                runner.run(mesh.close())
        except StoreUnavailable as error:
            raise MeshError("error", "mesh_unreachable", str(error)) from None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


def _show(report: dict[str, Any]) -> None:
    for change in report["changes"]:
        echo(Change(**change), colour=_COLOURS[change["op"]])
    for kept in report["kept"]:
        now = "stays removed" if kept["op"] == "remove" else f"stays {kept['after']}"
        was = f", though the file has {kept['before']}" if kept["before"] else ""
        echo_stderr(f"kept: {kept['path']} {now}{was}.")
    show_notes(report["notes"])
