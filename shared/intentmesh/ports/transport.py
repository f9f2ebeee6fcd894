"""A transport is one method: it sends a call, and says how the attempt ended."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.outcomes import Outcome


@dataclass(frozen=True, slots=True)
class Call:
    peer: Peer
    skill: Skill
    # Ready to leave: ids filled in, `intent` as the peer knows it, depth raised, `deadline` that
    # of the work, the peer's own key, and `auth.token` only for a `forward` peer.
    envelope: Envelope
    # X-Delegation-Depth, X-Root-Request-Id, X-Delegation-Chain, X-Idempotency-Key, traceparent.
    headers: Mapping[str, str]
    timeout_s: float  # for the whole attempt; the transport returns by then
    catalogue: Catalogue
    # From a front door to a transport of the same protocol, such as a task to continue.
    conversation: Mapping[str, Any] = field(default_factory=dict)
    # For a transport that polls: whether the caller has asked to cancel.
    asked_to_stop: Callable[[], Awaitable[bool]] | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    outcome: Outcome
    result: Any = None  # JSON; text is a string; binary is {"content_type": ..., "base64": ...}
    message: str = ""  # the cause of any outcome but `ok`: short, and free of secrets and URLs
    cost_usd: Decimal | None = None  # as the peer reports it
    retry_after_s: float | None = None
    conversation: dict[str, Any] | None = None  # small; stored with the outcome


class Transport(Protocol):
    async def send(self, call: Call) -> Reply:
        """Send at most once. Every failure of the peer or the network is a `Reply`."""


class Discovery(NamedTuple):
    """What a peer says of itself. It is data from outside, and never sets trust."""

    name: str
    skills: list[Skill]
    discovered: dict[str, str]
    health_url: str | None = None


class Discoverer(Protocol):
    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        """Read a peer's card, manifest or list of tools. Raises `MeshError` with the cause."""
