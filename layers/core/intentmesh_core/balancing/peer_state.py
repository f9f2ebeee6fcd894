"""The part of a peer's health that seldom changes, and the rules for changing it.

Each rule returns the new standing, or None when there is nothing to do. The store applies one only
to the version that it was given, and otherwise runs it again.
"""

import math
from typing import NamedTuple

from intentmesh_core.balancing.breaker import Circuit, Event
from intentmesh_core.balancing.reports import SEVERITY, Report, State
from intentmesh_core.balancing.samples import Record
from intentmesh_core.catalogue.config import BreakerSettings

MAX_REST_S = 300.0


class Standing(NamedTuple):
    circuit: Circuit = Circuit()
    reported: Report = Report()  # by the peer
    checked: Report = Report()  # by the mesh, at the peer's health URL
    rest_until: float = 0  # the peer's Retry-After

    def report_at(self, now: float) -> Report:
        """The graver of the two reports. A failed check yields to a later word from the peer."""
        own, check = self.reported, self.checked
        if now >= check.until or check.at < own.at:
            return own
        return check if SEVERITY[check.state] > SEVERITY[own.state_at(now)] else own

    def state_at(self, now: float) -> State:
        return self.report_at(now).state_at(now)

    def tripped(self, record: Record, breaker: BreakerSettings, now: float) -> "Standing | None":
        """Open the breaker if the record calls for it, as from the last failure."""
        if record.streak < breaker.failures or self.circuit.phase != "closed":
            return None
        if record.notes[breaker.failures - 1].stamp < self.circuit.since:
            return None  # it closed after this record was read
        at = min(now, record.called_at)
        return self._replace(circuit=self.circuit.after("trip", at, wait_s=breaker.open_s))

    def tested(self, event: Event, holder: str, now: float, wait_s: float) -> "Standing | None":
        """Give `holder` the one probe or trial."""
        circuit = self.circuit
        if not circuit.allows(event, now) or (event == "trial" and now < circuit.until):
            return None
        return self._replace(circuit=circuit.after(event, now, wait_s=wait_s, holder=holder))

    def settled(
        self, event: Event, holder: str, now: float, *, wait_s: float = 0, since: int = 0
    ) -> "Standing | None":
        """End a probe or trial. Once another holds the probe, only success is still news."""
        circuit = self.circuit
        news = event == "pass" and circuit.phase != "closed"
        if not circuit.allows(event, now) or not (news or circuit.holder == holder):
            return None
        return self._replace(circuit=circuit.after(event, now, wait_s=wait_s, since=since))

    def reset(self, since: int, now: float) -> "Standing":
        return self._replace(circuit=self.circuit.after("reset", now, since=since), rest_until=0)

    def rested(self, retry_after_s: float, now: float) -> "Standing | None":
        rest_s = min(retry_after_s, MAX_REST_S)
        # Calls that were in flight together all bring much the same Retry-After.
        if now + 0.9 * rest_s <= max(now, self.rest_until):
            return None
        return self._replace(rest_until=now + rest_s)

    def told(self, report: Report, now: float) -> "Standing | None":
        if not report.supersedes(self.reported, now):
            return None
        kept = report._replace(latest=max(report.latest, self.reported.latest))
        return self._replace(reported=kept)._permitted(report, now)

    def found(self, check: Report, now: float) -> "Standing | None":
        """Keep a scheduled check. A good one is news only after a bad one."""
        if check.at < self.checked.at or check.state == self.checked.state == "up":
            return None
        return self._replace(checked=check)._permitted(check, now)

    def _permitted(self, report: Report, now: float) -> "Standing":
        # Many peers write whole seconds.
        current = report.at >= math.floor(self.circuit.moved_at) and now < report.until
        if report.state == "up" and current and self.circuit.allows("permit", now):
            return self._replace(circuit=self.circuit.after("permit", now))
        return self
