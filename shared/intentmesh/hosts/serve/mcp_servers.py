"""What only `serve` does for MCP servers: it runs commands, and follows changes to tool lists."""

import asyncio
from contextlib import suppress
from pathlib import Path

from intentmesh.components.registry.card_reader import with_card_results
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.cards import has_card
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.catalogue.commands import commands_in
from intentmesh_core.model.errors import MeshError

FIRST_START_S = 10.0  # how long `serve` waits for commands whose tools it has never read


def allow_commands(mesh: Mesh, file: MeshFile, path: Path) -> None:
    """Let the mesh run the commands of the served file, and no others."""
    host = mesh.transports.host
    before, host.commands = host.commands, commands_in(file.peers, str(path.absolute().parent))
    host.changed_peers |= {name for name, new in host.commands.items() if new != before.get(name)}


async def await_first_starts(mesh: Mesh) -> None:
    """Wait for new commands, because a client may list the tools once only, as it connects."""

    async def started(peer_id: str) -> None:
        while await _reread(mesh, peer_id) == "starting":
            pass

    peers = (await mesh.registry.latest()).catalogue.peers
    unread = [peer.id for peer in peers if peer.command and peer.unread]
    mesh.transports.host.changed_peers.difference_update(unread)
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(started, unread)), FIRST_START_S)


class ToolListWatch:
    """Reads a server's tools again when it says that they changed."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._reading: dict[str, asyncio.Task[str | None]] = {}

    async def poll(self) -> None:
        """Start to read each changed list, so that a slow server holds up no other."""
        self._reading = {name: task for name, task in self._reading.items() if not task.done()}
        changed = self._mesh.transports.host.changed_peers
        for peer_id in changed - self._reading.keys():
            changed.remove(peer_id)
            self._reading[peer_id] = asyncio.create_task(_reread(self._mesh, peer_id))

    async def stop(self) -> None:
        for task in self._reading.values():
            task.cancel()
        await asyncio.gather(*self._reading.values(), return_exceptions=True)


async def _reread(mesh: Mesh, peer_id: str) -> str | None:
    """Read a peer's tools into the catalogue. If that fails, return the error's code."""
    try:
        catalogue = (await mesh.registry.current()).catalogue
        peer = catalogue.peer_by_id.get(peer_id)
        if not (peer and has_card(peer) and peer.trust != "denied"):
            return None
        result = await mesh.registry.read_card(peer, catalogue)

        def edit(stored: Catalogue) -> Catalogue:
            # Replace the note on an earlier failure, which may only say that the start is slow.
            if (current := stored.peer_by_id.get(peer_id)) and current.unread:
                stored = stored.with_peer(current.model_copy(update={"problem": None}))
            return with_card_results(stored, {peer_id: result})

        await mesh.registry.change(edit, actor="mesh", action="peer.refresh", target=peer_id)
    except (MeshError, StoreUnavailable) as error:
        mesh.telemetry.log("refresh_refused", level="warning", cause=str(error))
        return "refresh_refused"
    return result.card.code if isinstance(result.card, MeshError) else None
