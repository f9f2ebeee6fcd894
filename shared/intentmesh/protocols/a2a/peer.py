"""An A2A agent as a peer. `attempt` has the steps of one call."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from intentmesh.ports import send_deadline
from intentmesh.ports.transport import Call, Discovery, Reply, Transport
from intentmesh.protocols.a2a import peer_card
from intentmesh.protocols.a2a.attempt import A2aAttempt
from intentmesh.protocols.a2a.outgoing import message_for
from intentmesh.protocols.a2a.rpc import RequestFailed, RpcClient
from intentmesh.protocols.a2a.wire import EXTENSIONS_HEADER, extension_uris
from intentmesh.protocols.peer_http import PeerChannel, PeerHttp
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.model.conversation import PeerIds
from intentmesh_core.model.errors import MeshError, invalid
from intentmesh_core.model.outcomes import OUTCOME_TRAITS


class A2aTransport(Transport):
    def __init__(self, peer_http: PeerHttp) -> None:
        self._http = peer_http
        # The ids of peers that get blocking sends, because they forget a task once they have
        # replied. Replicas with no shared store do that.
        self._needs_blocking: set[str] = set()
        # The ids of peers that have refused to stream, though their cards offer it.
        self._cannot_stream: set[str] = set()

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        return await peer_card.discover(self._http, peer, catalogue)

    async def send(self, call: Call) -> Reply:
        peer_id = call.peer.id
        try:
            if call.details.calls:
                message_for(call)
        except MeshError as error:
            return Reply("unsendable", message=error.message)
        try:
            client, attempt = await self._prepare(call, call.details)
        except MeshError as error:
            return Reply("refused", message=error.message)
        streamed = attempt.streams
        reply = await attempt.send(blocking=peer_id in self._needs_blocking)
        if attempt.cannot_be_polled and not OUTCOME_TRAITS[reply.outcome].answered:
            self._needs_blocking.add(peer_id)
        if streamed and not attempt.streams:
            self._cannot_stream.add(peer_id)
        return _finished(reply, client, call)

    async def resume(self, call: Call, ids: PeerIds) -> Reply:
        try:
            client, attempt = await self._prepare(call, ids)
        except MeshError as error:
            return Reply("lost", message=error.message)
        return _finished(await attempt.resume(), client, call)

    async def check(self, call: Call, ids: PeerIds) -> Reply | None:
        try:
            client, attempt = await self._prepare(call, ids)
        except MeshError:
            return None
        reply = await attempt.check()
        return reply and _finished(reply, client, call)

    async def cancel(self, peer: Peer, catalogue: Catalogue, ids: PeerIds, deadline: float) -> None:
        if card := peer.discovered:
            channel = PeerChannel(self._http, peer, catalogue, card["endpoint"], deadline)
            with suppress(RequestFailed):
                await RpcClient(channel, card).request("cancel", {"id": ids.task_id}, deadline)

    async def _prepare(self, call: Call, ids: PeerIds) -> tuple[RpcClient, A2aAttempt]:
        """Raises `MeshError` if the peer's card is not known and cannot be read."""
        peer, deadline = call.peer, self._http.clock.now() + call.timeout_s
        card = peer.discovered or await self._read_card(call)
        channel = PeerChannel(
            self._http,
            peer,
            call.catalogue,
            card["endpoint"],
            deadline,
            call.headers,
            call.envelope,
        )
        client = RpcClient(channel, card)
        if extensions := call.details.a2a_extensions:
            channel.headers = {**call.headers, EXTENSIONS_HEADER[client.version]: extensions}
        streams = "streaming" in card and peer.id not in self._cannot_stream
        return client, A2aAttempt(client, call, ids, streams=streams)

    async def _read_card(self, call: Call) -> Mapping[str, str]:
        """Read the card of a peer that was down when the registry last tried."""
        try:
            async with asyncio.timeout(send_deadline.share_of(call.timeout_s)):
                return (await self.discover(call.peer, call.catalogue)).discovered
        except TimeoutError:
            raise invalid("discovery_failed", "Its agent card did not arrive in time.") from None


def _finished(reply: Reply, client: RpcClient, call: Call) -> Reply:
    """Scrub the reply, and add those of the caller's extensions that the peer has activated."""
    if client.activated and reply.details:
        asked = extension_uris(call.details.a2a_extensions or "")
        activated = ", ".join(uri for uri in asked if uri in client.activated)
        details = reply.details.model_copy(update={"a2a_extensions": activated})
        reply = replace(reply, details=details)
    return client.channel.scrubbed(reply)
