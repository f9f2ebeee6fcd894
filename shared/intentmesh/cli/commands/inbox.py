"""`intentmesh inbox`."""

from intentmesh.cli.client import CliClient
from intentmesh.cli.options import Json, Limit, Token, Url
from intentmesh.cli.output import echo, show_json, show_table
from intentmesh.cli.text import count, local_time


def inbox(limit: Limit = 20, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """List all that waits for a person, with the command that deals with each kind."""
    found = CliClient(url, token).call("GET", "/v1/inbox", limit=min(limit, 100))
    if as_json:
        show_json(found)
        return
    if not found["count"]["total"]:
        echo("Nothing waits for you.")
    kinds = {
        "approvals": ("Calls to approve", "approvals", ("Caller", "Skill", "Held until")),
        "peers": ("Peers to review", "peers show PEER", ("Peer", "Why")),
        "unknowns": ("Unknown outcomes", "history settle", ("Request", "Time", "Skill", "Peer")),
        "corrections": ("Corrections", "corrections accept ID", ("Id", "Skill", "Text")),
    }
    rows: dict[str, list[tuple[object, ...]]] = {
        "approvals": [
            (call["caller"], call["intent"], local_time(call["deadline"]))
            for call in found["approvals"]
        ],
        "peers": [
            (
                peer["id"],
                "new" if peer["awaits_approval"] else count(len(peer["pending"]), "change"),
            )
            for peer in (review["entry"] for review in found["peers"])
        ],
        "unknowns": [
            (call["request_id"], local_time(call["started_at"]), call["intent"], call["peer"])
            for call in found["unknowns"]
        ],
        "corrections": [(one["id"], one["intent"], one["text"]) for one in found["corrections"]],
    }
    for kind, (title, command, columns) in kinds.items():
        if size := found["count"][kind]:
            more = "+" if kind in found["count"]["more"] else ""
            echo(f"{title}: {size:,}{more}. Next: `intentmesh {command}`", bold=True)
            show_table(columns, rows[kind])
            echo()
