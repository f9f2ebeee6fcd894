"""`intentmesh peers`: list and change the registered peers."""

import sys
from typing import Annotated, Any

import typer

from intentmesh.cli.client import CliClient, segment
from intentmesh.cli.options import Json, Token, Url, given, inherit, json_input
from intentmesh.cli.output import (
    StateCell,
    echo,
    report,
    show_fields,
    show_json,
    show_notes,
    show_table,
    spinner,
)
from intentmesh.cli.text import count, local_time, usd
from intentmesh_core.catalogue.changes import Change
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.values import TRUST_SCORE

app = typer.Typer(rich_markup_mode=None)

PeerId = Annotated[str, typer.Argument(metavar="PEER", help="The peer's id.")]
_LEVELS = tuple(TRUST_SCORE)
_SKILLS_LISTED = 4
_OPTIONS_TO_TRY = {
    "exists": "--id and --replace",
    "discovery_failed": "--protocol, --skill and --model",
}


def _path(peer: str) -> str:
    return f"/v1/peers/{segment(peer)}"


def _state(peer: dict[str, Any]) -> str:
    return "drained" if peer["drained"] else "unread" if peer["unread"] else "active"


def _report(peer: dict[str, Any], line: str, as_json: bool) -> None:
    report(peer, line, as_json)
    if not as_json:
        show_notes(peer["notes"])


def _show_pending(peer: dict[str, Any]) -> None:
    if peer["pending"]:
        echo(f"Changes that wait for approval, at revision {peer['revision']}:")
    for change in peer["pending"]:
        echo(Change(**change), colour="green" if change["op"] == "add" else "yellow")


def _condition(client: CliClient, peer: str) -> dict[str, object]:
    http, found = client.send("GET", f"/v1/overview/peers/{segment(peer)}")
    if http != 200:  # it is for operators
        return {}
    status, last = found["status"], None
    if failure := status["last_failure"]:
        last = f"{local_time(failure['at'])}, {failure['outcome']}, request {failure['request_id']}"
        last += f". {failure['message']}" if failure["message"] else ""
    cause = None if failure and status["cause"] == failure["message"] else status["cause"]
    return {"condition": status["condition"], "cause": cause, "last failure": last}


def _show_wording(skills: list[dict[str, Any]]) -> None:
    """Show what else decides routing, which an operator must see before approving a newcomer."""
    shown = {"id", "description", "cost_usd", "idempotent"}
    for skill in skills:
        rest = {name: value for name, value in skill.items() if name not in shown}
        if rest := {
            name: value
            for name, value in rest.items()
            if value or (name == "quality" and value == 0)
        }:
            echo(f"{skill['id']}: {write_json(rest).decode()}")


