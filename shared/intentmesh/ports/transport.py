"""The interface between the mesh and its peers, which each peer protocol implements."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.conversation import PeerIds, ReplyDetails, RequestDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.outcomes import Outcome


@dataclass(frozen=True, slots=True)
class Call:
    """Everything that a transport needs for one attempt at one peer."""

    peer: Peer
    skill: Skill
    # The envelope as the peer must get it. Its ids are filled in, its depth is raised, and its
    # `intent` and key are the peer's own. It has `auth.token` only for a `forward` peer.
    envelope: Envelope
    # X-Delegation-Depth, X-Root-Request-Id, X-Delegation-Chain, X-Idempotency-Key, traceparent.
    headers: Mapping[str, str]
    timeout_s: float  # for the whole attempt; the transport returns by then
    catalogue: Catalogue
    details: RequestDetails = field(default_factory=RequestDetails)
    # Returns whether the caller has asked to cancel. A transport that polls checks it each time.
    asked_to_stop: Callable[[], Awaitable[bool]] | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """How one attempt ended."""

    outcome: Outcome
    result: Any = None  # JSON; text is a string; binary is {"content_type": ..., "base64": ...}
    message: str = ""  # the cause of any outcome but `ok`: short, and free of secrets and URLs
    cost_usd: Decimal | None = None  # as the peer reports it
    retry_after_s: float | None = None
    details: ReplyDetails | None = None  # small; stored with the outcome


class Discovery(NamedTuple):
    """A peer's description of itself. It is untrusted data, and never sets the peer's trust."""

    name: str
    skills: list[Skill]
    discovered: dict[str, str]  # what the transport needs later, such as the endpoint
    health_url: str | None = None


class Transport(ABC):
    """The client for one protocol. One instance serves every peer that speaks it.

    Only `send` is required. The protocol's `ProtocolSpec` states whether the mesh may use
    `discover` and `cancel`.
    """

    @abstractmethod
    async def send(self, call: Call) -> Reply:
        """Send at most once. A failure of the peer or the network is returned, never raised."""

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        """Read a peer's card, manifest or list of tools. Raises `MeshError` with the cause."""
        raise NotImplementedError(f"The {peer.protocol} protocol has no discovery.")

    async def cancel(self, peer: Peer, catalogue: Catalogue, ids: PeerIds, deadline: float) -> None:
        """Ask a peer to cancel the task that `ids` names. A failure is ignored."""
        raise NotImplementedError(f"The {peer.protocol} protocol cannot cancel.")

    async def close(self) -> None:  # noqa: B027 (most transports own nothing to release)
        """Release what the transport owns, such as threads. The mesh calls it on shutdown."""
