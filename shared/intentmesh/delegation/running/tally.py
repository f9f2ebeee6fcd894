"""What one owner's attempts have cost and how they ended, and the answer that follows from that."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.budgets.charges import charge_for, with_likely_cost
from intentmesh.delegation.running.attempt import RunningAttempt
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.steps.work import Execution, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.transport import Reply
from intentmesh_core.delivery.failures import Failure, cancelled
from intentmesh_core.model.answer import Answer, Attempt, Decision, Problem
from intentmesh_core.model.errors import HTTP_STATUS, MeshError, Status
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.values import to_nanos, to_usd

ATTEMPTS_KEPT = 40  # in an answer; a job that waits many times can make more
CAUSE_CHARS = 500


class _Ended(NamedTuple):
    reply: Reply
    seconds: float
    nanos: int


class Tally:
    def __init__(self, mesh: Mesh, work: Work, lease: Lease) -> None:
        self._mesh, self._work, self._lease = mesh, work, lease
        self._earlier = work.stored.record.answer  # as other owners left it
        self.spent = to_nanos(self._earlier.cost_usd)  # with what running attempts have reserved
        self.attempts: dict[RunningAttempt, _Ended | None] = {}  # in the order that they began
        self.failures: list[Failure] = []
        self.decision: Decision | None = None
        # Writes that follow an attempt. The next attempt waits for them; the answer does not.
        self.writes: list[asyncio.Task[None]] = []
        self._last_started: RunningAttempt | None = None  # to end, of those that may have run

    @property
    def may_have_started(self) -> bool:
        return self._last_started is not None or None in self.attempts.values()

    def begin(self, attempt: RunningAttempt) -> None:
        self.attempts[attempt] = None
        self.spent += attempt.reservation.nanos

    def resume(self, attempt: RunningAttempt) -> None:
        """Let an attempt stand for an earlier owner's last one at its peer, which is paid for."""
        earlier = list(self._earlier.attempts)
        if same := [one for one in earlier if one.peer == attempt.offer.peer.id]:
            earlier.remove(same[-1])
            attempt.began = self._work.stored.record.created_at + same[-1].offset_ms / 1000
            attempt.reservation = Reservation(to_nanos(same[-1].cost_usd))
        self._earlier = self._earlier.model_copy(update={"attempts": earlier})
        self.attempts[attempt] = None

    def end(self, attempt: RunningAttempt, reply: Reply) -> None:
        """Account for an attempt in its peer's health and in the budgets."""
        mesh, reservation, seconds = self._mesh, attempt.reservation, attempt.seconds
        if attempt.pick:
            finish = partial(
                mesh.health.finish,
                attempt.pick,
                reply.outcome,
                seconds=seconds,
                caller=self._work.caller.id,
                retry_after_s=reply.retry_after_s,
            )
            if reply.outcome == "ok" and not attempt.pick.holds_up_others:
                mesh.background.spawn_later(finish)
            else:
                self.writes.append(mesh.background.spawn(finish()))
        reply = with_likely_cost(mesh.reported_costs, attempt.offer, reply)
        charge = charge_for(mesh.telemetry, attempt.offer.peer, reply, reservation.nanos)
        self.spent += charge - reservation.nanos
        if reservation.day or charge != reservation.nanos:
            self.writes.append(mesh.background.spawn(mesh.budgets.settle(reservation, charge)))
        self._note(attempt, _Ended(reply, seconds, charge))

    def end_late(self, attempt: RunningAttempt, reply: Reply) -> int:
        """Replace an attempt's `timeout` by its late reply. Returns the refund that is now due."""
        before = self.attempts[attempt]
        charged = before.nanos if before else 0
        reply = with_likely_cost(self._mesh.reported_costs, attempt.offer, reply)
        charge = charge_for(self._mesh.telemetry, attempt.offer.peer, reply, charged)
        self.spent += charge - charged
        self._note(attempt, _Ended(reply, attempt.seconds, charge))
        return charged - charge

    def _note(self, attempt: RunningAttempt, ended: _Ended) -> None:
        self.attempts[attempt], reply = ended, ended.reply
        if OUTCOME_TRAITS[reply.outcome].started:
            self._last_started = attempt
        if reply.outcome not in ("ok", "accepted", "cancelled"):
            peer = attempt.offer.peer.id
            self.failures.append(Failure(peer, reply.outcome, reply.message, attempt.is_repeatable))

    def so_far(self) -> Answer:
        """The answer while the work runs. Its peer is the last one that was sent the work."""
        running = [attempt for attempt, ended in self.attempts.items() if ended is None]
        return self._answer(peer=running[-1].offer.peer.id if running else None)

    def succeeded(self, attempt: RunningAttempt, reply: Reply) -> Execution:
        self._last_started = attempt
        status: Status = "ok" if reply.outcome == "ok" else "accepted"
        return self._execution(status, http=HTTP_STATUS[status], result=reply.result)

    def failed(self, error: MeshError, **fields: Any) -> Execution:
        return self._execution(
            error.status,
            http=error.http,
            error=Problem(code=error.code, message=error.message),
            retry_after_s=error.retry_after_s,
            **fields,
        )

    def cancelled(self) -> Execution:
        started = self.may_have_started or self._work.stored.record.shows_a_start
        return self.failed(cancelled(started=started), started=started)

    def _execution(self, status: Status, **fields: Any) -> Execution:
        attempt, charge = self._last_started, None
        if attempt and (ended := self.attempts[attempt]):
            fields |= {"peer": attempt.offer.peer.id, "reply_details": ended.reply.details}
            charge = attempt.reservation._replace(nanos=ended.nanos)
        answer = self._answer(**{"status": status, "peer": None, **fields})
        binds_key = (
            status == "ok"
            or bool(answer.started)
            or any(failure.binds_key for failure in self.failures)
        )
        return Execution(self._work, self._lease.stored, answer, self.decision, charge, binds_key)

    def _answer(self, **fields: Any) -> Answer:
        attempts = [self._describe(attempt, ended) for attempt, ended in self.attempts.items()]
        attempts = [*self._earlier.attempts, *attempts][-ATTEMPTS_KEPT:]
        return self._earlier.model_copy(
            update={"cost_usd": to_usd(self.spent), "attempts": attempts, **fields}
        )

    def _describe(self, attempt: RunningAttempt, ended: _Ended | None) -> Attempt:
        reply, seconds, nanos = ended or (
            Reply("running"),
            attempt.seconds,
            attempt.reservation.nanos,
        )
        return Attempt(
            peer=attempt.offer.peer.id,
            outcome=reply.outcome,
            latency_ms=round(seconds * 1000),
            offset_ms=round((attempt.began - self._work.stored.record.created_at) * 1000),
            cost_usd=to_usd(nanos),
            error=reply.message[:CAUSE_CHARS] or None,
        )
