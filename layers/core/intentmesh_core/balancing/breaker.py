"""A peer's circuit breaker, as a transition table.

The half-open state has two phases: `ready` waits for a probe, and `probing` has one in flight.

- Only a successful call or an operator closes a breaker. A report of `up` permits a probe.
- One probe is in flight at a time. It holds a lease, so a crash only delays the next probe.
- Time alone moves `open` and `probing` to `ready`, so no write is needed to end a wait.
- The first probe comes after a second. Each that fails doubles the wait, up to `open_s`.
- Closing restarts the peer's call window, so the failures that opened it cannot open it again.

A trial is like a probe, for a peer whose breaker is closed but whose score is too poor to get any
traffic. Without a trial, such a peer would have no calls with which to improve its score.
"""

from typing import Literal, NamedTuple

Phase = Literal["closed", "open", "ready", "probing"]
Event = Literal["trip", "permit", "probe", "trial", "pass", "fail", "release", "reset"]
CircuitName = Literal["closed", "open", "half_open"]

FIRST_WAIT_S = 1.0  # about as long as a restart takes

TRANSITIONS: dict[tuple[Phase, Event], Phase] = {
    ("closed", "trip"): "open",
    ("closed", "trial"): "closed",
    ("closed", "pass"): "closed",
    ("closed", "reset"): "closed",
    ("open", "permit"): "ready",
    ("open", "reset"): "closed",
    ("ready", "probe"): "probing",
    ("ready", "pass"): "closed",  # the probe outlived its lease
    ("ready", "fail"): "open",
    ("ready", "reset"): "closed",
    ("probing", "pass"): "closed",
    ("probing", "fail"): "open",
    ("probing", "release"): "ready",  # the probe neither succeeded nor failed
    ("probing", "reset"): "closed",
}

# Each phase as the API shows it.
PUBLIC_NAMES: dict[Phase, CircuitName] = {
    "closed": "closed",
    "open": "open",
    "ready": "half_open",
    "probing": "half_open",
}


class IllegalCircuitTransition(ValueError):
    pass


class Circuit(NamedTuple):
    """The state of one breaker. It is stored as a JSON array, so the order of fields is fixed."""

    phase: Phase = "closed"
    # When the phase's wait ends. open: the cooldown. probing: the lease. closed: no new trial
    # starts before then. ready: until then the peer is probed only if no other peer is left.
    until: float = 0
    changed_at: float = 0  # when it last opened or closed
    window_start_us: int = 0  # older samples are left out of the peer's call window
    probe_token: str = ""  # identifies the last probe or trial
    failed_probes: int = 0  # since it last closed

    def wait_s(self, open_s: float, *, more_failures: int = 0) -> float:
        """The time from its last failure to its next probe."""
        return min(open_s, FIRST_WAIT_S * 2.0 ** min(self.failed_probes + more_failures, 30))

    def phase_at(self, now: float) -> Phase:
        waiting = self.phase in ("open", "probing")
        return "ready" if waiting and now >= self.until else self.phase

    def allows(self, event: Event, now: float) -> bool:
        return (self.phase_at(now), event) in TRANSITIONS

    def with_event(
        self,
        event: Event,
        now: float,
        *,
        wait_s: float = 0,
        probe_token: str = "",
        window_start_us: int = 0,
    ) -> "Circuit":
        before = self.phase_at(now)
        after = TRANSITIONS.get((before, event))
        if after is None:
            raise IllegalCircuitTransition(
                f"A breaker that is {before} cannot take the event {event}."
            )
        opened_or_closed = after == "open" or (after == "closed" and before != "closed")
        return Circuit(
            phase=after,
            until=now + wait_s,
            changed_at=now if opened_or_closed else self.changed_at,
            window_start_us=max(window_start_us, self.window_start_us),
            probe_token=probe_token,
            failed_probes=0 if after == "closed" else self.failed_probes + (event == "fail"),
        )
