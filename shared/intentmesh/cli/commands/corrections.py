"""`intentmesh corrections`: callers propose examples, and an operator decides."""

from typing import Annotated, Any

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.options import Json, Limit, Token, Url, inherit
from intentmesh.cli.output import echo_stderr, report, show_json, show_notes, show_table, spinner
from intentmesh.cli.text import count, local_time

app = typer.Typer(rich_markup_mode=None)

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="The id that the list shows.")]


def _report(done: dict[str, Any], line: str, as_json: bool) -> None:
    report(done, line, as_json)
    if not as_json:
        show_notes(done["warnings"])


@app.callback(invoke_without_command=True)
def corrections(
    ctx: typer.Context,
    caller: Annotated[str | None, typer.Option(help="Only those of this caller.")] = None,
    intent: Annotated[str | None, typer.Option(help="Only for this skill.")] = None,
    limit: Limit = 100,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Review callers' corrections of intents. Alone, it lists those that wait."""
    if ctx.invoked_subcommand:
        inherit(ctx)
        return
    client = CliClient(url, token)
    found = client.call("GET", "/v1/corrections", caller=caller, intent=intent, limit=limit)
    if as_json:
        show_json(found)
        return
    rows = [
        (p["id"], local_time(p["at"]), p["caller"], p["intent"], p["text"])
        for p in found["proposals"]
    ]
    show_table(("Id", "Time", "Caller", "Intent", "Text"), rows, empty="No corrections wait.")
    show_notes(p["warning"] for p in found["proposals"] if p.get("warning"))
    if found["total"] > len(rows):
        echo_stderr(f"{found['total'] - len(rows):,} more wait. Raise --limit to see them.")


@app.command()
def accept(ids: Ids, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Make corrections into examples of their skills."""
    with spinner("Learning"):
        done = CliClient(url, token).call("POST", "/v1/corrections/accept", {"ids": ids})
    _report(done, f"Accepted {count(len(done['proposals']), 'example')}.", as_json)


@app.command()
def dismiss(ids: Ids, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Drop corrections."""
    done = CliClient(url, token).call("POST", "/v1/corrections/dismiss", {"ids": ids})
    report(done, f"Dismissed {count(len(done['proposals']), 'correction')}.", as_json)


@app.command()
def learned(url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """List the accepted examples."""
    found = CliClient(url, token).call("GET", "/v1/corrections/learned")
    if as_json:
        show_json(found)
        return
    rows = [(intent, text) for intent, texts in found["learned"].items() for text in texts]
    show_table(("Intent", "Text"), rows, empty="No examples have been accepted.")


@app.command()
def learn(
    intent: Annotated[str, typer.Argument(help="The skill's id.")],
    text: Annotated[str, typer.Argument(help="A request, as a user would word it.")],
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Add an example to a skill, as to undo `forget`."""
    _report(_change_example(CliClient(url, token), "learn", intent, text), "Learned.", as_json)


@app.command()
def forget(
    intent: Annotated[str, typer.Argument(help="The skill's id.")],
    text: Annotated[str, typer.Argument(help="The example, as `learned` shows it.")],
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Take back an accepted example."""
    _report(_change_example(CliClient(url, token), "forget", intent, text), "Forgotten.", as_json)


def _change_example(client: CliClient, action: str, intent: str, text: str) -> Any:
    with spinner("Learning"):
        return client.call("POST", f"/v1/corrections/{action}", {"intent": intent, "text": text})
