"""One call to one peer: build it, hand it to the peer's transport, and check the result."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from intentmesh.delegation.conversations.storing import private_id
from intentmesh.delegation.spans import trace_attempt
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports.transport import Call, Observer, Reply
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.model.conversation import PeerIds, ReplyDetails
from intentmesh_core.model.envelope import ResponseSchema
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.payloads.questions import question_in
from intentmesh_core.model.tracing import context_headers


async def send(
    mesh: Mesh,
    work: Work,
    offer: Offer,
    timeout_s: float,
    observer: Observer,
    resumed: PeerIds | None,
    reserved: int,
) -> Reply:
    """Send the work or, with `resumed`, follow the task that an earlier owner's send began."""
    call = _build_call(mesh, work, offer, timeout_s, observer)
    send_call = partial(_call, mesh, resumed)
    if quote := work.quote(offer):
        tokens = quote.tokens_within(reserved)
        if work.has_budget or tokens < quote.most_tokens:
            call = replace(call, max_output_tokens=tokens)
    reply = await (trace_attempt(mesh.tracer, call, send_call) if mesh.tracer else send_call(call))
    if resumed and not OUTCOME_TRAITS[reply.outcome].started:
        # This proves nothing, as the earlier owner may have gone on to another peer.
        return replace(reply, outcome="lost")
    if reply.outcome == "ok" and not reply.details and question_in(reply.result):
        return replace(reply, details=ReplyDetails(needs_input=True))
    return reply


async def _call(mesh: Mesh, resumed: PeerIds | None, call: Call) -> Reply:
    try:
        transport = mesh.transports.get(call.peer.protocol)
    except OSError as error:  # it is imported on first use, which needs a file descriptor
        return Reply(
            "unsendable", message=f"The mesh could not load its protocol: {error.strerror}."
        )
    try:
        return await (transport.resume(call, resumed) if resumed else transport.send(call))
    except Exception as error:  # a fault in a codec must still end in a recorded outcome
        kind = type(error).__name__
        mesh.telemetry.log("transport_fault", level="error", peer=call.peer.id, kind=kind)
        return Reply("lost", message=f"its reply could not be read ({kind})")


async def check_result(
    mesh: Mesh, caller: str, schema: ResponseSchema | None, reply: Reply, left_s: float = math.inf
) -> Reply:
    """Check a result against the caller's schema. A peer's question is not a result yet."""
    if reply.outcome != "ok" or schema is None or (reply.details and reply.details.needs_input):
        return reply
    is_json_text = reply.details and reply.details.result_is_json_text
    # The caller must get what was checked, which differs from the text if that repeats a key.
    reply = replace(reply, result=await mesh.budgets.pacer.with_canonical(caller, reply.result))
    result = read_json(reply.result) if is_json_text else reply.result
    mismatch = await mesh.checker.check(schema, result, caller, left_s)
    return replace(reply, outcome="schema_mismatch", message=mismatch) if mismatch else reply


def _build_call(mesh: Mesh, work: Work, offer: Offer, timeout_s: float, observer: Observer) -> Call:
    peer, skill = offer
    record, envelope, origin = work.stored.record, work.envelope, work.origin
    if not peer.protocol_spec.speaks_chat:
        envelope = envelope.without_chat_request()
    auth = envelope.auth.model_copy(
        update={
            "token": envelope.auth.token if peer.auth.type == "forward" else None,
            "delegation_depth": record.depth + 1,
            "root_request_id": record.root,
            "chain": [*record.chain, peer.id],
        }
    )
    results_url = origin.public_url and f"{origin.public_url}/v1/results/{record.peer_key}"
    details, conversation_id = origin.details.for_peer(peer.id), envelope.conversation_id
    outbound = envelope.model_copy(
        update={
            "request_id": record.answer.request_id,
            "trace_id": record.answer.trace_id,
            "idempotency_key": record.peer_key,
            "sender": record.caller,
            "recipient": peer.id,
            "intent": skill.remote_id or skill.id,
            "reply_to": results_url,
            "deadline": datetime.fromtimestamp(record.deadline, UTC),
            "timeout_ms": None,
            "wait_ms": None,
            "candidates": None,
            # The peer learns only of its own turns.
            "follows": details.last_request_id if conversation_id else envelope.follows,
            "conversation_id": conversation_id
            and private_id(record.caller, record.user, conversation_id),
            "auth": auth,
        }
    )
    headers = context_headers(auth) | origin.trace_headers()
    headers["X-Idempotency-Key"] = record.peer_key
    return Call(
        peer,
        skill,
        outbound,
        headers,
        timeout_s,
        work.catalogue,
        details,
        observer=observer,
        skill_guessed=record.guessed,
        user=record.user,
    )
