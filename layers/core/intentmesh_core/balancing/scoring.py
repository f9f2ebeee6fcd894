"""The plain weighted score by which peers are ranked."""

from decimal import Decimal
from typing import NamedTuple

from intentmesh_core.catalogue.config import ScoreWeights

FAST_MS, SLOW_MS = 10, 10_000


class Contender(NamedTuple):
    """A peer that policy allows for one request."""

    peer: str
    skill: str
    trust: float
    quality: float | None  # as declared
    cost_usd: Decimal
    max_concurrency: int | None


class Parts(NamedTuple):
    """Each from 0 to 1, before weighting."""

    health: float
    latency: float
    quality: float
    trust: float


def latency_part(ms: float) -> float:
    return min(1.0, max(0.0, 1 - (ms - FAST_MS) / (SLOW_MS - FAST_MS)))


def score(parts: Parts, weights: ScoreWeights) -> float:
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
