"""`intentmesh spend` and `intentmesh audit`."""

from typing import Annotated, Any

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.options import Json, Limit, Token, Url
from intentmesh.cli.output import echo, show_json, show_table
from intentmesh.cli.text import count, local_time, usd

_WINDOWS = ("today", "15m", "1h", "24h", "7d", "30d")


def spend(
    window: Annotated[
        str, typer.Option(help=f"One of {', '.join(_WINDOWS)}.", autocompletion=lambda: _WINDOWS)
    ] = "24h",
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show spend and share of traffic, by caller and by peer."""
    usage = CliClient(url, token).call("GET", "/v1/usage", window=window)
    if as_json:
        show_json(usage)
        return

    def figures(row: dict[str, Any]) -> tuple[str, ...]:
        return (
            f"{row['calls']:,}",
            f"{row['failed']:,}",
            f"{row['share']:.0%}",
            usd(row["spend_usd"]),
        )

    total = f"{usd(usage['spend_usd'])} on {count(usage['calls'], 'call')}"
    period = "today (UTC)" if window == "today" else f"in the last {window}"
    echo(f"{total} {period}; {usage['failed']:,} failed.", bold=True)
    if usage["callers"]:
        echo()
        show_table(
            ("Caller", ">Calls", ">Failed", ">Share", ">Spend", ">Today", ">Daily budget"),
            [
                (c["caller"], *figures(c), usd(c["spent_today_usd"]), usd(c["budget_usd_per_day"]))
                for c in usage["callers"]
            ],
        )
    if usage["peers"]:
        echo()
        show_table(
            ("Peer", ">Attempts", ">Failed", ">Share", ">Spend", ">Latency ms"),
            [(peer["peer"], *figures(peer), peer["latency_ms"]) for peer in usage["peers"]],
        )


def audit(
    actor: Annotated[str | None, typer.Option(help="Only what this caller did.")] = None,
    action: Annotated[
        str | None, typer.Option(help="Only this action, such as apply or peer.change.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Only changes to this, such as a peer's id.")
    ] = None,
    limit: Limit = 20,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show who changed what, newest first."""
    filters = {"actor": actor, "action": action, "target": target}
    entries = list(CliClient(url, token).pages("/v1/audit", "entries", limit, **filters))
    if as_json:
        show_json({"entries": entries})
        return
    for entry in entries:
        echo(f"{local_time(entry['at'])}  {entry['actor']}  {entry['action']}  {entry['target']}")
        detail = entry["detail"]
        for line in detail.get("changes") or [f"{key}: {value}" for key, value in detail.items()]:
            echo(f"    {line}")
        if detail.get("more"):
            echo(f"    and {detail['more']:,} more")
        for warning in detail.get("warnings", ()):
            echo(f"    {warning}", colour="yellow")
    if not entries:
        echo("No entries to show.")
