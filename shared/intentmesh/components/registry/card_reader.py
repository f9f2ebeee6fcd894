"""Reading peers' cards, manifests and tool lists, and scheduling when each is read again."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Table, new_token
from intentmesh.ports.transport import Discovery
from intentmesh_core.catalogue.cards import has_card, with_card
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.commands import STILL_STARTING
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.policy.peer_changes import after_card

Discover = Callable[[Peer, Catalogue], Awaitable[Discovery]]

REFRESH_S = 300
RETRY_S = (1, 2, 2, 2, 5, 5, 5, 10, 10, 30)  # while a card has never been read
FIRST_START_S = 9.0
_MAX_CONCURRENT = 128
_SCHEDULE_TTL_S = DAY_S


class CardResult(NamedTuple):
    """The result of one attempt to read a peer's card."""

    peer: Peer  # as it was when it was asked
    card: Discovery | MeshError


def _source(peer: Peer) -> tuple[object, ...]:
    return peer.url, peer.command, peer.protocol, peer.self_registered


def with_card_results(catalogue: Catalogue, card_results: Mapping[str, CardResult]) -> Catalogue:
    """Apply the results to the catalogue, except for peers whose address changed meanwhile."""
    if not card_results:
        return catalogue

    def updated(peer: Peer) -> Peer:
        result = card_results.get(peer.id)
        if result is None or _source(result.peer) != _source(peer):
            return peer
        try:
            if not isinstance(result.card, MeshError):
                return after_card(peer, with_card(peer, result.card), catalogue)
            # A peer that is down keeps its last card. Health tracks whether it is up.
            if not peer.unread:
                return peer
            # Keep the first cause, unless that was only a slow start.
            starting = f"{peer.id} is starting."
            problem = f"{peer.id} could not be read, and will be tried again: {result.card}"
            if result.card.code == STILL_STARTING:
                problem = peer.problem or f"{starting} {result.card}"
            elif peer.problem and not peer.problem.startswith(starting):
                return peer
        except MeshError as refusal:
            problem = refusal.message
        return peer.model_copy(update={"problem": problem})

    return catalogue.replace(peers=[updated(peer) for peer in catalogue.peers])


class CardReader:
    def __init__(self, table: Table, clock: Clock, discover: Discover) -> None:
        self._table, self._clock, self._discover = table, clock, discover
        self._due: dict[Key, float] = {}

    async def read(
        self, peers: Sequence[Peer], catalogue: Catalogue, *, within_s: float
    ) -> dict[str, CardResult]:
        slots, loop = asyncio.Semaphore(_MAX_CONCURRENT), asyncio.get_running_loop()
        wait_until = loop.time() + FIRST_START_S

        async def read_one(peer: Peer) -> CardResult:
            try:
                async with asyncio.timeout(within_s), slots:
                    return CardResult(peer, await self._discover(peer, catalogue))
            except MeshError as error:
                # Wait for a new command, because a client may list the tools once only, and
                # because later peers that may be its twins get their plain ids only then.
                if error.code == STILL_STARTING and not peer.problem and loop.time() < wait_until:
                    return await read_one(peer)
                return CardResult(peer, error)
            except TimeoutError:
                message = f"It did not answer within {within_s:g} s. Check its address."
                return CardResult(peer, MeshError("error", "peer_unreachable", message))

        return {found.peer.id: found for found in await asyncio.gather(*map(read_one, peers))}

    async def take_due(self, catalogue: Catalogue) -> list[Peer]:
        """Claim the peers that are due to be read.

        Each peer's next due time is kept in the table, so that only one instance reads its card.
        """
        now = self._clock.now()
        peers = {
            Key("card-unread" if peer.unread else "card-read", peer.id): peer
            for peer in catalogue.peers
            if has_card(peer) and peer.trust != "denied"
        }
        self._due = {key: due for key, due in self._due.items() if key in peers and due > now}
        keys = [key for key in peers if key not in self._due]
        schedules = await self._table.get_many(keys) if keys else {}
        due_and_tries = {
            key: json.loads(schedules[key].data) if key in schedules else [0, 0] for key in keys
        }
        taken = []
        for key in sorted(keys, key=due_and_tries.__getitem__):  # the longest overdue first
            peer, schedule, (due, tries) = peers[key], schedules.get(key), due_and_tries[key]
            if due <= now:
                due = now + (RETRY_S[min(tries, len(RETRY_S) - 1)] if peer.unread else REFRESH_S)
                data = json.dumps([due, tries + 1]).encode()
                item = Item(key, data, new_token(), expires_at=due + _SCHEDULE_TTL_S)
                version = schedule.version if schedule else None
                if (await self._table.put(item, if_version=version, sync=False)).applied:
                    taken.append(peer)
            self._due[key] = due
            if len(taken) == _MAX_CONCURRENT:
                break
        return taken
