"""Each peer's chance in the draw, from its score, its load and its recent calls.

A peer's weight is a product, computed in logarithms so that it cannot overflow:

    exp(score / temperature) * throttle * health^a / (slowdown^b * latency^c * crowding^d)

No constant assumes how long a call takes: load is a count, and slowdown is a ratio to the expected
duration. The temperatures and powers sit on a broad optimum, found by running
benchmarks/selection.py in the simulator that docs/performance.md describes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.balancing.scoring import ScoreParts, latency_part, score
from intentmesh_core.balancing.snapshot import PeerSnapshot, ScoredPeer
from intentmesh_core.catalogue.config import Router

# A lead of this much in score multiplies a weight by e. The temperature rises with load, because
# an idle pool can send nearly everything to its best peers, and a busy one needs them all.
IDLE_TEMPERATURE, BUSY_TEMPERATURE = 0.015, 0.15
HALF_BUSY_CALLS = 14  # mean calls in flight per peer at which the temperature is halfway

HEALTH_POWER = 3  # a peer that fails a fifth of its calls gets half the weight
SLOWDOWN_POWER = 4  # calls twice as old as expected give 1/16, so a hang is avoided early
CROWDING_POWER = 10  # 7% more crowding halves the weight, so a queue does not build at one peer
CROWDING_SLACK_CALLS = 20  # added to both sides of the ratio, so that a few calls matter little
# A first attempt goes mostly by score. A retry has little time left, so it goes by latency.
FIRST_LATENCY_POWER, RETRY_LATENCY_POWER = 0.5, 10

# The least weight of one peer, and the most that such minimums add up to, as shares of the largest
# weight. A poor peer still gets a few calls, so that the mesh sees it recover.
MIN_WEIGHT, MAX_TOTAL_MIN_WEIGHT = 0.04, 0.16
JITTER_S = 0.1  # added to latencies, because differences much below this are noise

DEGRADED_THROTTLE = 0.25  # a degraded peer asks for less traffic, but not for none
SLOW_START_S = 30.0  # a peer that has just recovered may fail again under its full load at once
SLOW_START_THROTTLE = 0.1  # where that ramp begins
MAX_HALVINGS = 60  # keeps the throttle above zero, which has no logarithm

# Lateness is a call's age divided by its expected duration.
LOST_LATENESS = 5  # beyond this, at a peer that is answering, the call's instance likely crashed
MAX_LATENESS = 50  # bounds what one stuck call can do to a peer's weight


class DrawChances(NamedTuple):
    chances: list[float]
    busyness: float  # from 0, for a pool with nothing in flight, towards 1


class _PeerLoad(NamedTuple):
    calls: int
    slowdown: float  # how many times slower than usual the age of those calls shows the peer to be


def draw_chances(
    peers: Sequence[ScoredPeer], router: Router, now: float, *, retry: bool
) -> DrawChances:
    """The chance of each of `peers`, which come best first."""
    loads = [_load(peer.snapshot, now) for peer in peers]
    mean_calls = sum(load.calls for load in loads) / len(loads)
    busyness = mean_calls**2 / (mean_calls**2 + HALF_BUSY_CALLS**2)
    if router.selection == "best" or len(peers) == 1:
        return DrawChances([1.0] + [0.0] * (len(peers) - 1), busyness)
    if has_weights(peers):
        return DrawChances(_by_operator_weight(peers, loads, router, now), busyness)

    temperature = IDLE_TEMPERATURE + (BUSY_TEMPERATURE - IDLE_TEMPERATURE) * busyness
    latency_power = RETRY_LATENCY_POWER if retry else FIRST_LATENCY_POWER
    pool_s = _pool_latency_s(peers)
    log_weights = []
    for peer, (calls, slowdown) in zip(peers, loads, strict=True):
        # Add one call at the pool's latency, so that a peer is not judged by a few samples alone.
        health = _health(peer.snapshot)
        usual_s = (peer.latency.weighted_sum_s + pool_s) / (peer.latency.total_weight + 1)
        latency = latency_part(1000 * usual_s * slowdown)
        parts = ScoreParts(health, latency, peer.parts.quality, peer.parts.trust)
        # Discount crowding by the age of the count. An old count is of calls that have ended, and
        # instances that all acted on it would swing together from peer to peer.
        call_s = usual_s * slowdown + JITTER_S
        freshness = call_s / (call_s + max(0.0, now - peer.snapshot.read_at))
        crowding = (calls + CROWDING_SLACK_CALLS) / (mean_calls + CROWDING_SLACK_CALLS)
        throttle = _throttle(peer.snapshot, router, now)
        log_weights.append(
            score(parts, router.weights) / temperature
            + math.log(throttle * health**HEALTH_POWER / slowdown**SLOWDOWN_POWER)
            - latency_power * math.log(usual_s + JITTER_S)
            - CROWDING_POWER * freshness * math.log(crowding)
        )

    largest = max(log_weights)
    min_weight = 0 if retry else min(MIN_WEIGHT, MAX_TOTAL_MIN_WEIGHT / len(peers))
    weights = [
        max(min_weight / (1 + load.calls), math.exp(log_weight - largest))
        for log_weight, load in zip(log_weights, loads, strict=True)
    ]
    total = sum(weights)
    return DrawChances([weight / total for weight in weights], busyness)


def has_weights(peers: Sequence[ScoredPeer]) -> bool:
    """Whether an operator has given these peers different weights."""
    return any(peer.contender.weight != peers[0].contender.weight for peer in peers)


def _by_operator_weight(
    peers: Sequence[ScoredPeer], loads: Sequence[_PeerLoad], router: Router, now: float
) -> list[float]:
    """Share by weight, less for a peer that fails or hangs.

    The score is left out. A new version that is a little faster would otherwise take most of the
    traffic, whatever its weight.
    """
    shares = [
        peer.contender.weight
        * _throttle(peer.snapshot, router, now)
        * _health(peer.snapshot) ** HEALTH_POWER
        / load.slowdown**SLOWDOWN_POWER
        for peer, load in zip(peers, loads, strict=True)
    ]
    total = sum(shares) or 1
    return [share / total for share in shares]


def _health(snapshot: PeerSnapshot) -> float:
    """The share of recent successes. Two are added, so that one early failure counts for less."""
    window = snapshot.window
    return (window.successes + 2) / (window.successes + 2 + window.recent_failures)


def _pool_latency_s(peers: Sequence[ScoredPeer]) -> float:
    weight = sum(peer.latency.total_weight for peer in peers)
    return sum(peer.latency.weighted_sum_s for peer in peers) / weight if weight else 0.0


def _throttle(snapshot: PeerSnapshot, router: Router, now: float) -> float:
    """A factor of at most 1, for slow start, a `degraded` report and a run of errors."""
    ramp_s = min(SLOW_START_S, router.breaker.open_s / 2)
    closed_for_s = now - snapshot.state.circuit.changed_at
    throttle = min(1.0, max(SLOW_START_THROTTLE, closed_for_s / ramp_s))
    if snapshot.state.reported_state_at(now) == "degraded":
        throttle *= DEGRADED_THROTTLE
    # Halve the weight for each error in a row after the first, even those blamed on the caller.
    # Bad payloads would hit every peer alike, so a run at one peer points to that peer.
    run = snapshot.window.consecutive_failures + snapshot.errors
    return throttle * 0.5 ** min(MAX_HALVINGS, max(0, run - 1))


def _load(snapshot: PeerSnapshot, now: float) -> _PeerLoad:
    calls, total_lateness = 0, 0.0
    for batch in snapshot.batches:
        lateness = batch.age_s / (batch.expected_s + JITTER_S)
        answered_since = snapshot.window.last_success_at > batch.started_at
        if batch.expires_at <= now or (answered_since and lateness > LOST_LATENESS):
            continue
        calls += batch.calls
        # Count lateness by half at a peer that has answered since, because it is not hung.
        lateness = lateness / 2 if answered_since else min(lateness, MAX_LATENESS)
        total_lateness += batch.calls * lateness
    # Add two calls to the divisor, so that one late call does not make a peer look slow.
    return _PeerLoad(calls, max(1.0, total_lateness / (calls + 2)))
