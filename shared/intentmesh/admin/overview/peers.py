"""Peers with their condition and their traffic: a page of them, or one in full."""

from collections import Counter
from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from intentmesh.admin import peers
from intentmesh.admin.conditions import Condition, Group, conditions_of, explain
from intentmesh.admin.peers import PeerView
from intentmesh.admin.rollup import Traffic
from intentmesh.admin.usage import PeerUsage, Window, peer_usage
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.cards import has_card
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.catalogue.registration import find_peer
from intentmesh_core.model.values import EffectName, TrustLevel
from intentmesh_core.policy.effects import effect_at
from intentmesh_core.policy.peer_changes import notes_on, pending_changes

Action = Literal["review", "resume", "reset", "drain", "refresh"]
_SKILLS_NAMED = 8


class TrafficPeriod(BaseModel, defer_build=True, extra="forbid"):
    window: Window = "15m"


class PeerSearch(TrafficPeriod, defer_build=True):
    q: str = Field(default="", max_length=500, description="Part of its id, its name or a skill.")
    group: Group | None = None
    limit: int = Field(default=50, ge=1, le=1000)


class PeerRow(BaseModel, defer_build=True):
    id: str
    trust: TrustLevel
    skills: list[str] = Field(description="The first few.")
    status: Condition
    used: PeerUsage | None
    actions: list[Action] = Field(description="What an operator can do now, the most needed first.")


class PeerTable(BaseModel, defer_build=True):
    peers: list[PeerRow] = Field(description="The worst first.")
    total: int = Field(description="How many fit the search, beyond `limit` too.")
    groups: dict[Group, int] = Field(description="How many of all peers are in each.")


class Review(BaseModel, defer_build=True):
    """A peer's entry, and what follows from it."""

    entry: PeerView
    effects: dict[str, EffectName] = Field(description="By skill: the effect that applies.")
    shared: dict[str, int] = Field(description="By skill: how many other peers offer it.")


class PeerDetail(PeerRow, Review, defer_build=True):
    since: datetime
    step_s: int = Field(description="Between the points of a series, the first being at `since`.")


def review(catalogue: Catalogue, operator: Caller, peer: Peer) -> Review:
    entry = peers.view(peer, catalogue, operator)
    entry.notes = notes_on(peer, catalogue, in_review=True)
    return Review(
        entry=entry,
        effects={skill.id: effect_at(peer, skill) for skill in peer.skills},
        shared={skill.id: len(catalogue.offers[skill.id]) - 1 for skill in peer.skills},
    )


def _row(catalogue: Catalogue, status: Condition, used: PeerUsage | None) -> PeerRow:
    peer = catalogue.peer_by_id[status.peer]
    possible: dict[Action, object] = {
        "review": catalogue.awaits_approval(peer) or pending_changes(peer),
        "resume": peer.drained,
        "reset": status.circuit != "closed" or status.callers_barred,
        "drain": not peer.drained,
        "refresh": has_card(peer),
    }
    return PeerRow(
        id=peer.id,
        trust=peer.trust,
        skills=[skill.id for skill in peer.skills[:_SKILLS_NAMED]],
        status=status,
        used=used,
        actions=[action for action, applies in possible.items() if applies],
    )


def _mentions(peer: Peer, words: str) -> bool:
    return words in " ".join([peer.id, peer.name, *(skill.id for skill in peer.skills)]).casefold()


async def listing(mesh: Mesh, search: PeerSearch) -> PeerTable:
    catalogue, words = (await mesh.registry.latest()).catalogue, search.q.strip().casefold()
    traffic = await Traffic.read(mesh)
    statuses = await conditions_of(mesh, catalogue, traffic, list(catalogue.peer_by_id))
    found = [
        status
        for status in statuses
        if search.group in (None, status.group)
        and (not words or _mentions(catalogue.peer_by_id[status.peer], words))
    ]
    shown = found[: search.limit]
    await explain(mesh, catalogue, [status for status in shown if status.tone in ("warn", "bad")])
    used = await peer_usage(traffic, search.window, [status.peer for status in shown])
    sizes = Counter(status.group for status in statuses)
    return PeerTable(
        peers=[_row(catalogue, status, used.peers.get(status.peer)) for status in shown],
        total=len(found),
        groups={group: sizes[group] for group in get_args(Group)},
    )


async def detail(mesh: Mesh, operator: Caller, peer_id: str, window: Window) -> PeerDetail:
    catalogue = (await mesh.registry.latest()).catalogue
    peer = find_peer(catalogue, peer_id)
    traffic = await Traffic.read(mesh)
    (status,) = await conditions_of(mesh, catalogue, traffic, [peer_id])
    await explain(mesh, catalogue, [status])
    used = await peer_usage(traffic, window, [peer_id])
    return PeerDetail(
        **vars(_row(catalogue, status, used.peers.get(peer_id))),
        **vars(review(catalogue, operator, peer)),
        since=used.since,
        step_s=used.step_s,
    )
