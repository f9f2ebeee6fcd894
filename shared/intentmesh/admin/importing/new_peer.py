"""Adding a peer of which an operator has only an address, or an entry copied from a file."""

import re
from typing import Any
from urllib.parse import urlsplit

from intentmesh.admin import peers
from intentmesh.admin.config.configfile import read_document
from intentmesh.admin.config.yamltext import YamlError
from intentmesh.admin.importing.entries import peer_id_for
from intentmesh.admin.peers import PeerView
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.addresses import without_keys
from intentmesh_core.model.errors import MeshError, invalid

_NOT_DESCRIBED = ("discovery_failed", "peer_unreachable", "bad_card", "bad_manifest")
_ONE_PEER = "Give one peer: its address, as in https://agent.example/, or its entry of mesh.yaml."


def read_pasted(text: str) -> dict[str, Any]:
    """The entry in `text`: an address, or YAML or JSON as mesh.yaml or an MCP host has it."""
    if re.fullmatch(r"[^\s{\[]\S*", text.strip()):
        return {"url": text.strip()}
    try:
        data = read_document(text.encode()).data
    except YamlError as error:
        raise invalid("bad_peer", f"Line {error.line} of the entry: {error}") from None
    if isinstance(data, dict) and (servers := data.get("mcpServers") or data.get("servers")):
        return _host_server(servers)
    if isinstance(data, dict) and "peers" in data:
        data = data["peers"]
    if isinstance(data, list) and len(data) == 1:
        data = data[0]
    if not isinstance(data, dict):
        raise invalid("bad_peer", _ONE_PEER)
    return data


def _host_server(servers: Any) -> dict[str, Any]:
    if isinstance(servers, dict) and len(servers) == 1:
        ((name, settings),) = servers.items()
        if isinstance(settings, dict) and settings.keys() - {"type"} == {"url"}:
            return {"id": peer_id_for(name), "protocol": "mcp", "url": settings["url"]}
    raise invalid(
        "bad_peer",
        "This can add one MCP server that has only a `url`. For commands, headers or several "
        "servers, run `intentmesh import FILE --config mesh.yaml`, which keeps secrets out of it.",
    )


def _id_from(address: str) -> str:
    try:
        parts = urlsplit(without_keys(address))
    except ValueError:
        raise invalid("bad_url", "Give an address, as in https://agent.example/.") from None
    path = parts.path.partition("/.well-known/")[0]
    name = f"{parts.netloc.rpartition('@')[2]}{path}"
    return re.sub(r"[^A-Za-z0-9.]+", "-", name).strip("-.")[:128]


async def add(mesh: Mesh, caller: Caller, body: Any, *, replace: bool) -> PeerView:
    """Register the entry in `body`, working out any `id` or `protocol` that it leaves out.

    Its `pasted` text gives the fields that it does not give itself.
    """
    if not isinstance(body, dict) or not isinstance(body.get("pasted", ""), str):
        raise invalid("bad_peer", _ONE_PEER)
    pasted = body.pop("pasted", "")
    entry = (read_pasted(pasted) if pasted.strip() else {}) | body
    if not (entry.get("url") or entry.get("command")):
        raise invalid("bad_peer", _ONE_PEER)
    peer_id = entry["id"] = str(entry.get("id") or _id_from(str(entry.get("url", ""))))
    if not replace and peer_id in (await mesh.registry.latest()).catalogue.peer_by_id:
        message = f"There is a peer {peer_id!r} already. Choose another id, or replace it."
        raise MeshError("conflict", "exists", message, http=409)
    if entry.get("model"):
        entry.setdefault("protocol", "openai")
    if "protocol" in entry or entry.get("skills") or not entry.get("url"):
        return await peers.register(mesh, caller, peer_id, entry)
    return await _add_by_any_protocol(mesh, caller, entry)


async def _add_by_any_protocol(mesh: Mesh, caller: Caller, entry: dict[str, Any]) -> PeerView:
    """Try each protocol in which a peer describes itself. A try that fails stores nothing."""
    # MCP comes last unless the address suggests it, since it is the only one that asks by POST.
    protocols = ["a2a", "hercules", "mcp"]
    if re.search(r"/(mcp|sse)/?(\?|$)", str(entry["url"])):
        protocols.reverse()
    causes = []
    for protocol in protocols:
        try:
            return await peers.register(mesh, caller, entry["id"], entry | {"protocol": protocol})
        except MeshError as error:
            if error.code not in _NOT_DESCRIBED:
                raise
            causes.append(f"As {protocol}: {error.message}")
    advice = "It does not describe itself. Check the address, or give its protocol and a skill."
    if str(entry["url"]).rstrip("/").endswith("/v1"):
        advice += " For an OpenAI-compatible server, give its `model`."
    raise invalid("discovery_failed", "\n".join([advice, *causes]))
