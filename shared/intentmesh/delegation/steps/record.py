"""Step 5, record: store how the work ended, so that a repeat of its key gets the same answer."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.budgets.meters import Hold
from intentmesh.components.ledger.ledger import StoredDelegation, result_body
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.steps.work import Execution, LateResult, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError

LONGEST_WAIT_S = 30  # before a job that found no peer looks again
LISTENERS_POOL = "late results"


class RecordedOutcome(NamedTuple):
    stored: StoredDelegation  # as it now stands
    answer: Answer  # for the caller


async def record(mesh: Mesh, execution: Execution) -> RecordedOutcome:
    recorded = await store_outcome(mesh, _next_state(execution, mesh.clock.now()), execution.answer)
    # Queue a message for its callback or its deadline. A job's worker queues its own.
    if not execution.stored.record.job and (
        recorded.stored.record.callback or recorded.stored.record.state == "awaiting"
    ):
        with suppress(StoreUnavailable):  # the caller has this answer, and can poll
            await schedule(mesh, recorded.stored.record)
    return recorded


async def record_late(mesh: Mesh, work: Work, late: LateResult) -> None:
    """Wait for the reply to work whose outcome is `unknown`, and store it in place of that."""
    execution = await _listen_if_room(mesh, work, late)
    if execution is None:
        return
    stored = _next_state(execution, mesh.clock.now())
    try:
        applied, _ = await mesh.ledger.save(stored)
    except (StoreUnavailable, MeshError):
        mesh.ledger.save_later(stored)
        return
    if applied:  # otherwise the peer has posted it too, or an operator has settled it
        charge = execution.charge and _stored_charge(execution.charge)
        await after_late_result(mesh, stored.record, charge, execution.refund)


async def _listen_if_room(mesh: Mesh, work: Work, late: LateResult) -> Execution | None:
    """Where each listener takes up an instance, a hung peer must not get to hold them all."""
    if (limit := mesh.runs.shared_listeners) is None:
        return await late()
    listening = asyncio.ensure_future(late())
    try:
        await asyncio.sleep(0)  # let it start, as only then does cancelling it end its attempt
        async with mesh.health.slot_in(LISTENERS_POOL, limit, until=work.listen_until) as has_room:
            if has_room or listening.done():
                return await listening
        request_id = work.stored.record.answer.request_id
        mesh.telemetry.log("not_listening", level="warning", request_id=request_id)
        return None
    finally:
        listening.cancel()


async def after_late_result(
    mesh: Mesh, record: Record, charge: tuple[int, dict[str, float]] | None, refund: int
) -> None:
    """Correct the budgets, log the new outcome, and queue its callback."""
    await settle_again(mesh, charge, refund)
    answer = record.answer
    mesh.telemetry.log(
        "late_result", request_id=answer.request_id, peer=answer.peer, status=answer.status
    )
    mesh.telemetry.count("late_results", status=answer.status)
    with suppress(StoreUnavailable):
        await schedule(mesh, record)


async def settle_again(
    mesh: Mesh, charge: tuple[int, dict[str, float]] | None, refund: int
) -> None:
    """Give back part of a stored charge, or take more if `refund` is negative."""
    for pk, expires_at in charge[1].items() if charge and refund else ():
        await mesh.budgets.meters.settle(Hold(pk, None, expires_at), refund)


def _next_state(execution: Execution, now: float) -> StoredDelegation:
    """The record after this execution: queued again, awaiting a posted result, or final."""
    stored, answer, charge = execution.stored, execution.answer, execution.charge
    record = stored.record
    if execution.postponed:
        return replace(stored, record=record.after("wait"))
    found: dict[str, Any] = {
        "decision": execution.decision or record.decision,
        "reply_details": answer.reply_details,
    }
    if answer.status == "accepted" and charge:
        record = record.after(
            "accept",
            answer=answer,
            job=record.job and record.job.model_copy(update={"sealed_token": None}),
            charge=_stored_charge(charge),
            body_blob=None,
            **found,
        )
        return replace(stored, record=record, body=schema_body(execution.work.envelope))
    if record.job and not charge and _is_transient(answer):
        rounds = record.job.rounds + 1
        # The wait doubles, whatever `retry_after_s` says, because a peer may be back sooner.
        wait_s = min(2.0 ** min(rounds - 1, 10), LONGEST_WAIT_S)
        job = record.job.model_copy(update={"rounds": rounds, "due_at": now + wait_s})
        waiting = answer.model_copy(update={"status": "accepted", "error": None})
        return replace(stored, record=record.after("wait", answer=waiting, job=job, **found))
    if _must_run_again(execution):
        waiting = answer.model_copy(update={"status": "accepted", "error": None})
        return replace(stored, record=record.after("wait", answer=waiting))
    if answer.status == "unknown":  # keep what a late result will be checked and charged against
        if execution.late:
            found |= {"instance": record.instance, "task": record.task}
        record = record.finish(
            "store", answer, now, charge=charge and _stored_charge(charge), **found
        )
        return replace(stored, record=record, body=schema_body(execution.work.envelope))
    if execution.binds_key:
        record = record.finish("store", answer, now, **found)
        return replace(stored, record=record, body=result_body(answer))
    return replace(stored, record=record.finish("free", answer, now, **found), body=b"")


def schema_body(envelope: Envelope) -> bytes:
    """The body of a record whose result has yet to come."""
    return to_json(envelope.response_schema) if envelope.response_schema else b""


def _stored_charge(charge: Reservation) -> tuple[int, dict[str, float]]:
    return charge.nanos, {hold.pk: hold.expires_at for hold in charge.holds}


def _must_run_again(execution: Execution) -> bool:
    """Whether this is a repeatable job whose worker died, and whose peer then lost the task."""
    record, error = execution.stored.record, execution.answer.error
    was_resumed = execution.work.stored.record.task is not None
    return bool(
        was_resumed and record.job and not record.streamed and error and error.code == "peer_lost"
    )


def _is_transient(answer: Answer) -> bool:
    return answer.status == "timeout" or (
        answer.status == "no_route" and answer.retry_after_s is not None
    )


async def store_outcome(mesh: Mesh, stored: StoredDelegation, answer: Answer) -> RecordedOutcome:
    """Write the record as its owner. If the store is down, the write is tried again later."""
    awaits_input = answer.reply_details and answer.reply_details.needs_input
    has_next_turn = awaits_input or answer.turn
    if stored.version is None and stored.record.due_at() is None and not has_next_turn:
        # It has no key and nothing follows it. Only history needs it, so the caller does not wait.
        mesh.background.spawn_later(partial(_save, mesh, stored, answer))
        return RecordedOutcome(stored, answer)
    return await _save(mesh, stored, answer)


async def _save(mesh: Mesh, stored: StoredDelegation, answer: Answer) -> RecordedOutcome:
    try:
        # A final record is not flushed to disk: if a power cut loses it, the key reads as
        # `unknown`, which is safe. Losing `awaiting` would make the mesh refuse the peer's result.
        applied, current = await mesh.ledger.save(stored, sync=not stored.record.final)
        if current is None:
            return RecordedOutcome(stored, answer)
        if not applied:
            return RecordedOutcome(
                current, await _answer_after_takeover(mesh, stored, current, answer)
            )
    except (StoreUnavailable, MeshError):
        mesh.ledger.save_later(stored)
        mesh.telemetry.log("outcome_unsaved", level="warning", request_id=answer.request_id)
        current = stored
    if current.record.final:
        log_outcome(mesh, current.record)
    return RecordedOutcome(current, answer)


async def _answer_after_takeover(
    mesh: Mesh, ours: StoredDelegation, current: StoredDelegation, answer: Answer
) -> Answer:
    """A key has one outcome, so the caller gets what the record's new owner stores."""
    if current.record.fingerprint != ours.record.fingerprint:  # the key has a new use
        return answer
    if current.record.answer.status == "in_progress":
        return current.record.answer_for(still_running())
    return await mesh.ledger.answer(current)


def log_outcome(mesh: Mesh, record: Record) -> None:
    """Log and count a delegation's outcome."""
    answer, telemetry = record.answer, mesh.telemetry
    latency_ms = ((record.finished_at or record.created_at) - record.created_at) * 1000
    telemetry.log(
        "delegation",
        request_id=answer.request_id,
        trace_id=answer.trace_id,
        caller=record.caller,
        intent=answer.intent,
        peer=answer.peer,
        status=answer.status,
        code=answer.error and answer.error.code,
        attempts=len(answer.attempts),
        latency_ms=round(latency_ms, 1),
    )
    telemetry.count("delegations", status=answer.status)
    telemetry.observe("latency_ms", latency_ms)
    for attempt in answer.attempts:
        telemetry.count("attempts", peer=attempt.peer, outcome=attempt.outcome)
    if answer.cost_usd:
        telemetry.count("spend_usd", float(answer.cost_usd), caller=record.caller)
