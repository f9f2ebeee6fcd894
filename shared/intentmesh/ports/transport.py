"""The interface between the mesh and its peers, which each peer protocol implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field
from decimal import Decimal
from typing import Any, NamedTuple

from intentmesh.ports.immutable import immutable
from intentmesh.ports.tracing import Attributes
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Skill
from intentmesh_core.model.conversation import PeerIds, ReplyDetails, RequestDetails
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.outcomes import Outcome

STOP_S = 2.0  # how long a transport may take to tell a peer to stop


class Observer:
    """Takes what a transport learns while an attempt runs. No method waits or raises.

    This one drops it all; the mesh passes its own.
    """

    # True once the mesh has cancelled `send` or `resume` in order to stop the peer's work. It stays
    # False when the work must go on, as when this instance shuts down.
    stopping = False

    def progress(self, message: str | None = None, fraction: float | None = None) -> None:
        """Report how far the work is. `fraction` is from 0 to 1."""

    def delta(self, text: str) -> None:
        """Report the next piece of the output. The `Reply` still holds the whole result."""

    def fragment(self, choice: dict[str, Any]) -> None:
        """Report a streamed choice that is not text, such as a piece of a model's tool call."""

    def task_started(self, ids: PeerIds) -> None:
        """Report the peer's id for the work, with which any instance can `resume` it."""


@immutable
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
    # The mesh chose the skill. A peer that reads the words must not be told that the caller did.
    skill_guessed: bool = field(default=False, kw_only=True)
    # A digest that names the user whose token the caller sent, even if the peer does not get it.
    user: str | None = field(default=None, kw_only=True)
    # The limit on a model's output that the caller's budget has paid for, if it has a budget.
    max_output_tokens: int | None = field(default=None, kw_only=True)
    observer: Observer = field(default_factory=Observer)


@immutable
class Reply:
    """How one attempt ended."""

    outcome: Outcome
    # JSON; text is a string; binary is {"content_type": ..., "base64": ...}. A large array or
    # object may be `RawJson`, so call `top_level` or `parsed` before looking inside.
    result: Any = None
    message: str = ""  # the cause of any outcome but `ok`: short, and free of secrets and URLs
    cost_usd: Decimal | None = None  # as the peer reports it
    retry_after_s: float | None = None
    details: ReplyDetails | None = None  # small; stored with the outcome
    span_attributes: Attributes | None = None  # for the attempt's span


class Discovery(NamedTuple):
    """A peer's description of itself. It is untrusted data, and never sets the peer's trust."""

    name: str
    skills: list[Skill]
    discovered: dict[str, str]  # what the transport needs later, such as the endpoint
    health_url: str | None = None


class Transport(ABC):
    """The client for one protocol. One instance serves every peer that speaks it.

    Only `send` is required. The protocol's `ProtocolSpec` states whether the mesh may use
    `discover`, `cancel` and `dry_run`.
    """

    @abstractmethod
    async def send(self, call: Call) -> Reply:
        """Send at most once. A failure of the peer or the network is returned, never raised.

        The mesh ends an attempt early by cancelling the task that awaits this, which must close
        the connection. If the protocol has a way to cancel and `call.observer.stopping` is set,
        catch `CancelledError`, tell the peer within `STOP_S`, and raise it again. Return the reply
        instead if the work turns out to have ended.
        """

    async def resume(self, call: Call, ids: PeerIds) -> Reply:
        """Follow a task that an earlier `send` reported, without sending the request again.

        Report its output from the beginning. A failure is `lost`, since the peer has the work.
        It is cancelled as `send` is.
        """
        return Reply("lost", message="Its protocol cannot follow a task again.")

    async def check(self, call: Call, ids: PeerIds) -> Reply | None:
        """Read a task once, and leave it as it is. None if it is running, or cannot be read."""
        return None

    async def discover(self, peer: Peer, catalogue: Catalogue) -> Discovery:
        """Read a peer's card, manifest or list of tools. Raises `MeshError` with the cause."""
        raise NotImplementedError(f"The {peer.protocol} protocol has no discovery.")

    async def cancel(self, peer: Peer, catalogue: Catalogue, ids: PeerIds, deadline: float) -> None:
        """Ask a peer to cancel the task that `ids` names. A failure is ignored."""
        raise NotImplementedError(f"The {peer.protocol} protocol cannot cancel.")

    async def dry_run(self, peer: Peer) -> None:
        """Check that a function may be invoked, without running it. Raises `MeshError`."""
        raise NotImplementedError(f"The {peer.protocol} protocol invokes no function.")

    async def close(self) -> None:  # noqa: B027 (most transports own nothing to release)
        """Release what the transport owns, such as threads. The mesh calls it on shutdown."""
