"""`intentmesh skills`."""

from typing import Annotated

import typer

from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.options import Json, Limit, Token, Url, inherit
from intentmesh.cli.output import (
    echo,
    echo_stderr,
    show_fields,
    show_json,
    show_notes,
    show_table,
)
from intentmesh.cli.text import brief, usd
from intentmesh_core.model.decimals import write_json

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def skills(
    ctx: typer.Context,
    find: Annotated[
        str | None, typer.Option(help="Search by part of an id or description, or by a request.")
    ] = None,
    effect: Annotated[
        str | None, typer.Option(help="Only this effect: read, write or destructive.")
    ] = None,
    limit: Limit = 100,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List the catalogue's skills, or show one."""
    if ctx.invoked_subcommand:
        inherit(ctx)
        return
    client = CliClient(url, token)
    found = client.call("GET", "/v1/skills", q=find, effect=effect, limit=min(limit, 1000))
    if as_json:
        show_json(found)
        return
    rows = [
        (s["id"], s["effect"], s["peer_count"], brief(s["description"])) for s in found["skills"]
    ]
    show_table(("Skill", "Effect", ">Peers", "Description"), rows, empty="No skills to show.")
    if found["total"] > len(rows):
        echo_stderr(f"There are {found['total'] - len(rows):,} more. Narrow it with --find.")


@app.command()
def show(
    skill: Annotated[str, typer.Argument(help="The skill's id.")],
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show a skill's effect, schema and peers, and the skills that it is confused with."""
    found = CliClient(url, token).call("GET", f"/v1/skills/{segment(skill)}")
    if as_json:
        show_json(found)
        return
    lists = ("examples", "learned", "keywords", "tags", "overrides")
    show_fields(
        {name: found[name] for name in ("id", "description", "effect")}
        | {"approval": "needed for each call" if found["approval"] else None}
        | {name: "; ".join(found[name]) or None for name in lists}
        | {"schema": write_json(found["input_schema"]).decode() if found["has_schema"] else None}
    )
    echo()
    show_table(
        ("Peer", "Condition", "Effect", ">Cost"),
        [
            (one["status"]["peer"], one["status"]["condition"], one["effect"], usd(one["cost_usd"]))
            for one in found["offers"]
        ],
    )
    if rivals := found["confused_with"]:
        echo()
        rows = [(one["id"], f"{one['confidence']:.0%}", one["text"]) for one in rivals]
        show_table(("Confused with", ">Confidence", "For the text"), rows)
    show_notes(found["notes"])
