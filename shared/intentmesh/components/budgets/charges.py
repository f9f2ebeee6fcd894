"""What an attempt costs: what a trusted peer reports, or at most the listed price of any other."""

from dataclasses import replace

from intentmesh.components.budgets.reported_costs import ReportedCosts
from intentmesh.ports.runtime import Telemetry
from intentmesh.ports.transport import Reply
from intentmesh_core.catalogue.catalogue import Offer, Peer
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.values import TRUST_SCORE, to_nanos, to_usd

# The work may have run, and any report of its cost has not been read.
_UNREPORTED = ("lost", "timeout", "cancelled", "malformed", "too_large", "accepted")


def may_cost_more(peer: Peer | None) -> bool:
    """Whether the peer is believed when it reports more than its listed price."""
    return peer is not None and TRUST_SCORE[peer.trust] >= TRUST_SCORE["trusted"]


def sets_own_cost(peer: Peer) -> bool:
    """Whether only the peer's reports tell what it costs. A model's tokens have listed prices."""
    return may_cost_more(peer) and peer.token_prices is None


def with_likely_cost(costs: ReportedCosts, offer: Offer, reply: Reply) -> Reply:
    """Note the cost that a reply reports. If its report is missing, give it the last one."""
    peer, skill = offer
    if reply.cost_usd is not None:
        if reply.outcome == "ok" and sets_own_cost(peer):
            price = to_nanos(skill.cost_usd)
            costs.note((peer.id, skill.id), to_nanos(reply.cost_usd), price=price)
    elif reply.outcome in _UNREPORTED and sets_own_cost(peer):
        return replace(
            reply, cost_usd=max(skill.cost_usd, to_usd(costs.latest((peer.id, skill.id))))
        )
    return reply


def charge_for(telemetry: Telemetry, peer: Peer | None, reply: Reply, reserved: int) -> int:
    """The attempt's cost in nano-dollars. `peer` is None if it has left the catalogue."""
    if not OUTCOME_TRAITS[reply.outcome].started:
        return 0
    reported = reserved if reply.cost_usd is None else to_nanos(reply.cost_usd)
    if reported <= reserved or may_cost_more(peer):
        return reported
    name = peer.id if peer else ""
    telemetry.log(
        "price_exceeded",
        level="warning",
        peer=name,
        reported_usd=float(to_usd(reported)),
        charged_usd=float(to_usd(reserved)),
    )
    telemetry.count("uncharged_usd", float(to_usd(reported - reserved)), peer=name)
    return reserved
