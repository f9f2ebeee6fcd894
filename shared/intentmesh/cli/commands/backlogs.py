"""`intentmesh backlogs`."""

from intentmesh.cli.client import CliClient
from intentmesh.cli.options import Json, Token, Url
from intentmesh.cli.output import console, echo, show_json, table


def backlogs(url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Show how many jobs wait for each caller and skill, the longest wait first."""
    report = CliClient(url, token).call("GET", "/v1/backlogs")
    if as_json:
        show_json(report)
    elif not report["backlogs"]:
        echo("No job is waiting.")
    else:
        rows = [
            (
                row["caller"],
                row["intent"],
                ", ".join(row["peers"]),
                f"{row['depth']:,}",
                f"{row['age_s']:,.0f}",
                row["held"],
            )
            for row in report["backlogs"]
        ]
        console().print(table(("Caller", "Skill", "Peers", ">Jobs", ">Oldest, s", "Held"), rows))
