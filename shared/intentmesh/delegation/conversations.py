"""What ties a delegation to a later request: a follow-up to its peer, or a wish to stop it."""

from contextlib import suppress
from typing import Any

from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, StoreUnavailable, new_token
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.model.errors import invalid, not_found


def handles(record: Record, *, same_task: bool) -> dict[str, Any]:
    """The peer's own ids for its context and its waiting task. No caller ever supplies these."""
    said = record.conversation or {}
    names = ("context", "task") if same_task and said.get("interrupted") else ("context",)
    return {name: said[name] for name in names if name in said}


async def follow(
    mesh: Mesh, caller: str, envelope: Envelope, request_id: str
) -> tuple[Envelope, dict[str, Any]]:
    """Address an envelope to the peer that answered one of the caller's earlier delegations."""
    entry = await mesh.ledger.find(request_id, caller, any_caller=False)
    if entry is None:
        message = "follows: you have no delegation with this request_id. It may have expired."
        raise not_found("no_delegation", message)
    earlier = entry.record.answer
    if not earlier.peer:
        raise invalid("nothing_to_follow", "follows: no peer has answered it. Leave `follows` out.")
    if envelope.recipient not in (None, earlier.peer):
        message = f"recipient: a follow-up goes to {earlier.peer!r}. Leave `recipient` out."
        raise invalid("bad_envelope", message)
    pinned = {"recipient": earlier.peer, "intent": envelope.intent or earlier.intent}
    return envelope.model_copy(update=pinned), handles(entry.record, same_task=True)


def _stop_key(record: Record) -> Key:
    return Key(f"stop#{record.id}", f"{record.created_at:.6f}")  # a freed key may be used again


async def ask_to_stop(mesh: Mesh, record: Record) -> None:
    """Leave word for the record's owner, which may be another instance."""
    wish = Item(_stop_key(record), version=new_token(), expires_at=record.deadline)
    await mesh.store.table.put(wish, if_version=None, sync=False)


async def asked_to_stop(mesh: Mesh, record: Record) -> bool:
    with suppress(StoreUnavailable):
        return await mesh.store.table.get(_stop_key(record)) is not None
    return False
