"""A route's decision as tables, for `route` and `history show`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from intentmesh.cli.output import echo, show_table
from intentmesh.cli.text import count, usd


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
    if line := _why_shares_differ(decision.get("candidates", ())):
        echo()
        echo(line)


def _why_shares_differ(candidates: Sequence[dict[str, Any]]) -> str | None:
    for better, worse in pairwise(candidates):
        if better["score"] > worse["score"] and better["chance"] + 0.01 < worse["chance"]:
            busy = better["in_flight"] > worse["in_flight"]
            return (
                "Share follows load, recent speed and recent failures as well as score: "
                f"{better['peer']} scores above {worse['peer']} but gets less"
                + (f", with {count(better['in_flight'], 'call')} in flight." if busy else ".")
            )
    return None
