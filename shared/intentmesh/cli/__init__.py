"""The command line. Only the command that runs is imported, so each starts quickly."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from intentmesh.cli.exits import fail
from intentmesh_core.model.errors import MeshError

# Each command's module, its function (or its own Typer app) there, and its line in --help.
COMMANDS = {
    "demo": ("setup.demo", "demo", "See routing, failover and replay with example agents."),
    "init": ("setup.files", "init", "Write a first mesh.yaml."),
    "import": ("setup.import_servers", "import_servers", "Add the MCP servers of a host's file."),
    "check": ("setup.check", "check", "Check a config, and warn of likely mistakes."),
    "serve": ("setup.serve", "serve", "Run the mesh on this machine."),
    "mcp": ("setup.mcp", "mcp", "Be an MCP server on standard input and output."),
    "apply": ("setup.apply", "apply", "Show a config's diff, and switch a mesh to it."),
    "doctor": ("setup.doctor", "doctor", "Check a mesh or a stack, and say what to fix."),
    "backup": ("setup.backup", "backup", "Copy a mesh's store and its key, also while it runs."),
    "token": ("setup.files", "token", "Make a caller's token and its digest."),
    "search": ("search", "search", "Find the skills that fit some words."),
    "route": ("requests", "route", "Explain where a request would go. Sends nothing."),
    "delegate": ("requests", "delegate", "Send a request to the best peer."),
    "result": ("requests", "result", "Fetch the outcome of a queued or earlier request."),
    "cancel": ("requests", "cancel", "Stop a request that is queued or running."),
    "feedback": ("requests", "feedback", "Score an answer, or correct its intent."),
    "peers": ("peers", "app", "List, add, drain and trust peers."),
    "skills": ("skills", "app", "List skills, or show one with its peers and schema."),
    "health": ("health", "health", "Show each peer's health and breaker."),
    "backlogs": ("backlogs", "backlogs", "Show how many jobs wait, and for how long."),
    "history": ("history", "app", "List, show and settle delegations."),
    "spend": ("reports", "spend", "Show spend and share of traffic."),
    "audit": ("reports", "audit", "Show who changed what."),
    "inbox": ("inbox", "inbox", "List all that waits for a person."),
    "approvals": ("approvals", "app", "List, approve and refuse calls that wait for a person."),
    "corrections": ("corrections", "app", "Review callers' corrections of intents."),
    "eval": ("setup.evaluate", "evaluate", "Measure matching on a file of cases."),
    "schema": ("setup.files", "schema", "Print the JSON Schema of mesh.yaml, for editors."),
}


class LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, _, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        ctx.meta["json"] = "--json" in args
        if (name := args[0]) in COMMANDS:
            module, attribute, _ = COMMANDS[name]
            command = getattr(import_module(f"intentmesh.cli.commands.{module}"), attribute)
            holder = typer.Typer(rich_markup_mode=None)
            if isinstance(command, typer.Typer):
                holder.add_typer(command, name=name)
            else:
                holder.command(name)(command)
            self.add_command(typer.main.get_group(holder).commands[name])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except MeshError as error:
            fail(error, as_json=ctx.meta["json"])


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("intentmesh"))
        raise typer.Exit


app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """A router for AI agents: it picks the best trusted peer, and delivers at most once."""


def main() -> None:
    # Collect garbage rarely, and not at exit. Imports make many objects and almost no garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Turn off pydantic's plugins. Finding them is slow, and a plugin would see payloads.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a peer's text may be in any script
    app(prog_name="intentmesh")
