"""What can follow a recorded delegation: look-up, feedback, a late result, an end."""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from intentmesh.components.budgets.meters import Hold
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.registry import audit
from intentmesh.delegation import corrections
from intentmesh.delegation.attempts import charge_for, checked
from intentmesh.delegation.jobs import end_queued, schedule
from intentmesh.delegation.owner import observe, refused
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.protocols.native import read_envelope_reply
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import Failure, still_running
from intentmesh_core.delivery.record import Event, Record
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.model import limits
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import write_json
from intentmesh_core.model.envelope import Name, ResponseSchema
from intentmesh_core.model.errors import MeshError, forbidden, invalid, not_found, wrong_state
from intentmesh_core.model.values import to_usd
from intentmesh_core.policy import trust


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    score: float = Field(ge=0, le=1, strict=True, description="How good the result was.")
    intent: Name | None = Field(default=None, description="The skill that should have had it.")


async def lookup(
    mesh: Mesh, caller: Caller, request_id: str, owner: str | None = None
) -> StoredDelegation:
    """A caller's own delegation. An operator finds anyone's, or that of `owner`."""
    entry = None
    if len(request_id) <= limits.ID_CHARS and request_id.isprintable():
        whose = (caller.is_operator and owner) or caller.id
        entry = await mesh.ledger.find(request_id, whose, anyones=caller.is_operator and not owner)
    if entry is None:
        message = "You have no delegation with this request_id. Check the id; it may have expired."
        raise not_found("no_delegation", message)
    return entry


async def give_feedback(mesh: Mesh, caller: Caller, request_id: str, feedback: Feedback) -> None:
    """One vote for each delegation, by its caller only."""
    catalogue = (await mesh.registry.current()).catalogue
    entry = await lookup(mesh, caller, request_id)
    if catalogue.callers and entry.record.caller != caller.id:  # an operator finds anyone's
        entry = await mesh.ledger.find(request_id, caller.id, anyones=False) or entry
        if entry.record.caller != caller.id:
            raise forbidden("not_yours", "Only a delegation's own caller may give feedback on it.")
    record, answer = entry.record, entry.record.answer
    if not record.final:
        raise still_running()
    intent = feedback.intent and resolve_intent(catalogue, feedback.intent)
    if feedback.intent:
        trust.check_intent(caller, intent or feedback.intent)
        if not intent:
            raise invalid("no_such_intent", f"intent: no peer offers {feedback.intent!r}.")
    voted, _ = await mesh.ledger.change(
        entry, lambda held: None if held.voted else held.model_copy(update={"voted": True})
    )
    if not voted:
        raise wrong_state("already_voted", "This delegation has had its one vote.")
    if intent and intent != answer.intent:
        # The request went to the wrong skill, which is not the peer's fault.
        if record.text:
            await corrections.propose(
                mesh, caller=record.caller, intent=intent, text=record.text, request_id=request_id
            )
    elif answer.peer and answer.intent:
        await mesh.health.vote(answer.peer, answer.intent, record.caller, feedback.score)


async def _ended(mesh: Mesh, entry: StoredDelegation) -> Answer:
    observe(mesh, entry.record)
    with suppress(StoreUnavailable):  # the message that watches its deadline will call back
        await schedule(mesh, entry.record)
    return await mesh.ledger.answer(entry)


async def post_result(mesh: Mesh, caller: Caller, key: str, data: Any) -> bool:
    """Take the result of a peer that answered `accepted`. False when it already had an outcome."""
    entry = await mesh.ledger.load(key[:32]) if key.isascii() and key.isalnum() else None
    if entry and entry.record.peer_key == key:
        entry = await mesh.ledger.up_to_date(entry)
        if entry.record.state == "running":  # its `accepted` has not been recorded yet
            raise still_running()
    if not (entry and entry.record.peer_key == key and entry.record.answer.peer):
        message = "No delegation awaits a result under this key."
        # A call without a key has no record until its `accepted` arrives, which this may overtake.
        wait_s = None if entry else 1
        raise MeshError("invalid", "no_delegation", message, http=404, retry_after_s=wait_s)
    record, peer = entry.record, entry.record.answer.peer
    if caller.id != peer and not caller.is_operator:
        raise forbidden("not_yours", "Only the peer that accepted the work may post its result.")
    known = (await mesh.registry.current()).catalogue.peer_by_id.get(peer)
    credentials = await mesh.transports.peer_http.standing_credentials(known) if known else ()
    reply = read_envelope_reply(data, credentials)
    if reply.outcome not in ("ok", "error", "rejected"):
        message = 'Post {"status": "ok", "result": ...} or {"status": "error", "error": ...}.'
        raise invalid("bad_result", message)
    if record.state != "awaiting" or not record.charge:
        if record.answer.status in ("unknown", "timeout"):
            raise wrong_state("too_late", "The deadline has passed. Tell the mesh's operator.")
        return False
    schema = from_json(await mesh.ledger.body(entry))
    reply = await checked(
        mesh, record.caller, schema and ResponseSchema.model_validate(schema), reply
    )
    charged, meters = record.charge
    refund = charged - charge_for(reply, charged)
    # Once a peer has accepted the work, a rejection no longer proves that nothing ran.
    outcome = "error" if reply.outcome == "rejected" else reply.outcome
    failure = Failure(peer, outcome, reply.message, record.repeatable)
    answer = record.answer.model_copy(update={"status": "ok", "http": 200})
    answer = answer if outcome == "ok" else refused(record, failure.error())
    answer = answer.model_copy(update={"cost_usd": answer.cost_usd - to_usd(refund)})
    event: Event = "store" if outcome == "ok" or failure.binds_key else "free"
    now = mesh.clock.now()
    stored, entry = await mesh.ledger.change(
        entry,
        lambda held: held.ended(event, answer, now) if held.state == "awaiting" else None,
        write_json(reply.result) if outcome == "ok" else b"",
    )
    if stored:
        for pk, expires_at in meters.items() if refund else ():
            await mesh.budgets.meters.settle(Hold(pk, None, expires_at), refund)
        await _ended(mesh, entry)
    return stored


async def cancel(mesh: Mesh, entry: StoredDelegation) -> Answer:
    """End a job that no worker has started."""
    error = forbidden("cancelled", "The job was cancelled before it started.")
    cancelled, entry = await end_queued(mesh, entry, error)
    if not cancelled:
        raise wrong_state("not_cancellable", "Only a job that has not started can be cancelled.")
    return await _ended(mesh, entry)


async def settle(mesh: Mesh, operator: Caller, entry: StoredDelegation, *, done: bool) -> Answer:
    """Record what an operator found out about an `unknown`. "Not done" frees its key."""
    now = mesh.clock.now()

    def edit(held: Record) -> Record | None:
        if held.answer.status != "unknown":
            return None
        if done:
            answer = held.answer.model_copy(update={"status": "ok", "error": None, "http": 200})
            return held.ended("settle_done", answer, now, settled_by=operator.id)
        message = "An operator found that it did not run. It is safe to send it again."
        answer = held.answer_with("timeout", "settled_not_done", message)
        return held.ended("settle_not_done", answer, now, settled_by=operator.id)

    settled, entry = await mesh.ledger.change(entry, edit, b"")
    if not settled:
        raise wrong_state("not_unknown", "Only an `unknown` outcome can be settled.")
    await audit.record(
        mesh.store.table,
        mesh.clock,
        actor=operator.id,
        action="settle",
        target=entry.record.answer.request_id or "",
        detail={"done": done},
    )
    return await mesh.ledger.answer(entry)
