"""`intentmesh import`: add the servers of an MCP host's file to mesh.yaml."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from intentmesh.admin.config.configfile import parse_config
from intentmesh.admin.importing.config_edit import with_peers
from intentmesh.admin.importing.entries import Converter, Skipped, Variable, peer_id_for
from intentmesh.admin.importing.host_file import HostFile, read_host_file
from intentmesh.cli.options import Json, read_input
from intentmesh.cli.output import echo, show_json, show_notes, show_table
from intentmesh.cli.text import count
from intentmesh.net.mesh_address import DEFAULT_URL
from intentmesh_core.catalogue.config import PeerSpec
from intentmesh_core.model import limits
from intentmesh_core.model.errors import invalid

_NEW_CONFIG = b"# `intentmesh check` checks this file, and `intentmesh serve` runs it.\npeers:\n"
_COMPARED = ("url", "command", "env", "env_from", "headers", "headers_from", "url_from")


def import_servers(
    file: Annotated[
        str,
        typer.Argument(help="The file of Claude Desktop, Claude Code, Cursor or VS Code."),
    ],
    config: Annotated[
        Path, typer.Option("--config", "-c", help="The config, which is made if need be.")
    ] = Path("mesh.yaml"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Add the servers of an `mcpServers` file to the config, as trusted peers.

    Secrets are never copied: the config names a variable for each, which you then set.
    """
    host = read_host_file(read_input(file, limits.CONFIG_BYTES), Path(file))
    raw = read_input(str(config), limits.CONFIG_BYTES) if config.exists() else b""
    raw = raw if raw.strip() else _NEW_CONFIG
    mesh = parse_config(raw, str(config))
    present = {peer.id: peer for peer in mesh.peers}
    entries, variables, notes = _convert(host, present, config.absolute().parent)
    added = [entry for id, entry in entries.items() if id not in present]
    if added:
        edited = with_peers(raw, added, str(config))
        if not dry_run:
            _write(config, edited)
    names = [variable.name for variable in variables] + ["INTENTMESH_TOKEN"] * bool(mesh.callers)
    outcome = {
        "config": str(config),
        "added": [entry["id"] for entry in added],
        "unchanged": [id for id in entries if id in present],
        "variables": [_shown(variable) for variable in variables],
        "notes": notes,
        "host_entry": _host_entry(host.key, config, names),
    }
    if as_json:
        show_json(outcome)
    else:
        _show(outcome, dry_run)


def _convert(
    host: HostFile, present: dict[str, PeerSpec], config_folder: Path
) -> tuple[dict[str, dict[str, Any]], list[Variable], list[str]]:
    """The servers' entries by id, the variables that they need, and notes for the user."""
    ids = {peer_id_for(server.name) for server in host.servers}
    in_use = {name for id, peer in present.items() if id not in ids for name in _variables_of(peer)}
    converter = Converter(host.servers, config_folder, in_use)
    entries: dict[str, dict[str, Any]] = {}
    first: dict[str, Any] = {}
    notes = []
    for server in host.servers:
        id = peer_id_for(server.name)
        if id in entries:
            if server.settings != first[id]:
                notes.append(f"A second server named {id} was left out. Rename it to import it.")
            continue
        try:
            entry = entries[id] = converter.entry(server)
        except Skipped as cause:
            notes.append(f"{server.name} was left out: {cause}.")
            continue
        first[id] = server.settings
        if id != server.name:
            notes.append(f"{server.name!r} cannot be a peer's id, so it is {id}.")
        if id in present and _differ(present[id], PeerSpec(**entry)):
            notes.append(f"The config has another {id}, which stays. Remove it to import this one.")
        elif program := _missing_program(entry):
            notes.append(f"{id} runs `{program}`, which is not on the PATH here. Install it.")
        elif "url" in entry and {"oauth", "auth"} & server.settings.keys():
            notes.append(f"{id} signs in through a browser, which the mesh cannot. Give it `auth`.")
    if not entries and not all("the mesh itself" in note for note in notes):
        raise invalid("no_servers", "\n".join(["No server could be imported.", *notes]))
    variables = {
        (one.name, one.peer): one
        for one in converter.variables
        if one.peer not in present or one.name in _variables_of(present[one.peer])
    }
    return entries, list(variables.values()), notes


def _variables_of(peer: PeerSpec) -> list[str]:
    secrets = peer.auth, peer.url_from, *peer.headers_from.values()
    return [*peer.env_from, *(ref.token_env for ref in secrets if ref and ref.token_env)]


def _differ(one: PeerSpec, other: PeerSpec) -> bool:
    return any(getattr(one, name) != getattr(other, name) for name in _COMPARED)


def _missing_program(entry: dict[str, Any]) -> str | None:
    program = str(entry.get("command", [""])[0])
    is_bare = program and Path(program).name == program and "${" not in program
    return program if is_bare and not shutil.which(program) else None


def _write(config: Path, content: bytes) -> None:
    """Replace the file in one step, so that a running mesh never reads half of it."""
    target = config.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise invalid("unwritable", f"{config}: {error.strerror}. Name another file.") from None


def _shown(variable: Variable) -> dict[str, Any]:
    now = os.environ.get(variable.name)
    is_set = bool(now) and variable.value in (None, now)
    return {"name": variable.name, "peer": variable.peer, "from": variable.source, "set": is_set}


def _host_entry(key: str, config: Path, variables: list[str]) -> dict[str, Any]:
    """The entry for the host's file. It names the program in full, as hosts have a short PATH."""
    beside_python = shutil.which("intentmesh", path=Path(sys.executable).parent)
    program = beside_python or shutil.which("intentmesh") or "intentmesh"
    entry: dict[str, Any] = {"type": "stdio"} if key == "servers" else {}
    entry |= {"command": program, "args": ["mcp", "--config", str(config.absolute())]}
    if variables:
        entry["env"] = dict.fromkeys(variables, "...")
    return {key: {"intentmesh": entry}}


def _show(outcome: dict[str, Any], dry_run: bool) -> None:
    added, unchanged, config = outcome["added"], outcome["unchanged"], outcome["config"]
    if added:
        verb = "Would add" if dry_run else "Added"
        echo(f"{verb} {count(len(added), 'server')} to {config}: {', '.join(added)}")
    if unchanged:
        echo(f"Already in {config}: {', '.join(unchanged)}")
    show_notes(outcome["notes"])
    if outcome["variables"]:
        echo()
        echo("No secret was copied. Set these variables where the mesh runs:")
        show_table(
            ("Variable", "Server", "Its value is in", "Set here"),
            (
                (one["name"], one["peer"], one["from"], "yes" if one["set"] else "no")
                for one in outcome["variables"]
            ),
        )
    echo()
    echo("In your host's file, replace those servers with this entry, which starts the mesh:")
    for line in json.dumps(outcome["host_entry"], indent=2, ensure_ascii=False).splitlines():
        echo(line)
    echo(f"Or run `intentmesh serve --config {config}`, and give the host {DEFAULT_URL}/mcp")
