"""All that waits for a person: calls to approve, peers to review, unknown outcomes, corrections."""

import asyncio

from pydantic import BaseModel, Field

from intentmesh.admin import history
from intentmesh.admin.history import Detail
from intentmesh.admin.overview.peers import Review, review
from intentmesh.admin.rollup import roll_up
from intentmesh.components.ledger import unknown_list
from intentmesh.components.ledger.timeline import Row, page_past
from intentmesh.delegation import approvals
from intentmesh.delegation.approvals import HeldCall
from intentmesh.delegation.learning import corrections
from intentmesh.delegation.learning.corrections import Proposal
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue, Peer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.policy.peer_changes import pending_changes

COUNTED = 100  # held calls, and unknown outcomes: counting one reads its record


class InboxCount(BaseModel, defer_build=True):
    total: int
    approvals: int
    peers: int
    unknowns: int
    corrections: int
    more: list[str] = Field(description=f"The kinds whose counting stopped at {COUNTED}.")


class OperatorInbox(BaseModel, defer_build=True):
    count: InboxCount
    approvals: list[HeldCall] = Field(description="Oldest first.")
    own_calls: list[str] = Field(description="Held calls that another operator must decide on.")
    peers: list[Review] = Field(description="Newcomers, and peers whose changes wait.")
    unknowns: list[Detail] = Field(description="Newest first.")
    corrections: list[Proposal] = Field(description="Newest first.")


def _to_review(catalogue: Catalogue) -> list[Peer]:
    return [
        peer
        for peer in catalogue.peers
        if catalogue.awaits_approval(peer)
        or (peer.pending and peer.trust != "denied" and pending_changes(peer))
    ]


async def unknown_outcomes(mesh: Mesh) -> list[Row]:
    """Newest first: those that the roll-up has yet to pass, and then those that it has listed."""
    table, (head, _) = mesh.store.table, await roll_up(mesh)
    recent, _ = await page_past(table, head.through, limit=None, where={"status": ["unknown"]})
    listed = await unknown_list.read(table, COUNTED + 1)
    # Another instance may have rolled up meanwhile, so a call can be in both.
    by_position = {row.position: row for row in recent + listed}
    return [by_position[position] for position in sorted(by_position, reverse=True)]


def _count(approvals: int, peers: int, unknowns: int, corrections: int) -> InboxCount:
    capped = {"approvals": approvals, "unknowns": unknowns}
    sizes = {kind: min(size, COUNTED) for kind, size in capped.items()}
    return InboxCount(
        total=sum(sizes.values()) + peers + corrections,
        peers=peers,
        corrections=corrections,
        more=[kind for kind, size in capped.items() if size > COUNTED],
        **sizes,
    )


async def inbox(mesh: Mesh, operator: Caller, *, limit: int) -> OperatorInbox:
    """The count, and the first `limit` of each kind."""
    snapshot, held, unknowns, proposals = await asyncio.gather(
        mesh.registry.latest(),
        approvals.count_held(mesh, COUNTED + 1),
        unknown_outcomes(mesh),
        corrections.pending(mesh),
    )
    catalogue = snapshot.catalogue
    to_review = _to_review(catalogue)
    calls = (await approvals.held_calls(mesh, after=None, limit=limit)).approvals if limit else []

    async def detail(row: Row) -> Detail:
        stored = await history.find(mesh, row.position.replace("#", "-"))
        return await history.detail(mesh, stored, catalogue.history)

    return OperatorInbox(
        count=_count(held, len(to_review), len(unknowns), len(proposals)),
        approvals=calls,
        own_calls=[
            call.id
            for call in calls
            if approvals.is_own_call(catalogue, operator, call.caller, call.sent_by)
        ],
        peers=[review(catalogue, operator, peer) for peer in to_review[:limit]],
        unknowns=await asyncio.gather(*map(detail, unknowns[:limit])),
        corrections=await corrections.with_warnings(mesh, proposals[:limit]),
    )
