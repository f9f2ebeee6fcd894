"""A peer's health as operators and the API show it."""

from pydantic import BaseModel, Field

from intentmesh_core.balancing.breaker import PUBLIC_NAMES, CircuitName
from intentmesh_core.balancing.reports import ReportedState
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.catalogue.config import BreakerSettings


class PeerStatus(BaseModel, defer_build=True):
    peer: str
    health: float  # the share of successes in `calls`
    latency_ms: int  # the mean of those successes, over all skills
    circuit: CircuitName
    callers_barred: int  # how many callers have a pause, or a breaker that is not closed
    state: ReportedState
    in_flight: int
    calls: int  # in its call window: 20 at most
    retry_after_s: float | None  # until its breaker's cooldown and its own Retry-After have passed
    last_seen: float | None  # its newest success or report, in seconds since the epoch
    reported_cause: str | None = Field(default=None, exclude=True)  # why `state` is not `up`


def status_of(
    peer: str, snapshot: PeerSnapshot, breaker: BreakerSettings, now: float
) -> PeerStatus:
    state, window = snapshot.state, snapshot.window
    circuit, barred = state.circuit, state.barred_callers
    if len(barred) == 1 and window.consecutive_failures >= breaker.failures:
        # No other caller has had a success since, so for all that is known the peer is broken.
        is_own = state.is_own_circuit_in_force(barred[0], now)
        circuit = state.caller_circuits[barred[0]] if is_own else circuit
    phase = circuit.phase_at(now)
    pauses = state.pauses_at(now)
    # One caller's pause shows as the peer's in the same way, until there has been a success.
    shown = [pause.until for pause in pauses.values() if pause.since >= window.last_success_at]
    wait_s = max(circuit.until if phase == "open" else 0, state.paused_until, *shown) - now
    reported = state.reported_state_at(now)
    cause = state.report_at(now).cause or f"It has reported that it is {reported}."
    return PeerStatus(
        peer=peer,
        health=round(window.success_rate, 4),
        latency_ms=window.mean_ms,
        circuit=PUBLIC_NAMES[phase],
        callers_barred=len({*barred, *pauses}),
        state=reported,
        reported_cause=None if reported == "up" else cause,
        in_flight=snapshot.in_flight(now),
        calls=len(window.samples),
        retry_after_s=round(wait_s, 3) if wait_s > 0 else None,
        last_seen=max(window.last_success_at, state.own_report.at) or None,
    )
