"""`intentmesh approvals`: the calls that wait for a person, and the decision on each."""

from typing import Annotated

import typer

from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.options import Json, Limit, Token, Url, inherit
from intentmesh.cli.output import echo, report, show_json
from intentmesh.cli.text import local_time
from intentmesh_core.model.decimals import write_json

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, typer.Argument(metavar="ID", help="The id that the list shows.")]


@app.callback(invoke_without_command=True)
def approvals(
    ctx: typer.Context,
    limit: Limit = 100,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Decide on calls that await approval. Alone, it lists them, oldest first."""
    if ctx.invoked_subcommand:
        inherit(ctx)
        return
    calls = list(CliClient(url, token).pages("/v1/approvals", "approvals", limit))
    if as_json:
        show_json({"approvals": calls})
        return
    if not calls:
        echo("No calls await approval.")
    for call in calls:
        echo(call["id"], bold=True)
        until = local_time(call["deadline"])
        echo(f"  {call['caller']} asks for {call['intent']}, held until {until}")
        # Show each in full and as JSON, so that no part of a request can hide or pose as a line.
        for name in ("text", "payload"):
            if call[name] is not None:
                echo(f"  {name}: {write_json(call[name]).decode()}")


@app.command()
def approve(id: Id, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Let a held call run."""
    done = CliClient(url, token).call("POST", f"/v1/approvals/{segment(id)}", {"approve": True})
    report(done, f"Approved request {done['request_id']}.", as_json)


@app.command()
def refuse(id: Id, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """End a held call as rejected."""
    done = CliClient(url, token).call("POST", f"/v1/approvals/{segment(id)}", {"approve": False})
    report(done, f"Refused request {done['request_id']}.", as_json)
