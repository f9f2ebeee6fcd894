"""The weight of each peer in the draw: its score, against its load and its recent calls.

No constant here is a length of a call. Load is a count, and lateness is a ratio to the time that a
call was expected to take. The values sit on a broad optimum of benchmarks/selection.py.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.balancing.scoring import Parts, latency_part, score
from intentmesh_core.balancing.view import Option, PeerView
from intentmesh_core.catalogue.config import Router

# A lead of this much in score multiplies a weight by e. An idle pool uses its best peers, and a
# busy one needs them all.
IDLE_TEMPERATURE, BUSY_TEMPERATURE = 0.015, 0.15
HALF_BUSY_CALLS = 14  # in flight at each peer

HEALTH_POWER = 3
LATENESS_POWER = 4
CROWDING_POWER = 10
CROWDING_SLACK = 20  # calls: a few more than the mean are no crowd
# A retry has little time left, so it goes for speed.
FIRST_LATENCY_POWER, RETRY_LATENCY_POWER = 0.5, 10

# Of the largest weight, for each peer and for all together, so that no estimate goes stale.
FLOOR, ALL_FLOORS = 0.04, 0.16
JITTER_S = 0.1  # differences in latency much below this are noise
DEGRADED = 0.25
MOST_HALVINGS = 60
SLOW_START_S = 30.0
LOST_LATENESS, MOST_LATENESS = 5, 50


class Odds(NamedTuple):
    chances: list[float]
    busy: float  # from 0, for a pool with nothing in flight, towards 1


def odds(options: Sequence[Option], router: Router, now: float, *, retry: bool) -> Odds:
    loads = [_load(option.view, now) for option in options]
    mean_calls = sum(calls for calls, _ in loads) / len(loads)
    busy = mean_calls**2 / (mean_calls**2 + HALF_BUSY_CALLS**2)
    if router.selection == "best" or len(options) == 1:
        return Odds([1.0] + [0.0] * (len(options) - 1), busy)

    temperature = IDLE_TEMPERATURE + (BUSY_TEMPERATURE - IDLE_TEMPERATURE) * busy
    latency_power = RETRY_LATENCY_POWER if retry else FIRST_LATENCY_POWER
    ramp_s = min(SLOW_START_S, router.breaker.open_s / 2)
    samples = sum(option.speed.weight for option in options)
    pool_s = sum(option.speed.weighted_s for option in options) / samples if samples else 0.0
    logs = []
    for option, (calls, stretch) in zip(options, loads, strict=True):
        standing, record, _, seen_at, errors = option.view
        health = (record.successes + 2) / (record.successes + 2 + record.recent_failures)
        usual_s = (option.speed.weighted_s + pool_s) / (option.speed.weight + 1)
        parts = Parts(health, latency_part(1000 * usual_s * stretch), *option.parts[2:])
        # A count read several call lengths ago is of calls that have ended. Instances that all
        # acted on it would swing together from peer to peer.
        lasting_s = usual_s * stretch + JITTER_S
        current = lasting_s / (lasting_s + max(0.0, now - seen_at))
        crowding = (calls + CROWDING_SLACK) / (mean_calls + CROWDING_SLACK)
        share = min(1.0, max(0.1, (now - standing.circuit.moved_at) / ramp_s))
        share *= DEGRADED if standing.state_at(now) == "degraded" else 1
        # One caller's bad payloads fall on all peers alike, so a long run at one is its own doing.
        share *= 0.5 ** min(MOST_HALVINGS, max(0, record.streak + errors - 1))
        logs.append(
            score(parts, router.weights) / temperature
            + math.log(share * health**HEALTH_POWER / stretch**LATENESS_POWER)
            - latency_power * math.log(usual_s + JITTER_S)
            - CROWDING_POWER * current * math.log(crowding)
        )
    top, floor = max(logs), 0 if retry else min(FLOOR, ALL_FLOORS / len(options))
    weights = [
        max(floor / (1 + calls), math.exp(value - top))
        for value, (calls, _) in zip(logs, loads, strict=True)
    ]
    total = sum(weights)
    return Odds([weight / total for weight in weights], busy)


def _load(view: PeerView, now: float) -> tuple[int, float]:
    """The calls in flight, and how many times slower than usual their age shows the peer to be."""
    calls, lateness = 0, 0.0
    for batch in view.batches:
        late = batch.age_s / (batch.expected_s + JITTER_S)
        answering = view.record.answered_at > batch.started_at
        # Calls far overdue at a peer that has answered since were most likely lost in a crash.
        if batch.expires > now and not (answering and late > LOST_LATENESS):
            calls += batch.calls
            lateness += batch.calls * (late / 2 if answering else min(late, MOST_LATENESS))
    return calls, max(1.0, lateness / (calls + 2))
