"""The part of a peer's health that seldom changes, and the ways to change it.

Each `with_*` method returns the new state, or None when nothing needs to change. The store writes
the result by compare-and-swap, and calls the method again if another writer came first.
"""

import math
from typing import NamedTuple, Self

from intentmesh_core.balancing.breaker import Circuit, Event
from intentmesh_core.balancing.reports import SEVERITY, ReportedState, StoredReport
from intentmesh_core.balancing.samples import CallWindow
from intentmesh_core.catalogue.config import BreakerSettings

MAX_RETRY_AFTER_S = 300.0  # so that one wrong header cannot take a peer out for hours


class PeerState(NamedTuple):
    """It is stored as a JSON array, so the order of fields is fixed."""

    circuit: Circuit = Circuit()
    own_report: StoredReport = StoredReport()  # the peer's last report on itself
    last_check: StoredReport = StoredReport()  # what the mesh found at the peer's health URL
    paused_until: float = 0  # from the peer's Retry-After

    def report_at(self, now: float) -> StoredReport:
        """The worse of the peer's report and the check, unless the check is expired or older."""
        own, check = self.own_report, self.last_check
        if now >= check.until or check.at < own.at:
            return own
        return check if SEVERITY[check.state] > SEVERITY[own.state_at(now)] else own

    def reported_state_at(self, now: float) -> ReportedState:
        return self.report_at(now).state_at(now)

    def with_breaker_tripped(
        self, window: CallWindow, breaker: BreakerSettings, now: float
    ) -> Self | None:
        """Open the breaker after enough failures in a row. The cooldown runs from the last one."""
        if window.consecutive_failures < breaker.failures or self.circuit.phase != "closed":
            return None
        if window.samples[breaker.failures - 1].ended_us < self.circuit.window_start_us:
            return None  # the breaker closed after this window was read
        at = min(now, window.last_call_at)
        return self._replace(circuit=self.circuit.with_event("trip", at, wait_s=breaker.open_s))

    def with_probe_started(
        self, event: Event, token: str, now: float, lease_s: float
    ) -> Self | None:
        """Give the one probe or trial to the attempt that holds `token`."""
        if not self.circuit.allows(event, now) or (event == "trial" and now < self.circuit.until):
            return None
        circuit = self.circuit.with_event(event, now, wait_s=lease_s, probe_token=token)
        return self._replace(circuit=circuit)

    def with_probe_ended(
        self, event: Event, token: str, now: float, *, wait_s: float = 0, window_start_us: int = 0
    ) -> Self | None:
        """End a probe or trial.

        If another attempt has since taken the probe, the result is ignored, unless it is a success
        that closes the breaker.
        """
        closes = event == "pass" and self.circuit.phase != "closed"
        if not self.circuit.allows(event, now) or not (closes or self.circuit.probe_token == token):
            return None
        circuit = self.circuit.with_event(
            event, now, wait_s=wait_s, window_start_us=window_start_us
        )
        return self._replace(circuit=circuit)

    def with_breaker_reset(self, window_start_us: int, now: float) -> Self:
        circuit = self.circuit.with_event("reset", now, window_start_us=window_start_us)
        return self._replace(circuit=circuit, paused_until=0)

    def with_retry_after(self, retry_after_s: float, now: float) -> Self | None:
        pause_s = min(retry_after_s, MAX_RETRY_AFTER_S)
        # Skip the write if the current pause covers 90% of this one. Calls that were in flight
        # together all bring much the same Retry-After.
        if now + 0.9 * pause_s <= max(now, self.paused_until):
            return None
        return self._replace(paused_until=now + pause_s)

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
        """End an open breaker's cooldown if `report` says `up` and was made after it opened."""
        # Compare whole seconds, because many peers write no fraction in `observed_at`.
        is_current = report.at >= math.floor(self.circuit.changed_at) and now < report.until
        if report.state == "up" and is_current and self.circuit.allows("permit", now):
            return self._replace(circuit=self.circuit.with_event("permit", now))
        return self
