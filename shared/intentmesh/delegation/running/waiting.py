"""Waiting for work. The work has a task of its own, so no way of ceasing to wait ends it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.runs import Run
from intentmesh.delegation.request import AdmittedRequest
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.steps.record import RecordedOutcome
from intentmesh.delegation.steps.work import LateResult, Work
from intentmesh.mesh import Mesh
from intentmesh.ports import store_deadline
from intentmesh.ports.alarm import Alarm
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.failures import superseded
from intentmesh_core.delivery.record import record_id
from intentmesh_core.model.answer import Answer

FIRST_POLL_S, LONGEST_POLL_S = 0.02, 0.5


class StartedWork:
    """Work that runs on this instance. Cancelling a wait for `outcome` leaves it running."""

    def __init__(
        self,
        mesh: Mesh,
        work: Work,
        steps: Callable[["StartedWork"], Awaitable[None]],
        listener: Callable[[Run], None] | None,
    ) -> None:
        self._mesh = mesh
        self.lease = Lease(mesh, work)
        self._ended: StoredDelegation | None = None
        self.outcome: asyncio.Future[RecordedOutcome] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run(steps))
        mesh.runs.add(self.lease.run, self._task)
        if listener:
            listener(self.lease.run)

    def answer(self, recorded: RecordedOutcome, late: LateResult | None) -> None:
        """Hand the outcome to whoever still waits. With `late`, the task goes on listening."""
        run, ours = self.lease.run, self.lease.stored.record
        run.end()
        if late:
            self._mesh.runs.keep_listening(run, self._task)
        if run.log.has_text and recorded.stored.record.created_at != ours.created_at:
            # The key's outcome is now that of another run, whose output the caller did not get.
            recorded = recorded._replace(answer=ours.answer_for(superseded()))
        else:
            self._ended = recorded.stored
        if not self.outcome.done():
            self.outcome.set_result(recorded)

    async def _run(self, steps: Callable[["StartedWork"], Awaitable[None]]) -> None:
        try:
            await steps(self)
        except Exception as error:  # the record ends as after a crash, when its lease lapses
            if self.outcome.done():
                self._mesh.telemetry.fault(error)
            else:
                self.outcome.set_exception(error)
        finally:
            self._mesh.runs.remove(self.lease.run, self._task)
            self.outcome.cancel()
            self.lease.let_go(self._ended or self.lease.stored)


async def wait_for_answer(mesh: Mesh, request: AdmittedRequest, started: StartedWork) -> Answer:
    """The work's answer, or 202 if it is still running when the request can wait no longer."""
    lease, outcome, until = started.lease, started.outcome, request.arrival.limits.accept_at
    if until is not None:
        alarm = Alarm(mesh.clock)
        outcome.add_done_callback(alarm.ring)
        while not outcome.done() and mesh.clock.now() < until:
            await alarm.wait(until)
        if not outcome.done():
            await lease.accept()
        if not (outcome.done() or lease.is_closed):
            outcome.cancel()  # nobody is left to take it
            store_deadline.extend(request.arrival.limits.deadline - mesh.clock.now())
            return _as_accepted(lease.view().record.answer)
    return await wait_if_asked(mesh, request, (await outcome).answer)


async def wait_if_asked(mesh: Mesh, request: AdmittedRequest, answer: Answer) -> Answer:
    """With `wait_ms`, also wait for work that runs elsewhere: a job, or a key's first request."""
    until = request.arrival.limits.wait_until
    if until is None or answer.status not in ("accepted", "in_progress"):
        return answer
    key = request.envelope.idempotency_key or request.arrival.request_id
    with suppress(StoreUnavailable):
        stored = await mesh.ledger.load(record_id(request.caller.id, key))
        if (
            not stored
            or stored.record.answer.request_id != answer.request_id
            or stored.record.is_held
        ):
            return answer
        stored = await until_final(mesh, stored, until)
        if stored.record.final:
            is_repeat = answer.replayed or answer.status == "in_progress"
            return await mesh.ledger.answer(stored, replayed=is_repeat)
    return _as_accepted(answer)


def _as_accepted(answer: Answer) -> Answer:
    return answer.model_copy(
        update={"status": "accepted", "http": 202, "error": None, "retry_after_s": 1}
    )


async def until_final(mesh: Mesh, stored: StoredDelegation, until: float) -> StoredDelegation:
    """Read a record again until it is final, `until` has come or the host is stopping."""
    clock, wait_s = mesh.clock, FIRST_POLL_S
    with mesh.ledger.watching(stored.record.id) as alarm:
        while not (stored.record.final or mesh.stopping) and clock.now() < until:
            await alarm.wait(min(until, clock.now() + wait_s))
            wait_s = min(2 * wait_s, LONGEST_POLL_S)
            stored = await mesh.ledger.reload(stored)
    return stored
