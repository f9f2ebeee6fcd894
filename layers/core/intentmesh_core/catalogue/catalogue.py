"""The catalogue: everything that the mesh knows of its peers, callers and rules, at one version."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, FailFast, Field

from intentmesh_core.catalogue.config import (
    Caller,
    History,
    Identity,
    PeerSpec,
    Policy,
    Router,
    Section,
    Skill,
)
from intentmesh_core.catalogue.matching_settings import Matching
from intentmesh_core.model import limits
from intentmesh_core.model.config_values import fault, listed, unique
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.validation import read_body
from intentmesh_core.model.values import TRUST_SCORE


class PendingSkill(Section):
    """A skill as its peer now offers it, which waits for an operator's approval."""

    skill: Skill
    fields: list[str] = []  # those that differ from the approved skill; none for a new skill


class Peer(PeerSpec):
    """A peer as the registry stores it."""

    # True when an operator did not write `url`, which must then pass the private-address check.
    self_registered: bool = False
    # What the peer's protocol learned from it, such as a card's endpoint and version.
    discovered: dict[str, str] = {}
    # `card` stands for an agent card, a manifest or a tool list.
    skills_from: Literal["operator", "registration", "card"] = "operator"
    # True until its card has been read at this address.
    unread: bool = False
    # Why its card could not be read or accepted.
    problem: str | None = None
    # Its own changes that are not in use, and whether an operator has turned them down.
    pending: list[PendingSkill] = []
    rejected: bool = False
    # Skills that it no longer offers, without their text. One that returns has its id and settings.
    withdrawn: list[Skill] = []
    # The peer's names for the skills that an operator wrote, once it has sent a list of its own.
    written: list[str] = []
    # For each skill that is listed as PEER.SKILL, the id that it asked for.
    renamed: dict[str, str] = {}
    # A number that the peers added by one change share.
    batch: int = 0
    # The ids that its skills may still get, once the peers listed before it have been read.
    awaited_ids: list[str] = []


class SetAside(Section):
    """A peer as it was before the file lost its entry, or a part of it."""

    entry: str  # the file's entry as JSON, with only the keys that it wrote
    peer: Peer


class Offer(NamedTuple):
    peer: Peer
    skill: Skill


def _within_limits(peers: Sequence[PeerSpec]) -> Sequence[PeerSpec]:
    may_be_past = sum(len(peer.skills) for peer in peers) > limits.SKILLS
    if may_be_past and len({skill.id for peer in peers for skill in peer.skills}) > limits.SKILLS:
        raise fault(f"offer more than the limit of {limits.SKILLS:,} skill ids. Remove some")
    return peers


_PEER_COUNT = Field(max_length=limits.PEERS)


class MeshSettings(Section):
    router: Router = Field(default_factory=Router, description="How a peer is chosen and tried.")
    policy: Policy = Field(default_factory=Policy, description="Rules that hold for every request.")
    matching: Matching = Field(
        default_factory=Matching, description="How a request's text finds its skill."
    )
    history: History = Field(
        default_factory=History, description="What operators can look back on."
    )
    identity: Identity = Field(
        default_factory=Identity,
        description="The mesh's own name and address, and other ways to sign in.",
    )
    callers: Annotated[
        list[Caller], FailFast(), unique("id", "token_sha256", "iam_role_arn", "oidc_subject")
    ] = Field(
        default=[],
        description="Who may use the mesh. With none, `serve` is open to local programs only, and "
        "a stack on AWS lets no one in.",
    )


class MeshFile(MeshSettings):
    """The whole of mesh.yaml."""

    peers: Annotated[list[PeerSpec], _PEER_COUNT, unique("id"), AfterValidator(_within_limits)] = (
        Field(default=[], description="The agents, tools and models that do the work.")
    )


class Catalogue(MeshSettings):
    """The file, with what has changed since it was applied."""

    peers: Annotated[list[Peer], _PEER_COUNT, unique("id"), AfterValidator(_within_limits)] = []
    # Examples that an operator accepted from callers' corrections, by skill id.
    learned: dict[str, list[str]] = {}
    # Peers that removed themselves, so that registering again lifts no restriction.
    departed: dict[str, Peer] = {}
    set_aside: dict[str, SetAside] = {}

    def replace(self, **changed: Any) -> Self:
        """A validated copy with `changed` fields. `model_copy` would keep stale cached lookups."""
        fields = {name: getattr(self, name) for name in type(self).model_fields} | changed
        peers, checked = fields["peers"], {*map(id, self.peers)}
        new = [peer for peer in peers if id(peer) not in checked]
        # Check only the new peers, and the list. After a fault check all, to name its place.
        with suppress(MeshError, ValueError):
            rest = read_body(type(self), fields | {"peers": new}, code="bad_catalogue")
            if rest.peers == new and len({peer.id for peer in peers}) == len(peers) <= limits.PEERS:
                return rest.model_copy(update={"peers": _within_limits(peers)})
        return read_body(type(self), fields, code="bad_catalogue")

    def with_peer(self, peer: Peer) -> Self:
        peers = self.peer_by_id | {peer.id: peer}
        departed = {name: other for name, other in self.departed.items() if name != peer.id}
        return self.replace(peers=list(peers.values()), departed=departed)

    def awaits_approval(self, peer: Peer) -> bool:
        """Whether the peer gets no work because no operator has approved it."""
        floor = TRUST_SCORE[self.policy.min_trust]
        return peer.trust == "unverified" and TRUST_SCORE[peer.trust] < floor

    @cached_property
    def peer_by_id(self) -> dict[str, Peer]:
        return {peer.id: peer for peer in self.peers}

    @cached_property
    def caller_by_id(self) -> dict[str, Caller]:
        return {caller.id: caller for caller in self.callers}

    @cached_property
    def caller_by_digest(self) -> dict[str, Caller]:
        return {digest: caller for caller in self.callers for digest in listed(caller.token_sha256)}

    @cached_property
    def offers(self) -> dict[str, list[Offer]]:
        """Who offers each skill id, in catalogue order."""
        offers = defaultdict(list)
        for peer in self.peers:
            for skill in peer.skills:
                offers[skill.id].append(Offer(peer, skill))
        return dict(offers)
