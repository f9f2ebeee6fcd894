"""Carry out a delegation as its record's owner: keep the lease, deliver, record the outcome."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from pydantic_core import to_json

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.attempts import Delivery
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.delivery.failures import still_running, store_down
from intentmesh_core.delivery.record import LEASE_S, Record
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.errors import MeshError

LONGEST_WAIT_S = 30


def refused(record: Record, error: MeshError) -> Answer:
    """The answer so far, ended by `error`."""
    answer = record.answer_with(error.status, error.code, error.message)
    return answer.model_copy(update={"http": error.http, "retry_after_s": error.retry_after_s})


def observe(mesh: Mesh, record: Record) -> None:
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


async def _renew(delivery: Delivery) -> None:
    clock = delivery.mesh.clock
    while not delivery.fenced:
        await clock.sleep(LEASE_S / 3)
        with suppress(StoreUnavailable, MeshError):
            await delivery.amend(lease_until=clock.now() + LEASE_S)


def _must_wait(delivery: Delivery, answer: Answer) -> bool:
    """A job goes back on the queue when nothing ran and its obstacle will pass."""
    if not delivery.entry.record.job or delivery.reply:
        return False
    return answer.status == "timeout" or (
        answer.status == "no_route" and answer.retry_after_s is not None
    )


def _next_entry(delivery: Delivery, answer: Answer) -> StoredDelegation:
    entry, now = delivery.entry, delivery.mesh.clock.now()
    record = entry.record
    known = {"decision": delivery.decision or record.decision, "conversation": answer.conversation}
    if answer.status == "accepted" and delivery.reservation:
        holds = {hold.pk: hold.expires_at for hold in delivery.reservation.holds}
        record = record.after(
            "accept",
            answer=answer,
            job=record.job and record.job.model_copy(update={"sealed_token": None}),
            charge=(delivery.reservation.nanos, holds),
            parcel_blob=None,
            **known,
        )
        return replace(entry, record=record, body=to_json(delivery.envelope.response_schema))
    if record.job and _must_wait(delivery, answer):
        rounds = record.job.rounds + 1
        # Not `retry_after_s`: a peer may be back sooner, and its standing bars it until then.
        wait_s = min(2.0 ** min(rounds - 1, 10), LONGEST_WAIT_S)
        job = record.job.model_copy(update={"rounds": rounds, "due_at": now + wait_s})
        waiting = answer.model_copy(update={"status": "accepted", "error": None})
        return replace(entry, record=record.after("wait", answer=waiting, job=job, **known))
    binds = answer.status == "ok" or any(failure.binds_key for failure in delivery.failures)
    record = record.ended("store" if binds else "free", answer, now, **known)
    return replace(entry, record=record, body=write_json(answer.result) if binds else b"")


async def record_outcome(
    mesh: Mesh, entry: StoredDelegation, answer: Answer
) -> tuple[StoredDelegation, Answer]:
    """Store what the owner has found. Returns the record as it stands, and the caller's answer."""
    if entry.version is None and entry.record.due_at() is None:
        # With no key and nothing to follow, only history depends on it, so the answer goes first.
        mesh.background.spawn(_store(mesh, entry, answer))
        return entry, answer
    return await _store(mesh, entry, answer)


async def _store(
    mesh: Mesh, entry: StoredDelegation, answer: Answer
) -> tuple[StoredDelegation, Answer]:
    try:
        # After a loss of power, a missing outcome reads as `unknown`, which is safe. A missing
        # `awaiting` would turn away the peer's result.
        applied, held = await mesh.ledger.save(entry, sync=not entry.record.final)
        if applied and held:
            if held.record.final:
                observe(mesh, held.record)
            return held, answer
        if held is None:
            return entry, answer
        # Fenced: the key's one outcome is whatever its new holder records.
        if held.record.fingerprint != entry.record.fingerprint:
            return held, answer
        if held.record.answer.status == "in_progress":
            return held, refused(held.record, still_running())
        return held, await mesh.ledger.answer(held)
    except (StoreUnavailable, MeshError):
        mesh.ledger.save_later(entry)
        mesh.telemetry.log("outcome_unsaved", level="warning", request_id=answer.request_id)
        if entry.record.final:
            observe(mesh, entry.record)
        return entry, answer


async def end_unsent(
    mesh: Mesh, entry: StoredDelegation, error: MeshError
) -> tuple[StoredDelegation, Answer]:
    """End a delegation for which nothing was sent, and free its key."""
    answer = refused(entry.record, error)
    record = entry.record.ended("free", answer, mesh.clock.now())
    return await record_outcome(mesh, replace(entry, record=record, body=b""), answer)


async def carry_out(delivery: Delivery) -> tuple[StoredDelegation, Answer]:
    """Deliver, and return the record as it then stands, with the answer for the caller."""
    mesh, entry = delivery.mesh, delivery.entry
    record = entry.record
    if not (record.job and record.job.rounds):
        try:
            await mesh.budgets.count_nested(record, delivery.catalogue.policy)
        except MeshError as error:
            return await end_unsent(mesh, entry, error)
        except StoreUnavailable:
            if record.job:
                queued = replace(entry, record=record.after("wait"))
                return await record_outcome(mesh, queued, record.answer)
            return await end_unsent(mesh, entry, store_down())
    renewing = None
    if entry.version and record.repeatable and record.lease_until < delivery.until:
        renewing = asyncio.create_task(_renew(delivery))
    try:
        answer = await delivery.run()
    finally:
        if renewing:
            renewing.cancel()
    return await record_outcome(mesh, _next_entry(delivery, answer), answer)
