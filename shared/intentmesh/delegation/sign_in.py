"""A task that waits for a sign-in goes on by itself, with no message through the mesh.

Its caller got the question as the outcome, since the sign-in cannot happen without it. Whenever
that outcome is looked up, the peer is asked for the task, and a later outcome replaces it.
"""

from intentmesh.components.ledger.ledger import StoredDelegation, result_body
from intentmesh.delegation.steps.record import after_late_result
from intentmesh.mesh import Mesh
from intentmesh.ports.transport import Call, Reply
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.delivery.failures import Failure
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.conversation import RequestDetails
from intentmesh_core.model.envelope import Envelope

ASK_S = 3.0


async def after_sign_in(
    mesh: Mesh, catalogue: Catalogue, stored: StoredDelegation, token: str | None
) -> StoredDelegation:
    """The delegation as it is now. `token` is the forwarded user's, for a peer that needs it."""
    record, asked = stored.record, stored.record.reply_details
    if not (asked and asked.awaits_sign_in) or not (call := _call(catalogue, record, token)):
        return stored
    reply = await mesh.transports.get(call.peer.protocol).check(call, asked)
    if reply is None or (reply.details and reply.details.awaits_sign_in):
        return stored
    return await _replace_outcome(mesh, stored, call.peer.id, reply)


def _call(catalogue: Catalogue, record: Record, token: str | None) -> Call | None:
    for peer, skill in catalogue.offers.get(record.answer.intent or "", []):
        forwards = peer.auth.type == "forward"
        if peer.id == record.answer.peer and peer.trust != "denied" and (token or not forwards):
            fields = {"intent": skill.id, "auth": {"token": token if forwards else None}}
            # Only an A2A caller's delegation has a thread, and it gets the artifacts as they are.
            details = RequestDetails(a2a_message={"parts": []} if record.thread else None)
            return Call(peer, skill, Envelope.model_validate(fields), {}, ASK_S, catalogue, details)
    return None


async def _replace_outcome(
    mesh: Mesh, stored: StoredDelegation, peer_id: str, reply: Reply
) -> StoredDelegation:
    record, now = stored.record, mesh.clock.now()
    answer = record.answer.model_copy(update={"result": reply.result})
    if reply.outcome != "ok":
        answer = record.answer_for(Failure(peer_id, reply.outcome, reply.message, False).error())

    def replace(current: Record) -> Record | None:
        if current.state != "done" or current.reply_details != record.reply_details:
            return None
        return current.healed(answer, now, reply_details=reply.details)

    body = result_body(answer) if reply.outcome == "ok" else b""
    replaced, stored = await mesh.ledger.update(stored, replace, body)
    if replaced:
        await after_late_result(mesh, stored.record, None, 0)
    return stored
