"""A route's decision as tables, for `route` and `history show`."""

from typing import Any

from intentmesh.cli.output import echo, show_table
from intentmesh.cli.text import usd


def show_decision(decision: dict[str, Any], drawn: str | None = None) -> None:
    """Print the tables. `drawn` is the peer that the first attempt went to."""
    for line in filter(None, (decision.get("reason"), decision.get("degraded"))):
        echo(line)
    parts = ("health", "latency", "quality", "trust")
    figures = ("score", *parts, "in flight", "share", "cost")
    tables: dict[tuple[str, ...], list[list[Any]]] = {
        ("Match", ">Confidence", "By"): [
            [match["intent"], f"{match['confidence']:.2f}", ", ".join(match["methods"])]
            for match in decision.get("matches", ())
        ],
        ("Candidate", *(f">{figure.capitalize()}" for figure in figures)): [
            [
                candidate["peer"] + (" (drawn)" if candidate["peer"] == drawn else ""),
                f"{candidate['score']:.3f}",
                *(f"{candidate['parts'][part]:.2f}" for part in parts),
                candidate["in_flight"],
                f"{candidate['chance']:.0%}",
                usd(candidate["cost_usd"]),
            ]
            for candidate in decision.get("candidates", ())
        ],
        ("Excluded", "Why"): [[out["peer"], out["reason"]] for out in decision.get("excluded", ())],
    }
    for columns, rows in tables.items():
        if rows:
            echo()
            show_table(columns, rows)
    if line := decision.get("traffic_note"):
        echo()
        echo(line)
