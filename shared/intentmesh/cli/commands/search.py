"""`intentmesh search`."""

from typing import Annotated, Any

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.exits import NOT_FOUND
from intentmesh.cli.options import Json, Limit, Token, Url
from intentmesh.cli.output import show_json, show_table
from intentmesh.cli.text import brief


def search(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="What is needed.")],
    limit: Limit = 5,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Find the skills that fit some words. With --json, each has its whole input schema."""
    asked = {"text": " ".join(words), "limit": limit}
    found = CliClient(url, token).call("POST", "/v1/search", asked)
    if as_json:
        show_json(found)
    else:
        columns = ["Skill", ">Confidence", "Effect", "Needs", "Description"]
        show_table(columns, map(_row, found["skills"]), empty="No skill fits these words.")
    raise typer.Exit(0 if found["skills"] else NOT_FOUND)


def _row(skill: dict[str, Any]) -> list[str]:
    required = skill["input_schema"].get("required")
    needs = ", ".join(map(str, required)) if isinstance(required, list) else ""
    description = brief(skill["description"])
    return [skill["intent"], f"{skill['confidence']:.2f}", skill["effect"], needs, description]
