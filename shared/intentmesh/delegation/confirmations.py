"""What follows a `confirm`: the caller picks a choice, and the mesh learns from the pick.

The record of a `confirm` keeps the request as its body. A pick is that same request, sent again
with `intent` and under the same key, so picking twice runs the work once.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.learning import corrections
from intentmesh.delegation.request import AdmittedRequest, RequestContext
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, StoreUnavailable, new_token
from intentmesh.ports.update import update
from intentmesh_core.model.conversation import RequestDetails
from intentmesh_core.model.decimals import load_json, write_json
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.payloads.unparsed import load_around
from intentmesh_core.policy.picks import NoPick, read_pick

ASKED_KEPT_S = 3600  # how long after a `confirm` the same text with `intent` counts as its answer

# The fields that belong to one sending of a request, and so come from the turn that picks.
_OF_ONE_SENDING = {
    "request_id",
    "trace_id",
    "sender",
    "auth",
    "deadline",
    "timeout_ms",
    "wait_ms",
    "respond_async",
}
# The turn that picks may give these anew. Otherwise the request keeps what it had.
_MAY_CHANGE = (
    "recipient",
    "candidates",
    "max_cost_usd",
    "classification",
    "retry_safe",
    "response_schema",
    "reply_to",
)


def request_body(request: AdmittedRequest) -> bytes:
    """What the record of a `confirm` keeps of its request. It holds no token."""
    envelope = request.envelope
    key = envelope.idempotency_key or request.arrival.request_id
    keyed = envelope.model_copy(update={"idempotency_key": key})
    return b"%b\n%b" % (
        write_json(keyed, exclude=_OF_ONE_SENDING, exclude_none=True),
        write_json(request.context.origin.details.for_peer("")),
    )


class NextTurn(NamedTuple):
    envelope: Envelope
    context: RequestContext
    resumes: bool  # it is the earlier request again, and not a new one


async def read_next_turn(
    mesh: Mesh, asked: StoredDelegation, turn: Envelope, context: RequestContext
) -> NextTurn | None:
    """The request that the turn after a `confirm` stands for. None if the turn declines."""
    fields, _, stored_details = (await mesh.ledger.body(asked)).partition(b"\n")
    given = load_around(fields, ["payload"])
    if "payload" in given:
        given["payload"] = await mesh.budgets.pacer.with_canonical(
            asked.record.caller, given["payload"]
        )
    original = Envelope.model_validate(given)
    pick, payload = _read_turn(asked, original, turn)
    if pick is NoPick.DECLINED:
        return None
    if pick is NoPick.OTHER:
        return NextTurn(turn, context, False)

    changes = {name: value for name, value in turn if name in _OF_ONE_SENDING} | {
        name: getattr(turn, name)
        for name in _MAY_CHANGE
        if getattr(turn, name) != Envelope.model_fields[name].default
    }
    details = RequestDetails.model_validate(load_json(stored_details))
    if payload is not None:  # the first message's parts have no place for it
        changes["payload"], details = payload, details.model_copy(update={"a2a_message": None})
    # An unclear pick sends the request as it was, so that the caller is asked again.
    if isinstance(pick, str):
        changes["intent"] = pick
    picked = isinstance(pick, str)
    context = replace(
        context.with_details(details), fingerprint=None, picked=picked, intent_assumed=not picked
    )
    return NextTurn(original.model_copy(update=changes), context, True)


def _read_turn(
    asked: StoredDelegation, original: Envelope, turn: Envelope
) -> tuple[str | NoPick, Any]:
    """What a turn picks, and any payload that it brings for the skill."""
    text, payload, named = (turn.text or "").strip(), turn.payload_to_write, turn.intent
    choices = asked.record.answer.choices
    if payload == turn.text:  # Hercules sends its text as the payload
        payload = None
    if not named and payload in [{"intent": choice.intent} for choice in choices]:
        named, payload = payload["intent"], None
    if named and text in ("", (original.text or "").strip()):
        return named, payload
    pick = read_pick(text, choices, original.text or "")
    return named if named and pick not in (NoPick.OTHER, NoPick.DECLINED) else pick, payload


def _asked_key(request: AdmittedRequest) -> Key:
    text = " ".join((request.envelope.text or "").casefold().split())
    return Key(f"asked#{short_digest(write_json([request.caller.id, text]))}")


async def note_asked(mesh: Mesh, request: AdmittedRequest) -> None:
    """Remember that the caller was asked about this text, on whichever instance it answers."""
    if not request.envelope.text or request.context.intent_assumed:
        return  # the words of a follow-up, such as "again", are no example of a skill
    item = Item(_asked_key(request), b"", new_token(), mesh.clock.now() + ASKED_KEPT_S)

    async def replace_item(_: Item | None) -> Item:
        return item

    with suppress(StoreUnavailable):
        await update(mesh.store.table, item.key, replace_item, current=None, sync=False)


async def learn_from_pick(mesh: Mesh, request: AdmittedRequest, intent: str) -> None:
    """Propose a request's text as an example of the skill it names, if it answers a `confirm`."""
    with suppress(StoreUnavailable):
        if await mesh.store.table.get(_asked_key(request)):
            await corrections.propose(
                mesh,
                caller=request.caller.id,
                intent=intent,
                text=request.envelope.text or "",
                request_id=request.arrival.request_id,
            )
