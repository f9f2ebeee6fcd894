"""`intentmesh history`: what happened to each delegation, and why."""

from datetime import datetime
from typing import Annotated, Any

import typer

from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.decision import show_decision
from intentmesh.cli.options import Json, Limit, Token, Url, inherit
from intentmesh.cli.output import (
    StateCell,
    echo,
    report,
    show_fields,
    show_json,
    show_table,
    show_value,
)
from intentmesh.cli.text import local_time, usd
from intentmesh_core.model.errors import MeshError, not_found

app = typer.Typer(rich_markup_mode=None)

Which = Annotated[str, typer.Argument(metavar="ID", help="A request's id, or a row's own `id`.")]
Caller = Annotated[str | None, typer.Option("--caller", help="Only those of this caller.")]


def _time_option(help: str) -> Any:
    formats = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"]
    return typer.Option(formats=formats, metavar="TIME", help=f"{help} As in '2030-01-31 09:00'.")


@app.callback(invoke_without_command=True)
def history(
    ctx: typer.Context,
    caller: Caller = None,
    peer: Annotated[
        str | None, typer.Option(help="Only those with an attempt at this peer.")
    ] = None,
    status: Annotated[
        str | None, typer.Option(help="Only those with this status, such as ok, error or unknown.")
    ] = None,
    intent: Annotated[str | None, typer.Option(help="Only those for this skill.")] = None,
    trace: Annotated[str | None, typer.Option(help="Only those in this trace.")] = None,
    root: Annotated[
        str | None, typer.Option(help="Show those under this root request, as a tree.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(help="The turns of this conversation, first to last.")
    ] = None,
    running: Annotated[bool, typer.Option("--running", help="Only those not yet ended.")] = False,
    since: Annotated[datetime | None, _time_option("From this local time on.")] = None,
    until: Annotated[datetime | None, _time_option("Up to this local time.")] = None,
    limit: Limit = 20,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """List, show and settle delegations. Alone, it lists the newest first."""
    if ctx.invoked_subcommand:
        inherit(ctx)
        return
    filters = {"caller": caller, "peer": peer, "status": status, "intent": intent, "trace": trace}
    filters |= {"root": root, "conversation": conversation, "running": "1" if running else None}
    for name, at in (("since", since), ("until", until)):
        filters[name] = at.astimezone().isoformat() if at else None
    rows = list(CliClient(url, token).pages("/v1/history", "delegations", limit, **filters))
    if as_json:
        show_json({"delegations": rows})
        return
    show_table(
        ("Time", "Request", "Caller", "Intent", "Peer", "Status", ">ms", ">Cost"),
        [
            (
                local_time(row["at"]),
                ("  " * row["depth"] if root else "") + row["request_id"],
                row["caller"],
                row["intent"],
                " > ".join(attempt["peer"] for attempt in row["attempts"]),
                StateCell(row["status"]),
                row["running_ms"] or row["duration_ms"],
                usd(row["cost_usd"]),
            )
            for row in (reversed(rows) if root or conversation else rows)
        ],
        empty="No delegations to show.",
    )
    for row in reversed(rows):
        if exchange := row["exchange"]:
            echo()
            echo(f"Turn {row['turn']}. {exchange['reason'] or ''}".strip(), bold=True)
            reply = exchange["reply"] or (exchange["error"] or {}).get("message")
            show_fields({row["caller"]: exchange["said"], row["peer"] or "mesh": reply})


def _find(client: CliClient, which: str, caller: str | None) -> str:
    """The path of the one delegation that is meant."""
    rows = list(client.pages("/v1/history", "delegations", 10, request_id=which, caller=caller))
    if len(rows) > 1:
        choices = [f"{row['id']} ({row['caller']}, {local_time(row['at'])})" for row in rows]
        message = "\n".join(["Several delegations have that request id. Name one:", *choices])
        raise MeshError("conflict", "ambiguous", message)
    path = f"/v1/history/{segment(rows[0]['id'] if rows else which)}"
    if not rows and client.send("GET", path)[0] != 200:
        raise not_found("not_found", "History has no such id. `intentmesh history` lists them.")
    return path


@app.command()
def show(
    which: Which, caller: Caller = None, url: Url = None, token: Token = None, as_json: Json = False
) -> None:
    """Show one delegation: its attempts, and the decision as it was made then."""
    client = CliClient(url, token)
    found = client.call("GET", _find(client, which, caller))
    show_json(found) if as_json else _show(found)


def _show(found: dict[str, Any]) -> None:
    callback, turn, unsettled = found["callback"], found["turn"], found["unsettled_error"]
    show_fields(
        {
            "request": found["request_id"],
            "status": found["status"],
            "error": found["error"] and found["error"]["message"],
            "started": local_time(found["started_at"]),
            "took": f"{found['duration_ms']:,} ms" if found["duration_ms"] is not None else None,
            "caller": found["caller"],
            "conversation": turn and f"{turn['conversation_id']}, turn {turn['number']}",
            "intent": found["intent"],
            "peer": found["peer"],
            "cost": usd(found["cost_usd"]),
            "trace": found["trace_id"],
            "root": found["root"] if found["depth"] else None,
            "key at peer": found["peer_key"],
            "callback": callback and f"{callback['state']} to {callback['origin']}",
            "settled by": found["settled_by"],
            "was unknown": unsettled and unsettled["message"],
        }
    )
    if found["attempts"]:
        echo()
        show_table(
            ("Attempt", "Outcome", ">At ms", ">Took ms"),
            [
                (
                    tried["peer"],
                    StateCell(tried["outcome"]),
                    tried["offset_ms"],
                    tried["latency_ms"],
                )
                for tried in found["attempts"]
            ],
        )
        for tried in found["attempts"]:
            if "error" in tried:
                echo(f"{tried['peer']}: {tried['error']}")
    show_decision(found["decision"] or {}, next((a["peer"] for a in found["attempts"]), None))
    for part in ("text", "payload", "result"):
        if found[part] is not None:
            echo()
            echo(part.title(), bold=True)
            show_value(found[part])


@app.command()
def settle(
    which: Which,
    done: Annotated[
        bool, typer.Option("--done/--not-done", help="Whether it ran. If not, its key is freed.")
    ],
    caller: Caller = None,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Settle an `unknown` outcome, once you have asked the peer."""
    client = CliClient(url, token)
    found = client.call("POST", f"{_find(client, which, caller)}/settle", {"done": done})
    report(found, f"Settled as {'done' if done else 'not done'}.", as_json)
