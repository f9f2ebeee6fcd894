"""Creates each protocol's transport when a peer first needs it, to keep cold starts short."""

from pkgutil import resolve_name

from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets
from intentmesh.ports.session_transport import SessionTransport, TransportHost
from intentmesh.ports.transport import Discovery, Transport
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.protocols import PROTOCOLS, ProtocolName


class Transports:
    def __init__(self, http: HttpClient, secrets: Secrets, clock: Clock) -> None:
        self.peer_http = PeerHttp(http, secrets, clock)
        self.host = TransportHost()
        self.loaded: dict[ProtocolName, Transport] = {}

    def get(self, protocol: ProtocolName) -> Transport:
        """Return the protocol's transport. Every transport is built from the shared `PeerHttp`."""
        if protocol not in self.loaded:
            transport_class = resolve_name(f"intentmesh.protocols.{PROTOCOLS[protocol].transport}")
            transport = self.loaded[protocol] = transport_class(self.peer_http)
            if isinstance(transport, SessionTransport):
                transport.host = self.host
        return self.loaded[protocol]

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        """Ask a peer what it offers, if its protocol has discovery. Raises `MeshError`."""
        return await self.get(peer.protocol).discover(peer, catalogue)

    def retain(self, catalogue: Catalogue) -> None:
        """End the sessions that this catalogue no longer needs."""
        for transport in self.loaded.values():
            if isinstance(transport, SessionTransport):
                transport.retain(catalogue)

    async def close(self) -> None:
        while self.loaded:
            _, transport = self.loaded.popitem()
            await transport.close()