@app.callback(invoke_without_command=True)
def peers(ctx: typer.Context, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """List, add, drain and trust peers. Alone, it lists them."""
    if ctx.invoked_subcommand:
        inherit(ctx)
    else:
        list_peers(url, token, as_json)


@app.command("list")
def list_peers(url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """List every peer."""
    listing = CliClient(url, token).call("GET", "/v1/peers")
    if as_json:
        show_json(listing)
        return

    def row(peer: dict[str, Any]) -> list[object]:
        skills = [skill["id"] for skill in peer["skills"]]
        if len(skills) > _SKILLS_LISTED:
            skills[_SKILLS_LISTED - 1 :] = [f"{len(skills) - _SKILLS_LISTED + 1} more"]
        state = StateCell(_state(peer))
        return [peer["id"], peer["protocol"], StateCell(peer["trust"]), state, ", ".join(skills)]

    show_table(
        ("Peer", "Protocol", "Trust", "State", "Skills"),
        map(row, listing["peers"]),
        empty="No peers yet. Add one with `intentmesh peers add URL`, or in mesh.yaml.",
    )
    for peer in listing["peers"]:
        show_notes(peer["notes"])


@app.command()
def show(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Show one peer and its skills."""
    client = CliClient(url, token)
    found = client.call("GET", _path(peer))
    if as_json:
        show_json(found)
        return
    names = (
        "id",
        "name",
        "url",
        "protocol",
        "trust",
        "clearance",
        "health_url",
        "max_concurrency",
        "weight",
    )
    show_fields(
        {name: found.get(name) for name in names}
        | {
            "command": (found.get("command") or [None])[0],
            "model": found.get("model"),
            "auth": (found.get("auth") or {}).get("type"),
            "pool": found["pool"],
            "state": _state(found),
            "revision": found["revision"],
            "added by": "itself" if found["self_registered"] else "an operator",
        }
        | _condition(client, peer)
    )
    echo()
    show_table(
        ("Skill", ">Cost", "Idempotent", "Description"),
        [
            (s["id"], usd(s["cost_usd"]), "yes" if s["idempotent"] else "no", s["description"])
            for s in found["skills"]
        ],
        empty="No skills.",
    )
    if found["awaits_approval"]:
        _show_wording(found["skills"])
    _show_pending(found)
    show_notes(found["notes"])


@app.command()
def add(
    address: Annotated[
        str | None, typer.Argument(metavar="[URL]", help="The peer's address, or its card's.")
    ] = None,
    peer: Annotated[
        str | None, typer.Option("--id", help="The peer's id; by default made from the URL.")
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            help="Its protocol. By default it is detected, or with --skill it is envelope."
        ),
    ] = None,
    skill: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ID[=DESCRIPTION]",
            help="A skill, in place of those that the peer lists. Repeat it for more.",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="For an OpenAI-compatible server: the model's name there.")
    ] = None,
    trust: Annotated[
        str | None, typer.Option(help="Its trust level. The default, unverified, gets no work.")
    ] = None,
    effect: Annotated[
        str | None,
        typer.Option(help="Its skills' effect: read, write or destructive."),
    ] = None,
    pool: Annotated[str | None, typer.Option(help="Share skill ids with this pool.")] = None,
    token_env: Annotated[
        str | None, typer.Option(help="The mesh's environment variable with the peer's token.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--file", "-f", help="The entry as JSON; - reads stdin.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a peer of this id.")] = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Add a peer, reading its skills from its card, manifest or tool list."""
    entry = json_input(f"@{file}", file) if file else {}
    if not isinstance(entry, dict) or not (address or entry.get("url")):
        raise invalid("bad_peer", 'Give a URL, or a --file with an object such as {"url": "..."}.')
    skills = [dict(zip(("id", "description"), s.split("=", 1), strict=False)) for s in skill or ()]
    entry |= given(
        id=peer,
        url=address,
        protocol=protocol,
        model=model,
        trust=trust,
        effect=effect,
        pool=pool,
        skills=skills or None,
        auth=token_env and {"type": "bearer", "token_env": token_env},
    )
    with spinner("Reading the peer"):
        try:
            added = CliClient(url, token).call("POST", "/v1/peers", entry, replace=replace)
        except MeshError as error:
            if options := _OPTIONS_TO_TRY.get(error.code):
                error.message += f"\nSee {options}."
            raise
    peer = added["id"]
    names = ", ".join(offered["id"] for offered in added["skills"][:20])
    _report(added, f"Added {peer} with {count(len(added['skills']), 'skill')}: {names}", as_json)


@app.command()
def remove(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Remove a peer."""
    _report(CliClient(url, token).call("DELETE", _path(peer)), f"Removed {peer}.", as_json)


@app.command()
def drain(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Give a peer no new work. Calls under way finish."""
    found = CliClient(url, token).call("PATCH", _path(peer), {"drained": True})
    _report(found, f"{peer} is drained.", as_json)


@app.command()
def resume(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """End a peer's drain."""
    found = CliClient(url, token).call("PATCH", _path(peer), {"drained": False})
    _report(found, f"{peer} is no longer drained.", as_json)


@app.command()
def weight(
    peer: PeerId,
    value: Annotated[float, typer.Argument(min=0, help="Relative to the others; 1 by default.")],
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Set a peer's share of its pool's traffic, as in a rollout."""
    found = CliClient(url, token).call("PATCH", _path(peer), {"weight": value})
    _report(found, f"{peer} has the weight {value:g}.", as_json)


@app.command()
def trust(
    peer: PeerId,
    level: Annotated[
        str, typer.Argument(help=f"One of {', '.join(_LEVELS)}.", autocompletion=lambda: _LEVELS)
    ],
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Set a peer's trust level."""
    found = CliClient(url, token).call("PATCH", _path(peer), {"trust": level})
    _report(found, f"{peer} is {found['trust']}.", as_json)


Revision = Annotated[
    str | None, typer.Option(help="Only if the peer is at this revision, from `peers show`.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")]


def _decide(
    client: CliClient, peer: str, action: str, revision: str | None, yes: bool, as_json: bool
) -> tuple[dict[str, Any], int]:
    """Show what waits, and decide on exactly that. Returns the peer and the number of changes."""
    seen = client.call("GET", _path(peer))
    if revision in (None, seen["revision"]) and not as_json:
        _show_pending(seen)
        if seen["pending"] and sys.stdin.isatty() and not (yes or revision):
            typer.confirm(f"{action.capitalize()} these changes?", abort=True, err=True)
    body = {"revision": revision or seen["revision"]}
    return client.call("POST", f"{_path(peer)}/{action}", body), len(seen["pending"])


@app.command()
def approve(
    peer: PeerId,
    revision: Revision = None,
    yes: Yes = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Accept a peer's pending changes, or give a newcomer the lowest trust that gets work."""
    found, changes = _decide(CliClient(url, token), peer, "approve", revision, yes, as_json)
    done = f"Approved {count(changes, 'change')}. " if changes else ""
    _report(found, f"{done}{peer} is {found['trust']}.", as_json)


@app.command()
def reject(
    peer: PeerId,
    revision: Revision = None,
    yes: Yes = False,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Turn down a peer's pending changes, or deny a newcomer."""
    found, changes = _decide(CliClient(url, token), peer, "reject", revision, yes, as_json)
    done = f"Rejected {count(changes, 'change')} of {peer}."
    _report(found, f"{peer} is denied." if found["trust"] == "denied" else done, as_json)


@app.command()
def pool(
    peer: PeerId,
    name: Annotated[
        str | None, typer.Argument(help="The pool. With none, the peer leaves its pool.")
    ] = None,
    url: Url = None,
    token: Token = None,
    as_json: Json = False,
) -> None:
    """Put a peer in a pool, whose peers are each other's failover."""
    found = CliClient(url, token).call("PATCH", _path(peer), {"pool": name})
    _report(found, f"{peer} is in {f'the pool {name}' if name else 'no pool'}.", as_json)


@app.command()
def refresh(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Read a peer's card now, and accept a move to another origin."""
    with spinner("Reading the peer"):
        found = CliClient(url, token).call("POST", f"{_path(peer)}/refresh")
    _report(found, f"{peer} has {count(len(found['skills']), 'skill')}.", as_json)


@app.command()
def reset(peer: PeerId, url: Url = None, token: Token = None, as_json: Json = False) -> None:
    """Close a peer's breaker."""
    reply = CliClient(url, token).call("POST", f"{_path(peer)}/breaker/reset")
    report(reply, f"The breaker of {peer} is closed.", as_json)
