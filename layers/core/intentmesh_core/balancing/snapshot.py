"""One peer as an instance last saw it, and the same peer scored for one request."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from intentmesh_core.balancing.load import Batch
from intentmesh_core.balancing.peer_state import PeerState
from intentmesh_core.balancing.samples import (
    ANY_CALLER,
    FAILURE_KINDS,
    CallSample,
    CallWindow,
    LatencyStats,
    caller_tag,
)
from intentmesh_core.balancing.scoring import Contender, ScoreParts

# Whether an attempt is an ordinary call, or a probe or trial as `breaker` describes them.
AttemptRole = Literal["call", "probe", "trial"]


class PeerSnapshot(NamedTuple):
    state: PeerState
    window: CallWindow
    batches: list[Batch]  # its calls in flight
    read_at: float  # when the batches were read
    errors: int = 0  # `error` answers and 4xx since its last success, which the window leaves out
    is_callers_circuit: bool = False  # `state.circuit` is one caller's breaker, not the shared one

    def in_flight(self, now: float) -> int:
        return sum(batch.calls for batch in self.batches if batch.expires_at > now)

    def seen_by(self, caller: str | None, now: float) -> "PeerSnapshot":
        """The peer with the breaker, pause and failures that count for `caller`.

        None gives it as operators see it.
        """
        state = self.state
        if caller is not None and caller in state.caller_pauses:
            state = state._replace(paused_until=state.paused_until_for(caller))
        elif not state.caller_circuits and self.window.successes == len(self.window.samples):
            return self
        snapshot = self._replace(state=state, window=self._window_for(caller))
        if caller is None or (own := state.caller_circuits.get(caller)) is None:
            return snapshot
        is_own = state.is_own_circuit_in_force(caller, now)
        circuit = (own if is_own else state.circuit)._replace(
            changed_at=max(own.changed_at, state.circuit.changed_at),
            window_start_us=max(own.window_start_us, state.circuit.window_start_us),
        )
        return snapshot._replace(state=state._replace(circuit=circuit), is_callers_circuit=is_own)

    def _window_for(self, caller: str | None) -> CallWindow:
        """Leave out the failures that belong to one other caller, or to a breaker since closed."""
        circuits = self.state.caller_circuits
        starts_us = {caller_tag(name): own.window_start_us for name, own in circuits.items()}
        blamed: set[int] = set()
        if caller is not None:
            blamed = set(map(caller_tag, self.state.barred_callers))
            failing = {sample.caller_tag for sample in self.window.failures} - blamed - {ANY_CALLER}
            blamed = (blamed | failing if len(failing) == 1 else blamed) - {caller_tag(caller)}

        def is_left_out(sample: CallSample) -> bool:
            tag = sample.caller_tag
            is_past = sample.ended_us < starts_us.get(tag, 0)
            return sample.kind in FAILURE_KINDS and (tag in blamed or is_past)

        return self.window.without(is_left_out)


@dataclass(slots=True)
class ScoredPeer:
    contender: Contender
    snapshot: PeerSnapshot
    latency: LatencyStats  # for the requested skill
    parts: ScoreParts
    score: float
    role: AttemptRole = "call"
    chance: float = 0  # of being drawn

    @property
    def id(self) -> str:
        return self.contender.peer
