"""What an attempt's outcome says of the peer's health: a sample, and the result of a probe."""

from functools import partial
from typing import NamedTuple

from intentmesh_core.balancing.peer_state import PeerState
from intentmesh_core.balancing.samples import (
    ANY_CALLER,
    FAILURE_KINDS,
    CallSample,
    SampleKind,
    caller_tag,
    skill_tag,
)
from intentmesh_core.balancing.selection import PeerChoice
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.catalogue.config import BreakerSettings
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome


class Assessment(NamedTuple):
    kind: SampleKind | None  # None when the attempt says nothing of the peer's health
    sample: CallSample | None  # None when nothing is to be added to the call window
    caller: str

    @property
    def failed(self) -> bool:
        return self.kind in FAILURE_KINDS

    def end_probe(
        self, state: PeerState, token: str, breaker: BreakerSettings, now: float
    ) -> PeerState | None:
        """The peer's new state, when the attempt was a probe or a trial."""
        end = partial(state.with_probe_ended, token=token, now=now, caller=self.caller)
        if self.sample and not self.failed:
            return end("pass", window_start_us=self.sample.ended_us)
        after = end("fail" if self.failed else "release", open_s=breaker.open_s)
        if after and self.sample and self.sample.caller_tag != ANY_CALLER:
            return after.with_caller_barred(self.caller)
        return after


def assess(
    choice: PeerChoice,
    current: PeerSnapshot,
    outcome: Outcome,
    seconds: float,
    now: float,
    *,
    short_deadline: bool,
    caller: str,
) -> Assessment:
    """`current` is the peer as it is now; `choice` holds it as it was when the attempt began."""
    # The mesh may notice a deadline late. The peer still had no more time than it was given.
    had_fair_time = min(seconds, choice.timeout_s) >= choice.expected.fair_timeout_s
    match OUTCOME_TRAITS[outcome].verdict:
        case "good":
            kind = SampleKind.MISMATCH if outcome == "schema_mismatch" else SampleKind.OK
        case "bad":
            kind = SampleKind.FAILED
        case "silent" if not short_deadline or had_fair_time:
            kind = SampleKind.TIMED_OUT
        case _:
            return Assessment(None, None, caller)
    # Drop a failure that began before the breaker closed, or it would count towards reopening it.
    window_start_before = choice.peer.snapshot.state.circuit.window_start_us
    if kind in FAILURE_KINDS and current.state.circuit.window_start_us > window_start_before:
        return Assessment(kind, None, caller)
    sample = CallSample(
        ended_us=current.window.next_timestamp_us(now),
        duration_ms=round(max(0, seconds) * 1000),
        skill_tag=skill_tag(choice.peer.contender.skill),
        kind=kind,
        # A peer that never got the request cannot have failed because of it.
        caller_tag=ANY_CALLER if outcome == "refused" else caller_tag(caller),
    )
    return Assessment(kind, sample, caller)
