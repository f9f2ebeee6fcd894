"""The part of a peer's health that seldom changes, and the ways to change it.

Each `with_*` method returns the new state, or None when nothing needs to change. The store writes
the result by compare-and-swap, and calls the method again if another writer came first.

A peer has one breaker for everyone, and one more for each caller that has had a run of failures of
its own. A request can cause a 5xx or a timeout, so failures that only one caller sees open only
that caller's breaker. A `Retry-After` likewise pauses only the caller that got it, until a second
caller gets one.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from intentmesh_core.balancing.breaker import Circuit, Event
from intentmesh_core.balancing.reports import SEVERITY, ReportedState, StoredReport
from intentmesh_core.balancing.samples import ANY_CALLER, FAILURE_KINDS, CallWindow, caller_tag
from intentmesh_core.catalogue.config import BreakerSettings

MAX_RETRY_AFTER_S = 300.0  # so that one wrong header cannot take a peer out for hours
CALLER_CIRCUITS_KEPT = 20


class Pause(NamedTuple):
    """The wait that a peer's Retry-After has asked of one caller."""

    since: float = 0
    until: float = 0


class PeerState(NamedTuple):
    """It is stored as a JSON array, so the order of fields is fixed."""

    circuit: Circuit = Circuit()
    own_report: StoredReport = StoredReport()  # the peer's last report on itself
    last_check: StoredReport = StoredReport()  # what the mesh found at the peer's health URL
    paused_until: float = 0  # for everyone, from the peer's Retry-After
    caller_circuits: Mapping[str, Circuit] = {}
    caller_pauses: Mapping[str, Pause] = {}

    def report_at(self, now: float) -> StoredReport:
        """The worse of the peer's report and the check, unless the check is expired or older."""
        own, check = self.own_report, self.last_check
        if now >= check.until or check.at < own.at:
            return own
        return check if SEVERITY[check.state] > SEVERITY[own.state_at(now)] else own

    def reported_state_at(self, now: float) -> ReportedState:
        return self.report_at(now).state_at(now)

    @property
    def barred_callers(self) -> list[str]:
        return [name for name, own in self.caller_circuits.items() if own.phase != "closed"]

    def pauses_at(self, now: float) -> dict[str, Pause]:
        return {name: pause for name, pause in self.caller_pauses.items() if pause.until > now}

    def paused_until_for(self, caller: str) -> float:
        return max(self.paused_until, self.caller_pauses.get(caller, Pause()).until)

    def is_own_circuit_in_force(self, caller: str, now: float) -> bool:
        """Whether the caller's breaker decides its next attempt, rather than the shared one.

        A barred caller thus never takes the shared probe, which its requests would only fail.
        """
        own = self.caller_circuits.get(caller)
        is_barred = own is not None and own.phase != "closed"
        return is_barred and self.circuit.phase_at(now) in ("closed", "ready")

    def with_breaker_tripped(
        self, window: CallWindow, breaker: BreakerSettings, now: float, caller: str = ""
    ) -> Self | None:
        """Open the shared breaker, or else `caller`'s, after enough failures in a row."""
        if self.circuit.phase != "closed" or window.successes == len(window.samples):
            return None
        run = window.samples[: window.consecutive_failures]
        tags = {sample.caller_tag for sample in run}
        is_shared = len(run) >= breaker.failures and (len(tags) > 1 or ANY_CALLER in tags)
        circuit = self.circuit if is_shared else self.caller_circuits.get(caller, Circuit())
        if not is_shared:
            tag = caller_tag(caller)
            run = [sample for sample in window.samples if sample.caller_tag == tag]
        run = run[: breaker.failures]
        if sum(sample.kind in FAILURE_KINDS for sample in run) < breaker.failures:
            return None
        closed_at_us = max(circuit.window_start_us, self.circuit.window_start_us)
        if circuit.phase != "closed" or run[-1].ended_us < closed_at_us:
            return None  # it is open already, or it closed after this window was read
        at = min(now, run[0].ended_at)  # the wait runs from the last failure
        opened = circuit.with_event("trip", at, wait_s=circuit.wait_s(breaker.open_s))
        return self._replace(circuit=opened) if is_shared else self._with_own(caller, opened)

    def with_probe_started(
        self, event: Event, token: str, now: float, lease_s: float, caller: str = ""
    ) -> Self | None:
        """Give the one probe or trial to the attempt that holds `token`."""
        is_own = self.is_own_circuit_in_force(caller, now)
        circuit = self.caller_circuits[caller] if is_own else self.circuit
        if not circuit.allows(event, now) or (event == "trial" and now < circuit.until):
            return None
        circuit = circuit.with_event(event, now, wait_s=lease_s, probe_token=token)
        return self._with_own(caller, circuit) if is_own else self._replace(circuit=circuit)

    def with_probe_ended(
        self,
        event: Event,
        token: str,
        now: float,
        *,
        open_s: float = 0,
        window_start_us: int = 0,
        caller: str = "",
    ) -> Self | None:
        """End a probe or trial that `caller` made.

        If another attempt has since taken the probe, the result is ignored, unless it is a success
        that closes the breaker.
        """

        def ended(circuit: Circuit) -> Circuit:
            closes = event == "pass" and circuit.phase != "closed"
            if not circuit.allows(event, now) or not (closes or circuit.probe_token == token):
                return circuit
            wait_s = circuit.wait_s(open_s, more_failures=1) if event == "fail" else open_s
            return circuit.with_event(event, now, wait_s=wait_s, window_start_us=window_start_us)

        state = self._replace(circuit=ended(self.circuit))
        if own := self.caller_circuits.get(caller):
            state = state._with_own(caller, ended(own))
        return None if state == self else state

    def with_caller_barred(self, caller: str) -> Self:
        """Bar a caller whose request has just failed the shared probe, for the same wait."""
        if self.circuit.phase != "open" or caller in self.barred_callers:
            return self
        return self._with_own(caller, self.circuit)

    def with_breaker_reset(self, window_start_us: int, now: float) -> Self:
        circuit = self.circuit.with_event("reset", now, window_start_us=window_start_us)
        return self._replace(circuit=circuit, paused_until=0, caller_circuits={}, caller_pauses={})

    def _with_own(self, caller: str, circuit: Circuit) -> Self:
        """Set a caller's breaker. Past the limit, closed ones go first, then the oldest."""
        circuits = {**self.caller_circuits, caller: circuit}.items()
        ranked = sorted(circuits, key=lambda each: (each[1].phase != "closed", each[1].changed_at))
        return self._replace(caller_circuits=dict(ranked[-CALLER_CIRCUITS_KEPT:]))

    def with_retry_after(self, retry_after_s: float, now: float, caller: str) -> Self | None:
        """Pause `caller`, and everyone for as long as another caller is paused too."""
        pause_s = min(retry_after_s, MAX_RETRY_AFTER_S)
        # Skip the write if the current pause covers 90% of this one. Calls that were in flight
        # together all bring much the same Retry-After.
        if now + 0.9 * pause_s <= max(now, self.paused_until_for(caller)):
            return None
        pauses = self.pauses_at(now) | {caller: Pause(now, now + pause_s)}
        longest = sorted(pauses.items(), key=lambda each: -each[1].until)[:CALLER_CIRCUITS_KEPT]
        shared_until = longest[1][1].until if len(longest) > 1 else 0
        return self._replace(
            paused_until=max(self.paused_until, shared_until), caller_pauses=dict(longest)
        )

    def with_report(self, report: StoredReport, now: float) -> Self | None:
        """Keep the peer's own report, unless it is late or a duplicate."""
        if not report.supersedes(self.own_report, now):
            return None
        latest = max(report.max_observed_at, self.own_report.max_observed_at)
        state = self._replace(own_report=report._replace(max_observed_at=latest))
        return state._with_probe_permitted(report, now)

    def with_check(self, check: StoredReport, now: float) -> Self | None:
        """Keep a scheduled check, unless it is late, or it and the last one both found `up`."""
        if check.at < self.last_check.at or check.state == self.last_check.state == "up":
            return None
        return self._replace(last_check=check)._with_probe_permitted(check, now)

    def _with_probe_permitted(self, report: StoredReport, now: float) -> Self:
        """End each open breaker's wait if `report` says `up` and was made after it opened."""

        def permitted(circuit: Circuit) -> Circuit:
            # Compare whole seconds, because many peers write no fraction in `observed_at`.
            is_current = report.at >= math.floor(circuit.changed_at) and now < report.until
            if report.state == "up" and is_current and circuit.allows("permit", now):
                return circuit.with_event("permit", now)
            return circuit

        own = {caller: permitted(circuit) for caller, circuit in self.caller_circuits.items()}
        return self._replace(circuit=permitted(self.circuit), caller_circuits=own)
