"""`intentmesh health`."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.exits import FAILED
from intentmesh.cli.options import Json, Token, Url
from intentmesh.cli.output import StateCell, console, show_json, table
from intentmesh.cli.text import clean
from intentmesh_core.model.errors import MeshError

if TYPE_CHECKING:
    from rich.console import RenderableType

_COLOURS = {"bad": "red", "warn": "yellow", "info": "blue", "good": "green"}


def health(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Update until Ctrl-C.")] = False,
    every: Annotated[float, typer.Option(min=0.1, help="Seconds between updates.")] = 2,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 if a peer needs attention.")
    ] = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Show each peer's condition, health and latency, the worst first."""
    client = CliClient(url, token)
    report = client.call("GET", "/v1/conditions")
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(_reports(client, report, every), as_json)
        return
    show_json(report) if as_json else console().print(_render(report))
    any_broken = any(peer["group"] == "broken" for peer in report["peers"])
    raise typer.Exit(FAILED if strict and any_broken else 0)


def _reports(client: CliClient, report: Any, every: float) -> Iterator[dict[str, Any]]:
    """Poll for ever. Errors are shown as reports, so that a watch survives a mesh's restart."""
    while True:
        yield report
        time.sleep(every)
        try:
            report = client.call("GET", "/v1/conditions")
        except MeshError as error:
            report = {"error": {"code": error.code, "message": error.message}}


def _watch(reports: Iterator[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        for report in reports:
            show_json(report, indent=None)
    elif sys.stdout.isatty():
        from rich.live import Live

        with Live(console=console(), auto_refresh=False) as live:
            for report in reports:
                live.update(_render(report), refresh=True)
    else:
        for report in reports:
            console().print(_render(report), "")


def _render(report: dict[str, Any]) -> "RenderableType":
    if "error" in report:
        return clean(report["error"]["message"])
    if not report["peers"]:
        return "No peers yet."
    from rich.console import Group
    from rich.text import Text

    causes = [Text(clean(f"{p['peer']}: {p['cause']}")) for p in report["peers"] if p["cause"]]
    conditions = table(
        ("Peer", "Condition", ">Health", ">Failed lately", ">Latency ms", "Circuit", ">In flight"),
        [
            (
                peer["peer"],
                StateCell(peer["condition"], _COLOURS.get(peer["tone"], "")),
                f"{peer['health']:.0%}" if peer["calls"] else None,
                f"{peer['failed']} of {peer['attempts']}" if peer["attempts"] else None,
                f"{peer['latency_ms']:,}" if peer["calls"] else None,
                StateCell(peer["circuit"]),
                peer["in_flight"],
            )
            for peer in report["peers"]
        ],
    )
    return Group(conditions, *causes)
