"""Idempotency keys for requests that a person sends by hand, as from the console.

A person keeps no key. So the mesh keeps one for each request, and gives it to whoever asks about
the same words and payload: after a reload, from another browser, with another budget or sender.
In a conversation it keeps only the latest turn's, since "yes" may well be said twice.
"""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, new_token
from intentmesh.ports.update import update
from intentmesh_core.delivery.record import UNKNOWN_KEPT_S, Record, record_id
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope


class EarlierRun(BaseModel, defer_build=True):
    request_id: str | None
    caller: str
    status: str
    started_at: datetime


class ManualKey(BaseModel, defer_build=True):
    idempotency_key: str
    conversation_id: str = Field(description="The request's own, or else that of a new one.")
    earlier: EarlierRun | None = Field(description="Set if this request has been sent before.")


class _Kept(BaseModel, defer_build=True):
    asked: str  # a digest of the request
    key: str
    caller: str


async def key_for(mesh: Mesh, caller_id: str, envelope: Envelope, replace: str | None) -> ManualKey:
    """The key to send a request under. It is new if the request is, or if `replace` names the last.

    Two people who replace the same key get the same new one, and so cause one more run.
    """
    asked, conversation = _digest(envelope), envelope.conversation_id
    kept = new = _Kept(asked=asked, key=f"console-{new_token(12)}", caller=caller_id)
    earlier = None

    async def choose(item: Item | None) -> Item:
        nonlocal kept, earlier
        kept, earlier = new, None
        last = _Kept.model_validate_json(item.data) if item else None
        if last and last.asked == asked and last.key != replace:
            earlier = await _run_under(mesh, last)
            kept = last if earlier else last.model_copy(update={"caller": caller_id})
        return _item(mesh, conversation or asked, kept)

    await update(mesh.store.table, _item(mesh, conversation or asked, new).key, choose)
    if not conversation:  # it starts a conversation that is named after its key
        await mesh.store.table.put(_item(mesh, kept.key, kept), if_version=None)
    return ManualKey(
        idempotency_key=kept.key,
        conversation_id=conversation or kept.key,
        earlier=earlier
        and EarlierRun(
            request_id=earlier.answer.request_id,
            caller=earlier.caller,
            status=earlier.answer.status,
            started_at=datetime.fromtimestamp(earlier.created_at, UTC),
        ),
    )


def _digest(envelope: Envelope) -> str:
    """What a person would call the same request. Picking a skill for a text does not change it."""
    text = " ".join((envelope.text or "").split())
    payload = None if envelope.payload == {} else _by_value(envelope.payload)
    asked = {"text": text, "intent": None if text else envelope.intent, "payload": payload}
    return Envelope(intent="-").model_copy(update=asked).fingerprint()


def _by_value(value: Any) -> Any:
    """Turn each 20.0 into 20. A browser's form rewrites the one as the other."""
    if isinstance(value, dict):
        return {name: _by_value(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_by_value(part) for part in value]
    # This tests the exact type, since a `LongDecimal` has digits that its double lacks.
    return int(value) if type(value) is float and value.is_integer() else value


def _item(mesh: Mesh, name: str, kept: _Kept) -> Item:
    key, data = Key(f"manual#{short_digest(name.encode())}"), kept.model_dump_json().encode()
    return Item(key, data, new_token(), mesh.clock.now() + UNKNOWN_KEPT_S)


async def _run_under(mesh: Mesh, kept: _Kept) -> Record | None:
    """The delegation that has the key, unless it ended in a way that makes a repeat safe."""
    stored = await mesh.ledger.load(record_id(kept.caller, kept.key))
    record = stored and (await mesh.ledger.expire_if_overdue(stored)).record
    return record if record and record.state != "freed" else None
