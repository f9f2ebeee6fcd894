"""Step 1, admit: check that the caller may send this request, and count it against its rate."""

from intentmesh.delegation.conversations.joining import Declined, join
from intentmesh.delegation.conversations.storing import save_turn
from intentmesh.delegation.request import AdmittedRequest, Arrival, RequestContext
from intentmesh.delegation.steps.retries import with_turn_key
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.model.addresses import within
from intentmesh_core.model.decimals import RawJson
from intentmesh_core.model.digests import token_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import MeshError, forbidden
from intentmesh_core.policy import trust
from intentmesh_core.policy.users import user_of


async def admit(
    mesh: Mesh, caller: Caller, envelope: Envelope, context: RequestContext, arrival: Arrival
) -> AdmittedRequest:
    """Raises `MeshError` for a request that is refused without a record in history."""
    catalogue, limits = arrival.snapshot.catalogue, arrival.limits
    counted = context.rate_hold if envelope.sender in (None, caller.id) else None
    sent_by, caller = caller.id, trust.acting_caller(catalogue, caller, envelope.sender)
    envelope = _without_credentials(envelope, catalogue, context.credential)
    if type(envelope.payload_to_write) is RawJson:
        envelope = await with_canonical_payload(mesh, sent_by, envelope)
    if context.retry_scope and not context.held_turn:  # a chat's retry finds the same conversation
        envelope = await with_turn_key(mesh, caller.id, envelope, context, arrival)
    try:
        envelope, context = await join(mesh, catalogue, caller.id, envelope, context)
    except Declined as declined:
        if declined.turn:
            await save_turn(mesh, declined.turn, None, context.held_turn)
        raise
    if envelope.reply_to and not within(envelope.reply_to, caller.reply_to):
        message = f"reply_to: results may not go there. Add it to the `reply_to` of {caller.id!r}."
        raise forbidden("reply_to_not_allowed", message)
    if envelope.response_schema:
        left_s = limits.answer_by - limits.arrived_at
        await mesh.checker.admit(envelope.response_schema, caller.id, left_s)
    try:
        rate_hold, refusal = counted or await mesh.budgets.admit(caller), None
    except MeshError as error:
        rate_hold, refusal = None, error
    user = user_of(envelope.auth.token)
    return AdmittedRequest(caller, envelope, context, arrival, rate_hold, refusal, sent_by, user)


async def with_canonical_payload(mesh: Mesh, caller_id: str, envelope: Envelope) -> Envelope:
    """The envelope, with a fingerprint that is now quick to take however large its payload is."""
    given = envelope.payload_to_write
    payload = await mesh.budgets.pacer.with_canonical(caller_id, given)
    return envelope if payload is given else envelope.model_copy(update={"payload": payload})


def _without_credentials(
    envelope: Envelope, catalogue: Catalogue, credential: str | None
) -> Envelope:
    """Remove every token for the mesh from `auth`, so that none is stored or sent to a peer."""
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
