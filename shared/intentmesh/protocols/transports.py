"""The transport for each protocol, imported when a peer first needs it."""

from pkgutil import resolve_name

from intentmesh.net.client import HttpClient
from intentmesh.ports.runtime import Clock, Secrets
from intentmesh.ports.transport import Discovery, Transport
from intentmesh.protocols.peer_http import PeerHttp
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import ProtocolName

_CLASSES: dict[ProtocolName, str] = {
    "envelope": "native:EnvelopeTransport",
    "http": "native:HttpTransport",
    "a2a": "a2a.peer:A2aTransport",
    "hercules": "hercules.peer:HerculesTransport",
    "mcp": "mcp.peer:McpTransport",
    "lambda": "aws_lambda:LambdaTransport",
}


class Transports:
    def __init__(self, http: HttpClient, secrets: Secrets, clock: Clock) -> None:
        self.peer_http = PeerHttp(http, secrets, clock)
        self.loaded: dict[ProtocolName, Transport] = {}

    def get(self, protocol: ProtocolName) -> Transport:
        if protocol not in self.loaded:
            kind = resolve_name(f"intentmesh.protocols.{_CLASSES[protocol]}")
            self.loaded[protocol] = kind(self.peer_http)
        return self.loaded[protocol]

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        """Ask an `a2a`, `hercules` or `mcp` peer what it offers. Raises `MeshError`."""
        return await self.get(peer.protocol).discover(peer, catalogue)
