"""What an attempt costs: what a trusted peer reports, or at most the listed price of any other."""

from intentmesh.ports.runtime import Telemetry
from intentmesh.ports.transport import Reply
from intentmesh_core.catalogue.catalogue import Peer
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.values import TRUST_SCORE, to_nanos, to_usd


def may_cost_more(peer: Peer | None) -> bool:
    """Whether the peer is believed when it reports more than its listed price."""
    return peer is not None and TRUST_SCORE[peer.trust] >= TRUST_SCORE["trusted"]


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
