"""A peer's circuit breaker, as a transition table.

- Only a call that succeeds, or an operator, closes a breaker. A report of `up` permits a probe.
- One probe is out at a time. It holds a lease, so a crash delays the next probe and no more.
- Time alone moves `open` and `probing` to `ready`, so no write is needed to end a wait.
- Closing restarts the peer's record: the failures that opened it cannot open it again.

A trial is a probe of a closed peer whose record keeps it from all traffic, and so from mending.
"""

from typing import Literal, NamedTuple

Phase = Literal["closed", "open", "ready", "probing"]
Event = Literal["trip", "permit", "probe", "trial", "pass", "fail", "release", "reset"]
CircuitName = Literal["closed", "open", "half_open"]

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
    ("probing", "release"): "ready",  # the probe proved nothing
    ("probing", "reset"): "closed",
}

NAMES: dict[Phase, CircuitName] = {
    "closed": "closed",
    "open": "open",
    "ready": "half_open",
    "probing": "half_open",
}


class IllegalMove(ValueError):
    pass


class Circuit(NamedTuple):
    phase: Phase = "closed"
    # The end of the phase's wait. open: the cooldown. probing: the lease. closed: the time before
    # which there is no new trial. ready: until then it is probed only as a last resort.
    until: float = 0
    moved_at: float = 0  # when it last opened or closed
    since: int = 0  # the stamp at which the peer's record starts
    holder: str = ""  # the token of the last probe or trial

    def phase_at(self, now: float) -> Phase:
        waiting = self.phase in ("open", "probing")
        return "ready" if waiting and now >= self.until else self.phase

    def allows(self, event: Event, now: float) -> bool:
        return (self.phase_at(now), event) in TRANSITIONS

    def after(
        self, event: Event, now: float, *, wait_s: float = 0, holder: str = "", since: int = 0
    ) -> "Circuit":
        before = self.phase_at(now)
        phase = TRANSITIONS.get((before, event))
        if phase is None:
            raise IllegalMove(f"A breaker that is {before} cannot take the event {event}.")
        moved = phase == "open" or (phase == "closed" and before != "closed")
        return Circuit(
            phase, now + wait_s, now if moved else self.moved_at, max(since, self.since), holder
        )
