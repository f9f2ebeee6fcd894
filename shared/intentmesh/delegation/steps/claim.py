"""Step 3, claim: build the delegation's record, and take its key with one conditional write.

A request with no key is not written here. Nothing can repeat it, so `record` writes it once.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation import approvals, confirmations
from intentmesh.delegation.queueing import end_queued, schedule
from intentmesh.delegation.request import AdmittedRequest
from intentmesh.delegation.steps.job_start import start_at_once
from intentmesh.delegation.steps.plan import REASONS_KEPT, Plan, contenders
from intentmesh.delegation.steps.record import log_outcome, schema_body, store_outcome
from intentmesh.delegation.steps.work import Work
from intentmesh.delegation.waiting import submit
from intentmesh.mesh import Mesh
from intentmesh.ports.runtime import SecretMissing
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.delivery.approval import held
from intentmesh_core.delivery.failures import out_of_time, still_running, store_down
from intentmesh_core.delivery.record import (
    LEASE_S,
    PAYLOAD_KEPT_BYTES,
    TEXT_KEPT_CHARS,
    Callback,
    Job,
    Record,
    RepeatAction,
    action_on_repeat,
    record_id,
)
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError
from intentmesh_core.policy import trust
from intentmesh_core.policy.sign_in import rule_of
from intentmesh_core.policy.users import bound_to, other_user


async def claim(mesh: Mesh, request: AdmittedRequest, planned: Plan) -> Work | Answer:
    """Return the work that this instance now owns, or the answer if there is nothing to send."""
    record, limits = _new_record(mesh, request, planned), request.arrival.limits
    if limits.deadline <= limits.arrived_at:
        return await _refuse(mesh, request, planned, record, out_of_time())
    if planned.refusal and planned.refusal.status == "confirm":
        return await _ask_to_confirm(mesh, request, planned, record, planned.refusal)
    if planned.refusal:
        return await _refuse(mesh, request, planned, record, planned.refusal)
    if request.envelope.text and planned.matched.intent and not record.guessed:
        learn = partial(confirmations.learn_from_pick, mesh, request, planned.matched.intent)
        mesh.background.spawn_later(learn)
    if request.envelope.respond_async or planned.needs_approval:
        return await _enqueue(mesh, request, planned, record)

    mesh.health.prefetch(contenders(planned.offers))  # this read overlaps the write below
    stored = StoredDelegation(record, schema_body(request.envelope))
    claimed = await _claim_key(mesh, request, stored) if request.envelope.key else stored
    if isinstance(claimed, Answer):
        return claimed
    start_sync = mesh.store.start_sync if claimed.version else None
    return Work(
        catalogue=request.arrival.snapshot.catalogue,
        caller=request.caller,
        envelope=request.envelope,
        plan=planned,
        stored=claimed,
        origin=request.context.origin,
        until=min(limits.deadline, request.context.work_until or limits.deadline),
        short_deadline=limits.is_short,
        host_until=request.context.work_until,
        until_durable=start_sync() if start_sync else None,
    )


async def _claim_key(
    mesh: Mesh, request: AdmittedRequest, new: StoredDelegation
) -> StoredDelegation | Answer:
    """Store `new` under its key, or answer the request as a repeat of the one that has the key."""
    await mesh.ledger.save_pending()  # this key's outcome may be among those not yet stored
    try:
        # A call's record is flushed while its peer is chosen. A refusal can safely be lost.
        action, stored = await mesh.ledger.claim(new, sync=new.record.job is not None)
    except StoreUnavailable:
        # The write may have applied, and nothing will be sent. Free the key when the store is back.
        # A job with a key is queued instead, since a repeat may have been answered 202 by then.
        if new.record.state == "running" and new.record.job and request.envelope.key:
            queued = new.record.after("wait")
            mesh.ledger.save_later(replace(new, record=queued, version=new_token()))
        elif new.record.state == "running":
            unsent = new.record.answer_for(store_down())
            freed = new.record.finish("free", unsent, mesh.clock.now(), callback=None)
            mesh.ledger.save_later(replace(new, record=freed, version=new_token()))
        raise
    if action is None:
        return stored
    if request.rate_hold:  # a repeat does not count against the caller's rate
        await mesh.budgets.meters.settle(request.rate_hold, 1)
    if action == "conflict" and stored.record.user != request.user:
        raise other_user()
    if action == "conflict":
        for form in _other_forms(request, new.record, stored.record):
            fingerprint = bound_to(request.user, form.fingerprint())
            same = new.record.model_copy(update={"fingerprint": fingerprint})
            action = action_on_repeat(stored.record, same, request.arrival.limits.arrived_at)
            if action != "conflict":
                break
    return await _answer_repeat(mesh, action, stored)


def _other_forms(request: AdmittedRequest, new: Record, stored: Record) -> Iterator[Envelope]:
    """The forms in which the key may hold this same request."""
    envelope, answer = request.envelope, stored.answer
    named = envelope.model_copy(update={"intent": envelope.intent or answer.intent})
    if new.answer.status == "confirm":  # as it was confirmed
        yield envelope.model_copy(update={"intent": answer.intent})
    elif request.context.turn and answer.turn:
        yield named
    if request.context.turn and not answer.turn:  # format 1 stores a follow-up with its address
        yield named.model_copy(update={"recipient": answer.peer, "conversation_id": None})


async def _answer_repeat(mesh: Mesh, action: RepeatAction, earlier: StoredDelegation) -> Answer:
    if action == "conflict":
        message = "This key was used for a different request. Send that request, or use a new key."
        raise MeshError("conflict", "key_reused", message)
    if earlier.record.state == "queued":  # its instance may have died before it sent the message
        await schedule(mesh, earlier.record)
    mesh.telemetry.count("repeats", ruling=action)
    if action == "replay":
        return await mesh.ledger.answer(earlier, replayed=True)
    return earlier.record.answer_for(still_running())


async def _refuse(
    mesh: Mesh, request: AdmittedRequest, planned: Plan, record: Record, refusal: MeshError
) -> Answer:
    """Record a refusal. If the key already has an answer, that answer is given instead."""
    answer = record.answer_for(refusal)
    decision = planned.decision(decision="none", excluded=planned.excluded[:REASONS_KEPT])
    refused = StoredDelegation(
        record.finish("free", answer, record.created_at, decision=decision, callback=None)
    )
    if not (request.envelope.key or request.envelope.respond_async):
        return (await store_outcome(mesh, refused, answer)).answer
    claimed = await _claim_key(mesh, request, refused)
    if isinstance(claimed, Answer):
        return claimed
    log_outcome(mesh, claimed.record)
    return answer


async def _ask_to_confirm(
    mesh: Mesh, request: AdmittedRequest, planned: Plan, record: Record, asking: MeshError
) -> Answer:
    """Record a `confirm` with its request, which the next turn may pick a choice for."""
    choices = planned.confirmation.choices if planned.confirmation else []
    answer = record.answer_for(asking).model_copy(update={"intent": None, "choices": choices})
    # Store the choices without their schemas, which could outgrow a record.
    brief = [choice.model_copy(update={"input_schema": {}}) for choice in choices]
    decision = planned.decision(decision="none", confirm=True, reason=asking.message, excluded=[])
    stored = answer.model_copy(update={"choices": brief})
    asked = record.finish("free", stored, record.created_at, decision=decision, callback=None)
    body = confirmations.request_body(request)
    claimed = await _claim_key(mesh, request, StoredDelegation(asked, body))
    if isinstance(claimed, Answer):
        return claimed
    await confirmations.note_asked(mesh, request)
    log_outcome(mesh, claimed.record)
    return answer


async def _enqueue(mesh: Mesh, request: AdmittedRequest, planned: Plan, record: Record) -> Answer:
    """Store the request as a job, and start it or leave it for a worker."""
    job = await _as_job(mesh, request, planned, record)
    claim_key = partial(_claim_key, mesh, request)
    if answer := await start_at_once(mesh, request, planned, job, claim_key):
        return answer
    if job.record.is_held:
        await approvals.add_to_list(mesh, job.record)
    claimed = await claim_key(job)
    if isinstance(claimed, Answer):
        if job.record.is_held:
            await approvals.remove_from_list(mesh, job.record)
        return claimed
    if job.record.is_held:
        await approvals.announce(mesh, "approval_requested", job.record)
    try:
        await submit(mesh, claimed.record, request.envelope)
    except StoreUnavailable:
        # The message may have been queued all the same. With a key, the caller can safely send the
        # request again. Without one that would make a second job, so this one is ended first.
        if request.envelope.key:
            raise
        try:
            _, claimed = await end_queued(mesh, claimed, store_down())
        except StoreUnavailable:
            message = "The store failed while queueing this job. It may run: poll its request_id."
            return record.answer_with("unknown", "store_unavailable", message)
    return await mesh.ledger.answer(claimed)


async def _as_job(
    mesh: Mesh, request: AdmittedRequest, planned: Plan, record: Record
) -> StoredDelegation:
    """A queued record whose body is the envelope. A token to forward is stored encrypted."""
    envelope, catalogue = request.envelope, request.arrival.snapshot.catalogue
    job = Job(
        **vars(request.context.origin),
        listed_caller=(record.rule or record.caller) in catalogue.caller_by_id,
    )
    token = envelope.auth.token
    if token and any(peer.auth.type == "forward" for peer, _ in planned.offers):
        try:
            job.sealed_token = (await mesh.keys()).seal(token, record.id)
        except SecretMissing as error:
            raise MeshError("no_route", "no_mesh_key", f"{error} Nothing was queued.") from error
    queued = record.after("wait", job=job, decision=planned.decision(decision="peer", excluded=[]))
    if planned.needs_approval:
        queued = held(queued, envelope, sent_by=request.sent_by, token=new_token())
    body = write_json(envelope, exclude={"auth": {"token"}}, exclude_none=True)
    return StoredDelegation(queued, body)


def _new_record(mesh: Mesh, request: AdmittedRequest, planned: Plan) -> Record:
    caller, envelope, arrival = request.caller, request.envelope, request.arrival
    now, payload = arrival.limits.arrived_at, None
    if arrival.snapshot.catalogue.history.payloads and envelope.payload_to_write is not None:
        payload = write_json(envelope.payload_to_write)[:PAYLOAD_KEPT_BYTES].decode(errors="ignore")
    return Record(
        id=record_id(caller.id, envelope.idempotency_key or arrival.request_id),
        caller=caller.id,
        rule=rule_of(caller),
        state="running",
        owner=new_token(),
        instance=mesh.runs.instance,
        fingerprint=bound_to(request.user, request.context.fingerprint or envelope.fingerprint()),
        exact=True,
        user=request.user,
        guessed=not envelope.intent
        or request.context.intent_assumed
        or request.context.task_guessed,
        repeatable=planned.is_repeatable(envelope),
        peers=planned.peer_ids,
        created_at=now,
        deadline=arrival.limits.deadline,
        lease_until=now + LEASE_S,
        root=envelope.auth.root_request_id or arrival.request_id,
        depth=envelope.auth.delegation_depth,
        chain=trust.chain_to(caller.id, envelope),
        answer=Answer(
            request_id=arrival.request_id,
            trace_id=arrival.trace_id,
            status="accepted" if envelope.respond_async else "in_progress",
            intent=planned.matched.intent,
            attempts=[],  # the default would be deep-copied
            degraded=planned.matched.degraded,
            turn=request.context.turn.report if request.context.turn else None,
            unhandled=planned.matched.unhandled,
        ),
        http=202 if envelope.respond_async else 409,
        thread=request.context.thread,
        text=envelope.text and envelope.text[:TEXT_KEPT_CHARS],
        payload=payload,
        callback=Callback(url=envelope.reply_to) if envelope.reply_to else None,
    )
