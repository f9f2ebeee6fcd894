"""The one delegation flow. Every front door is a codec around `delegate`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry.registry import Snapshot
from intentmesh.delegation.attempts import REASONS_KEPT, Delivery
from intentmesh.delegation.conversations import follow
from intentmesh.delegation.jobs import schedule, submit
from intentmesh.delegation.owner import carry_out, observe, record_outcome, refused
from intentmesh.delegation.route import Plan, contenders, plan
from intentmesh.mesh import Mesh
from intentmesh.ports import store_deadline
from intentmesh.ports.runtime import SecretMissing
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import (
    Timing,
    out_of_time,
    still_running,
    store_down,
    timing_of,
)
from intentmesh_core.delivery.record import LEASE_S, Callback, Job, Record, Ruling, record_id
from intentmesh_core.model.addresses import within
from intentmesh_core.model.answer import Answer, Matched
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.digests import token_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.model.tracing import trace_of
from intentmesh_core.policy import trust

TEXT_KEPT_CHARS = 1000
PAYLOAD_KEPT_BYTES = 4000


@dataclass(frozen=True, slots=True)
class RequestContext:
    """What a front door knows beside the envelope."""

    credential: str | None = field(default=None, repr=False)  # the caller's, for the mesh
    traceparent: str | None = None
    tracestate: str | None = None
    public_url: str | None = None
    until: float | None = None  # when the host must have answered
    conversation: dict[str, Any] = field(default_factory=dict)  # handed to the transport
    thread: str | None = None  # a label to list related delegations by
    fingerprint: str | None = None  # the envelope's, if the door has had to work it out


async def delegate(
    mesh: Mesh, caller: Caller, envelope: Envelope, context: RequestContext
) -> Answer:
    """Choose a peer, deliver at most once and answer. A refusal is an answer too."""
    ids = {
        "request_id": envelope.request_id or new_token(16),
        "trace_id": envelope.trace_id or trace_of(context.traceparent) or new_token(16),
    }
    try:
        snapshot, now = await mesh.registry.current(), mesh.clock.now()
        timing = timing_of(envelope, snapshot.catalogue.router, now, context.until)
        with store_deadline.within(timing.answer_by - now):
            return await _delegate(mesh, snapshot, caller, envelope, context, ids, timing)
    except StoreUnavailable as cause:
        mesh.telemetry.log("store_unavailable", level="error", cause=str(cause), **ids)
        error = store_down()
    except MeshError as refusal:
        error = refusal
    mesh.telemetry.count("delegations", status=error.status)
    return Answer.refusal(error, **ids)


async def _delegate(
    mesh: Mesh,
    snapshot: Snapshot,
    caller: Caller,
    envelope: Envelope,
    context: RequestContext,
    ids: dict[str, str],
    timing: Timing,
) -> Answer:
    catalogue, (now, deadline, _, short) = snapshot.catalogue, timing
    caller = trust.acting_caller(catalogue, caller, envelope.sender)
    if envelope.follows:
        envelope, handles = await follow(mesh, caller.id, envelope, envelope.follows)
        context = replace(context, conversation=context.conversation | handles)
    if envelope.reply_to and not within(envelope.reply_to, caller.reply_to):
        message = f"reply_to: results may not go there. Add it to the `reply_to` of {caller.id!r}."
        raise forbidden("reply_to_not_allowed", message)
    if envelope.response_schema:
        await mesh.checker.admit(envelope.response_schema, caller.id, timing.answer_by - now)
    envelope = _without_credentials(envelope, catalogue, context.credential)

    rate = None
    try:
        rate = await mesh.budgets.admit(caller)
        planned = await plan(mesh, snapshot, caller, envelope)
    except MeshError as error:
        planned = Plan(Matched(intent=None), refusal=error)
    origin = Job(
        traceparent=context.traceparent,
        tracestate=context.tracestate,
        public_url=context.public_url,
        conversation=context.conversation,
        listed_caller=caller.id in catalogue.caller_by_id,
    )
    record = _record(catalogue, caller, envelope, planned, context, ids, now, deadline)
    entry, answer = StoredDelegation(record), record.answer
    if refusal := (out_of_time() if deadline <= now else planned.refusal):
        # Even a refusal goes to the ledger, since its key may have an answer to replay.
        answer = refused(record, refusal)
        decision = planned.decision(decision="none", excluded=planned.excluded[:REASONS_KEPT])
        entry = StoredDelegation(
            record.ended("free", answer, now, decision=decision, callback=None)
        )
    elif envelope.respond_async:
        entry = await _as_job(mesh, record, envelope, planned, origin)
    else:
        mesh.health.prefetch(contenders(planned.offers))

    keyed = bool(envelope.idempotency_key or envelope.request_id)
    if keyed or envelope.respond_async:
        ruling, entry = await _claim(mesh, entry)
        if ruling:
            if rate:
                await mesh.budgets.meters.settle(rate, 1)
            return await _repeat(mesh, ruling, entry)
    elif refusal:
        return (await record_outcome(mesh, entry, answer))[1]

    if refusal:
        observe(mesh, entry.record)
        return answer
    if envelope.respond_async:
        return await submit(mesh, entry, keyed=keyed)
    entry, answer = await carry_out(
        Delivery(mesh, catalogue, caller, envelope, planned, entry, origin, deadline, short)
    )
    if entry.record.callback or entry.record.state == "awaiting":
        with suppress(StoreUnavailable):  # the caller has this answer, and can poll
            await schedule(mesh, entry.record)
    return answer


def _without_credentials(
    envelope: Envelope, catalogue: Catalogue, credential: str | None
) -> Envelope:
    """A credential for the mesh never leaves it, wherever in `auth` it was repeated."""
    auth = envelope.auth
    if not (auth.token or auth.claims or auth.model_extra):
        return envelope

    def holds_credential(value: object) -> bool:
        if isinstance(value, dict | list):
            return any(map(holds_credential, value.values() if isinstance(value, dict) else value))
        if not isinstance(value, str):
            return False
        token = value.strip().rpartition(" ")[2]
        return token == credential or token_digest(token) in catalogue.caller_by_digest

    kept = {
        "token": None if holds_credential(auth.token) else auth.token,
        "claims": {
            name: claim for name, claim in auth.claims.items() if not holds_credential(claim)
        },
    }
    kept |= {name: None for name, v in (auth.model_extra or {}).items() if holds_credential(v)}
    return envelope.model_copy(update={"auth": auth.model_copy(update=kept)})


def _record(
    catalogue: Catalogue,
    caller: Caller,
    envelope: Envelope,
    planned: Plan,
    context: RequestContext,
    ids: dict[str, str],
    now: float,
    deadline: float,
) -> Record:
    text, payload = envelope.text, None
    if catalogue.history.payloads and envelope.payload is not None:
        payload = write_json(envelope.payload)[:PAYLOAD_KEPT_BYTES].decode(errors="ignore")
    return Record(
        id=record_id(caller.id, envelope.idempotency_key or ids["request_id"]),
        caller=caller.id,
        state="running",
        owner=new_token(),
        fingerprint=context.fingerprint or envelope.fingerprint(),
        exact=True,
        repeatable=planned.repeatable(envelope),
        peers=planned.peers,
        created_at=now,
        deadline=deadline,
        lease_until=now + LEASE_S,
        root=envelope.auth.root_request_id or ids["request_id"],
        depth=envelope.auth.delegation_depth,
        chain=trust.chain_to(caller.id, envelope),
        answer=Answer(
            request_id=ids["request_id"],
            trace_id=ids["trace_id"],
            status="accepted" if envelope.respond_async else "in_progress",
            intent=planned.matched.intent,
            attempts=[],  # the default would be deep-copied
            degraded=planned.matched.degraded,
        ),
        http=202 if envelope.respond_async else 409,
        thread=context.thread,
        text=text and text[:TEXT_KEPT_CHARS],
        payload=payload,
        callback=Callback(url=envelope.reply_to) if envelope.reply_to else None,
    )


async def _as_job(
    mesh: Mesh, record: Record, envelope: Envelope, planned: Plan, job: Job
) -> StoredDelegation:
    token = envelope.auth.token
    if token and any(peer.auth.type == "forward" for peer, _ in planned.offers):
        try:
            sealed = (await mesh.keys()).seal(token, record.id)
        except SecretMissing as error:
            raise MeshError("no_route", "no_mesh_key", f"{error} Nothing was queued.") from error
        job = job.model_copy(update={"sealed_token": sealed})
    queued = record.after("wait", job=job, decision=planned.decision(decision="peer", excluded=[]))
    return StoredDelegation(
        queued, write_json(envelope, exclude={"auth": {"token"}}, exclude_none=True)
    )


async def _claim(mesh: Mesh, entry: StoredDelegation) -> tuple[Ruling | None, StoredDelegation]:
    await mesh.ledger.catch_up()  # this key's outcome may be among those still to be stored
    try:
        return await mesh.ledger.claim(entry)
    except StoreUnavailable:
        if entry.record.state == "running":  # the claim may have landed, and nothing will be sent
            unsent = refused(entry.record, store_down())
            freed = entry.record.ended("free", unsent, mesh.clock.now(), callback=None)
            mesh.ledger.save_later(replace(entry, record=freed, version=new_token()))
        raise


async def _repeat(mesh: Mesh, ruling: Ruling, held: StoredDelegation) -> Answer:
    if ruling == "conflict":
        message = "This key was used for a different request. Send that request, or use a new key."
        raise MeshError("conflict", "key_reused", message)
    if held.record.state == "queued":  # whoever queued it may have died before saying so
        await schedule(mesh, held.record)
    mesh.telemetry.count("repeats", ruling=ruling)
    if ruling == "replay":
        return await mesh.ledger.answer(held, replayed=True)
    return refused(held.record, still_running())
