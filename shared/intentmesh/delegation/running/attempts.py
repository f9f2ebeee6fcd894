"""The attempts of one delegation: start one, wait, and start another while that is safe.

Invariants:
- Two attempts run at once only as a hedge, which needs the work to be repeatable at both peers.
- The output of at most one attempt goes out. From then on no other attempt runs.
- The first good reply wins, and every other attempt is then stopped.
"""

import asyncio
import math
from dataclasses import replace
from functools import partial

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.delegation.running.attempt import RunningAttempt
from intentmesh.delegation.running.failover import Failover
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.running.tally import Tally
from intentmesh.delegation.steps.work import Execution, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.transport import STOP_S, Reply
from intentmesh_core.delivery.record import PeerTask
from intentmesh_core.model.outcomes import OUTCOME_TRAITS

HEDGE_RETRY_S = 1.0  # doubled each time that a hedge finds no peer
_CANCELLED = Reply("cancelled", message="Its caller cancelled it.")


class Attempts:
    """The attempts that one owner makes for one delegation. Call `run` once."""

    def __init__(self, mesh: Mesh, work: Work, lease: Lease) -> None:
        self._mesh, self._work, self._lease, self._run = mesh, work, lease, lease.run
        self._tally = Tally(mesh, work, lease)
        self._failover = Failover(mesh, work, lease, self._tally)
        self._running: list[RunningAttempt] = []
        self._no_hedge_before = 0.0
        self._hedge_retry_s = HEDGE_RETRY_S
        lease.answer_so_far = self._tally.so_far

    async def run(self) -> Execution:
        try:
            if task := self._work.stored.record.task:
                self._resume(task)
            return await self._until_outcome()
        finally:
            for attempt in self._running:  # only after a fault, or when the instance is ended
                attempt.task.cancel()

    async def _until_outcome(self) -> Execution:
        while True:
            if self._run.is_followed:
                await self._let_output_out()
            if won := self._take_replies():
                return won
            if self._run.cancel_requested:
                return await self._cancel()
            now = self._mesh.clock.now()
            if self._running and self._running[0].outlasts_deadline and now >= self._work.until:
                return self._pass_deadline(self._running[0])
            if self._needs_attempt():
                await self._start_next()
            elif self._running:
                self._notice_hangs(now)
                await self._run.attempts_alarm.wait(self._next_check_at())
            else:
                return self._tally.failed(self._failover.error())

    def _needs_attempt(self) -> bool:
        return self._failover.may_go_on() and self._mesh.clock.now() >= self._next_attempt_at()

    def _next_attempt_at(self) -> float:
        """At once if none is running. Otherwise once all of them are slower than they should be."""
        if not self._running:
            return 0
        return max(self._no_hedge_before, *(attempt.hedge_at for attempt in self._running))

    def _next_check_at(self) -> float | None:
        times = [attempt.hung_at for attempt in self._running]
        if self._running[0].outlasts_deadline:  # otherwise it ends by itself at the deadline
            times.append(self._work.until)
        if self._failover.may_go_on():
            times.append(self._next_attempt_at())
        return None if (soonest := min(times)) == math.inf else soonest

    async def _start_next(self) -> None:
        is_hedge = bool(self._running)
        chosen = await self._failover.next(is_hedge=is_hedge)
        if self._run.is_followed:  # output that came meanwhile ends the need for a hedge
            await self._let_output_out()
        if chosen is None and is_hedge:  # a peer may come free while the first attempt runs on
            self._no_hedge_before = self._mesh.clock.now() + self._hedge_retry_s
            self._hedge_retry_s *= 2
        elif chosen is None:
            self._failover.close()
        elif not self._needs_attempt() or any(map(_has_ended, self._running)):
            await self._failover.give_back(chosen)  # things changed while the peer was chosen
        else:
            self._failover.use(chosen)
            self._add(RunningAttempt(self._mesh, self._work, self._lease, *chosen))
            self._lease.save_soon()

    def _add(self, attempt: RunningAttempt) -> None:
        self._running.append(attempt)
        self._tally.begin(attempt)

    def _resume(self, task: PeerTask) -> None:
        """Follow the task of an owner that died. Nothing is sent, to this peer or to another."""
        [offer] = self._work.plan.offers
        self._failover.close()
        attempt = RunningAttempt(
            self._mesh, self._work, self._lease, offer, None, Reservation(0), task.ids
        )
        self._running.append(attempt)
        self._tally.resume(attempt)

    async def _let_output_out(self) -> None:
        """Choose the attempt whose output the followers get, and give up all others."""
        first = next((one for one in self._running if one.held_text or one.held_fragments), None)
        if first is None:
            return
        record = self._lease.stored.record
        # A worker would run a repeatable job again after a crash, so the record must say not to.
        needs_mark = record.job and record.repeatable and not record.streamed
        if needs_mark and not await self._lease.try_to_save(streamed=True, sync=True):
            return
        self._failover.close()
        self._stop_all_but(first, "began its output")
        first.start_streaming()

    def _take_replies(self) -> Execution | None:
        """Account for the attempts that have ended. Returns the outcome if one has succeeded."""
        for attempt in list(filter(_has_ended, self._running)):
            reply = _CANCELLED if attempt.task.cancelled() else attempt.task.result()
            if reply.outcome in ("ok", "accepted"):
                self._stop_all_but(attempt, "answered")
                self._end(attempt, reply)
                return self._tally.succeeded(attempt, reply)
            if attempt.stopping and OUTCOME_TRAITS[reply.outcome].started:
                reply = _CANCELLED
            self._end(attempt, reply)
            if reply is not _CANCELLED:
                self._failover.note_failure(reply)
        return None

    def _end(self, attempt: RunningAttempt, reply: Reply) -> None:
        attempt.mute()
        self._running.remove(attempt)
        self._tally.end(attempt, reply)
        if attempt.has_task:
            self._lease.forget_task(attempt.offer.peer)

    def _stop_all_but(self, winner: RunningAttempt, what_it_did: str) -> None:
        """An attempt that a later one overtook was too slow. One that began later says nothing."""
        place = self._running.index(winner)
        for index, attempt in enumerate(list(self._running)):
            if attempt is winner:
                continue
            message = f"It was stopped, as {winner.offer.peer.id} {what_it_did} first."
            reply = Reply("timeout" if index < place else "cancelled", message=message)
            if _has_ended(attempt) and not attempt.task.cancelled():
                own = attempt.task.result()
                reply = reply if own.outcome in ("ok", "accepted") else own
            attempt.stop()
            self._mesh.background.spawn(asyncio.wait([attempt.task], timeout=2 * STOP_S))
            self._end(attempt, reply)

    def _notice_hangs(self, now: float) -> None:
        for attempt in self._running:
            if attempt.pick and now >= attempt.hung_at:
                attempt.is_counted_as_hung = True
                hung = self._mesh.health.add_sample(attempt.pick, "timeout", attempt.seconds)
                self._mesh.background.spawn(hung)

    async def _cancel(self) -> Execution:
        """Stop every attempt. A peer that turns out to have finished still gives its result."""
        clock = self._mesh.clock
        until = clock.now() + STOP_S + 0.5
        for attempt in self._running:
            attempt.stop()
            attempt.task.add_done_callback(self._run.attempts_alarm.ring)
        while self._running and clock.now() < until:
            await self._run.attempts_alarm.wait(until)
            if won := self._take_replies():
                return won
        for attempt in list(self._running):
            attempt.task.cancel()
            self._end(attempt, _CANCELLED)
        return self._tally.cancelled()

    def _pass_deadline(self, attempt: RunningAttempt) -> Execution:
        """Answer `unknown`, and leave the attempt running in case its result comes late."""
        message = "It had not answered by the deadline."
        if attempt.text_bytes:
            message = (
                f"Its stream had not ended by the deadline, after {attempt.text_bytes:,} bytes."
            )
        self._end(attempt, Reply("timeout", message=message))
        execution = self._tally.failed(self._failover.error())
        return replace(execution, late=partial(self._listen, attempt))

    async def _listen(self, attempt: RunningAttempt) -> Execution | None:
        try:
            while not (attempt.task.done() or self._run.cancel_requested):
                await self._run.attempts_alarm.wait()
            if attempt.task.done():
                return self._take_late(attempt, attempt.task.result())
            attempt.stop()  # whoever cancelled it has recorded that
            await asyncio.wait([attempt.task], timeout=2 * STOP_S)
            return None
        finally:
            attempt.task.cancel()

    def _take_late(self, attempt: RunningAttempt, reply: Reply) -> Execution | None:
        """The outcome that a late reply gives, if the peer itself said how the work ended."""
        mesh, traits = self._mesh, OUTCOME_TRAITS[reply.outcome]
        if not (traits.started and traits.answered) or reply.outcome == "accepted":
            return None
        if attempt.pick and reply.outcome == "ok":
            mesh.background.spawn(mesh.health.add_sample(attempt.pick, "ok", attempt.seconds))
        refund = self._tally.end_late(attempt, reply)
        if reply.outcome == "ok":
            return replace(self._tally.succeeded(attempt, reply), refund=refund)
        return replace(self._tally.failed(self._failover.error()), refund=refund)


def _has_ended(attempt: RunningAttempt) -> bool:
    return attempt.task.done()
