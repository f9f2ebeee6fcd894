"""`intentmesh serve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from intentmesh.cli.options import Json
from intentmesh.cli.output import echo, show_json
from intentmesh.hosts.aws.settings import StackSettings
from intentmesh.hosts.serve import server
from intentmesh.net.mesh_address import DEFAULT_PORT
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.model.errors import MeshError, invalid

_USUAL_CONFIG = Path("mesh.yaml")


class LogLevel(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"


def serve(
    ctx: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="The config file; by default ./mesh.yaml, if any."),
    ] = None,
    state: Annotated[Path, typer.Option(help="The state file. Replicas may share it.")] = Path(
        "mesh.db"
    ),
    stack: Annotated[
        str | None, typer.Option(help="Serve from this AWS stack's store, in place of --state.")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs `callers`.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port; 0 takes any free one.")
    ] = DEFAULT_PORT,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="The lowest level that is logged.")
    ] = LogLevel.info,
    new_key: Annotated[
        bool, typer.Option("--new-key", help="Give up the state's key file, which is lost.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run the mesh on this machine. It reloads the config when that changes."""
    store: Path | StackSettings = state
    if stack:  # it has a catalogue already, which a stray mesh.yaml must not replace
        from intentmesh.hosts.aws.stack import stack_settings

        if getattr(ctx.get_parameter_source("state"), "name", "") == "COMMANDLINE":
            raise invalid("two_targets", "Name one store: --state or --stack.")
        store = stack_settings(stack)
    elif not config and _USUAL_CONFIG.is_file():
        config = _USUAL_CONFIG

    def ready(started: server.Running) -> None:
        if as_json:
            show_json({"url": started.url, "console": f"{started.url}/mesh"}, indent=None)
            return
        stored = f"the catalogue in {state} (there is no mesh.yaml here)"
        source = f"the stack {stack}" if stack else config or stored
        echo(f"Serving {source} at {started.url}")
        echo(f"Console: {started.url}/mesh")

    try:
        server.serve(
            config,
            store,
            host=host,
            port=port,
            log_level=log_level.value,
            new_key=new_key,
            on_ready=ready,
        )
    except StoreUnavailable as error:
        raise MeshError("error", "store_unavailable", str(error)) from None
