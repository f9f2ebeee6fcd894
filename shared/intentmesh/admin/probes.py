"""Scheduled checks of the peers that declare a health URL."""

import asyncio
import contextlib
from collections.abc import Iterator

from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh_core.balancing.reports import ReportedState
from intentmesh_core.catalogue.catalogue import Catalogue, Peer

TIMEOUT_S = 5.0
TRIES = 2  # one lost packet must not take a peer out for a minute
CONCURRENCY = 50
ROUND_TIMEOUT_S = 25.0


async def probe_peers(mesh: Mesh) -> int:
    """Check each peer once, and return how many were checked.

    The order is random, so a round that runs out of time does not always miss the same peers.
    """
    catalogue = (await mesh.registry.current()).catalogue
    due = [
        (peer, peer.health_url)
        for peer in catalogue.peers
        if peer.health_url and peer.trust != "denied"
    ]
    mesh.rng.shuffle(due)
    checked = 0

    async def check_each(queue: Iterator[tuple[Peer, str]]) -> None:
        nonlocal checked
        for peer, url in queue:
            at = mesh.clock.now()
            if state := await _check(mesh, catalogue, peer, url):
                await mesh.health.record_check(peer.id, state, at=at)
                checked += 1

    queue = iter(due)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(ROUND_TIMEOUT_S), asyncio.TaskGroup() as group:
            for _ in due[:CONCURRENCY]:
                group.create_task(check_each(queue))
    return checked


async def _check(mesh: Mesh, catalogue: Catalogue, peer: Peer, url: str) -> ReportedState | None:
    """Return the peer's state, or None if the address guard refuses its URL.

    Any status below 500 counts as up. No credential is sent, so a healthy peer may answer 401.
    """
    guard = catalogue.policy.allow_origins if peer.self_registered else None
    for _ in range(TRIES):
        try:
            reply = await mesh.http.request(
                "GET", url, headers={}, body=None, timeout_s=TIMEOUT_S, guard=guard
            )
        except HttpFailure as failure:
            if failure.outcome == "unsendable":
                return None
        else:
            if reply.status < 500:
                return "up"
    return "down"
