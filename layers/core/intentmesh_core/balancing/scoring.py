"""The plain weighted score by which peers are ranked."""

from decimal import Decimal
from typing import NamedTuple, Self

from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.catalogue.config import ScoreWeights
from intentmesh_core.model.values import TRUST_SCORE

# The latency part falls from 1 to 0 between these. The range is wide because agents take seconds.
FAST_MS, SLOW_MS = 10, 10_000


class Contender(NamedTuple):
    """A peer that policy allows for one request."""

    peer: str
    skill: str
    trust: float
    quality: float | None  # as declared
    cost_usd: Decimal
    max_concurrency: int | None
    weight: float = 1  # the operator's

    @classmethod
    def of(cls, offer: Offer) -> Self:
        peer, skill = offer
        trust = TRUST_SCORE[peer.trust]
        return cls(
            peer.id,
            skill.id,
            trust,
            skill.quality,
            skill.cost_usd,
            peer.max_concurrency,
            peer.weight,
        )


class ScoreParts(NamedTuple):
    """The parts of a score, each from 0 to 1, before weighting."""

    health: float
    latency: float
    quality: float
    trust: float


def latency_part(ms: float) -> float:
    return min(1.0, max(0.0, 1 - (ms - FAST_MS) / (SLOW_MS - FAST_MS)))


def score(parts: ScoreParts, weights: ScoreWeights) -> float:
    total = weights.health + weights.latency + weights.quality + weights.trust
    if total <= 0:
        return 0.0
    weighted = (
        weights.health * parts.health
        + weights.latency * parts.latency
        + weights.quality * parts.quality
        + weights.trust * parts.trust
    )
    return round(weighted / total, 4)
