"""Scheduled checks of the peers that declare a health URL."""

import asyncio
import contextlib
from collections.abc import Iterator

from intentmesh.mesh import Mesh
from intentmesh.net.client import HttpFailure
from intentmesh.net.private_ca import private_ca
from intentmesh_core.balancing.reports import ReportedState
from intentmesh_core.catalogue.catalogue import Catalogue, Peer

TIMEOUT_S = 5.0
TRIES = 2  # one lost packet must not take a peer out for a minute
CONCURRENCY = 50
ROUND_TIMEOUT_S = 25.0
# A peer that has just gone down may only be restarting. It is checked again after 1 s, 2 s and so
# on until the next round, each time by a queue message: "recheck PEER WAIT_S".
RECHECK = "recheck "
LONGEST_RECHECK_WAIT_S = 16
_UP: tuple[ReportedState, str] = "up", ""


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
    statuses = await mesh.health.status([peer.id for peer, _ in due], catalogue.router)
    was_down = {status.peer for status in statuses if status.state == "down"}

    async def check_each(queue: Iterator[tuple[Peer, str]]) -> None:
        nonlocal checked
        for peer, url in queue:
            at = mesh.clock.now()
            if found := await _check(mesh, catalogue, peer, url):
                state, cause = found
                await mesh.health.record_check(peer.id, state, at=at, cause=cause)
                checked += 1
                if state == "down" and peer.id not in was_down:
                    await _queue_recheck(mesh, peer, 1)

    queue = iter(due)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(ROUND_TIMEOUT_S), asyncio.TaskGroup() as group:
            for _ in due[:CONCURRENCY]:
                group.create_task(check_each(queue))
    return checked


async def recheck(mesh: Mesh, message: str) -> None:
    catalogue = (await mesh.registry.current()).catalogue
    peer_id, _, waited_s = message.removeprefix(RECHECK).rpartition(" ")
    peer, at = catalogue.peer_by_id.get(peer_id), mesh.clock.now()
    if not (peer and peer.health_url and peer.trust != "denied"):
        return
    if await _check(mesh, catalogue, peer, peer.health_url) == _UP:
        await mesh.health.record_check(peer.id, "up", at=at)
    elif int(waited_s) < LONGEST_RECHECK_WAIT_S:
        await _queue_recheck(mesh, peer, 2 * int(waited_s))


async def _queue_recheck(mesh: Mesh, peer: Peer, wait_s: int) -> None:
    await mesh.store.queue.send(f"{RECHECK}{peer.id} {wait_s}", delay_s=wait_s)


async def _check(
    mesh: Mesh, catalogue: Catalogue, peer: Peer, url: str
) -> tuple[ReportedState, str] | None:
    """Return the peer's state and its cause, or None if the address guard refuses its URL.

    Any status below 500 counts as up. No credential is sent, so a healthy peer may answer 401.
    """
    guard = catalogue.policy.allow_origins if peer.self_registered else None
    for _ in range(TRIES):
        try:
            reply = await mesh.http.request(
                "GET",
                url,
                headers={},
                body=None,
                timeout_s=TIMEOUT_S,
                guard=guard,
                ca=private_ca(peer),
            )
        except HttpFailure as failure:
            if failure.outcome == "unsendable":
                return None
            cause = f"Its health check failed. {failure.message}"
        else:
            if reply.status < 500:
                return _UP
            cause = f"Its health check was answered with HTTP {reply.status}."
    return "down", cause
