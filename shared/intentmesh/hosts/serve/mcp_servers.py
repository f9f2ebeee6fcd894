"""What only `serve` does for MCP servers: it runs commands, and follows changes to tool lists."""

import asyncio
from pathlib import Path

from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue, MeshFile
from intentmesh_core.catalogue.commands import NO_ANSWER, commands_in


def allow_commands(mesh: Mesh, file: MeshFile, path: Path) -> None:
    """Let the mesh run the commands of the served file, and no others."""
    host = mesh.transports.host
    before, host.commands = host.commands, commands_in(file.peers, str(path.absolute().parent))
    host.changed_peers |= {name for name, new in host.commands.items() if new != before.get(name)}


async def retry_failed_commands(mesh: Mesh) -> None:
    """Wait for the commands that never started in an earlier run, whose cause may be mended.

    A command that hung keeps its problem, so that it gets only a short wait.
    """
    peers = (await mesh.registry.latest()).catalogue.peers
    failed = [peer.id for peer in peers if peer.unread and peer.id in mesh.transports.host.commands]
    hung = {peer.id for peer in peers if NO_ANSWER in (peer.problem or "")}
    cleared = set(failed) - hung

    def without_problems(stored: Catalogue) -> Catalogue:
        return stored.replace(
            peers=[
                peer.model_copy(update={"problem": None}) if peer.id in cleared else peer
                for peer in stored.peers
            ]
        )

    if cleared:
        await mesh.registry.change(
            without_problems, actor="serve", action="peer.refresh", target="peers"
        )
    await asyncio.gather(*map(mesh.registry.refresh_peer, failed))


class ToolListWatch:
    """Reads a server's tools again when it says that they changed."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._reading: dict[str, asyncio.Task[None]] = {}

    async def poll(self) -> None:
        """Start to read each changed list, so that a slow server holds up no other."""
        self._reading = {name: task for name, task in self._reading.items() if not task.done()}
        changed = self._mesh.transports.host.changed_peers
        for peer_id in changed - self._reading.keys():
            changed.remove(peer_id)
            self._reading[peer_id] = asyncio.create_task(self._read(peer_id))

    async def stop(self) -> None:
        for task in self._reading.values():
            task.cancel()
        await asyncio.gather(*self._reading.values(), return_exceptions=True)

    async def _read(self, peer_id: str) -> None:
        try:
            await self._mesh.registry.refresh_peer(peer_id)
        except StoreUnavailable:
            self._mesh.transports.host.changed_peers.add(peer_id)
