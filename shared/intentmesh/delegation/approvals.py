"""Calls that wait for a person: holding one, listing them, and deciding.

A held call is a job that no worker may take. Its record has the request and the decision, so one
conditional write decides it. The list is only an index of such records.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.components.ledger.listing import time_position
from intentmesh.components.registry import audit
from intentmesh.delegation.queueing import schedule
from intentmesh.delegation.steps.record import log_outcome
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import Item, Key, StoreUnavailable
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.approval import decided
from intentmesh_core.delivery.record import Record
from intentmesh_core.model import limits
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.errors import forbidden, not_found, wrong_state

PAGE_BYTES = 4 * limits.MIB  # a page is cut short here, to fit a reply on Lambda
_PARTITION = "approvals"
_ID = re.compile(r"[0-9a-f]{48}")  # the record's id, and then the hold's own token


class HeldCall(BaseModel, defer_build=True):
    id: str = Field(description="Names this exact request, and no later use of its key.")
    caller: str
    sent_by: str = Field(description="Who signed in: the caller, or an operator in its name.")
    intent: str | None
    text: str | None
    payload: Any
    request_id: str | None
    peers: list[str] = Field(description="The first few peers that may get it.")
    held_at: datetime
    deadline: datetime


class HeldCalls(BaseModel, defer_build=True):
    approvals: list[HeldCall] = Field(description="Oldest first.")
    next: str | None = Field(description="Pass it as `after` for the next page.")


def _approval_id(record: Record) -> str:
    return record.id + (record.approval.token if record.approval else "")


def _index_key(record: Record) -> Key:
    return Key(_PARTITION, f"{time_position(record.created_at)}-{_approval_id(record)}")


async def add_to_list(mesh: Mesh, record: Record) -> None:
    """Call it before the record is stored, so that no held call can be missing from the list."""
    item = Item(_index_key(record), version="listed", expires_at=record.deadline)
    await mesh.store.table.put(item, if_version=None)


async def remove_from_list(mesh: Mesh, record: Record) -> None:
    """Expire a call's entry. If that fails, the list skips the entry until its deadline."""
    item = Item(_index_key(record), version="removed", expires_at=record.created_at)
    with suppress(StoreUnavailable):
        await mesh.store.table.put(item, if_version="listed", sync=False)


async def announce(mesh: Mesh, event: str, record: Record, **more: object) -> None:
    await mesh.telemetry.announce(
        event,
        id=_approval_id(record),
        caller=record.caller,
        intent=record.answer.intent,
        request_id=record.answer.request_id,
        **more,
    )


async def _load(mesh: Mesh, id: str) -> StoredDelegation | None:
    stored = await mesh.ledger.load(id[:32]) if _ID.fullmatch(id) else None
    return stored if stored and _approval_id(stored.record) == id else None


async def _held(mesh: Mesh, after: str | None) -> AsyncIterator[tuple[str, StoredDelegation]]:
    """Each held call with its place in the list, oldest first."""
    while entries := await mesh.store.table.query(_PARTITION, after=after, limit=25):
        ids = [entry.key.sk.partition("-")[2] for entry in entries]
        loaded = await asyncio.gather(*(_load(mesh, id) for id in ids))
        for entry, stored in zip(entries, loaded, strict=True):
            if stored and stored.record.is_held and not stored.record.is_overdue(mesh.clock.now()):
                yield entry.key.sk, stored
            elif stored:  # it was cancelled
                await remove_from_list(mesh, stored.record)
        after = entries[-1].key.sk


async def count_held(mesh: Mesh, most: int) -> int:
    count = 0
    async for _ in _held(mesh, None):
        if (count := count + 1) == most:
            break
    return count


async def held_calls(mesh: Mesh, *, after: str | None, limit: int) -> HeldCalls:
    calls: list[HeldCall] = []
    bytes_left = PAGE_BYTES
    async for place, stored in _held(mesh, after):
        body = await mesh.ledger.body(stored)
        bytes_left -= len(body)
        if len(calls) == limit or (calls and bytes_left < 0):
            return HeldCalls(approvals=calls, next=after)
        calls.append(_held_call(stored.record, load_json(body)))
        after = place
    return HeldCalls(approvals=calls, next=None)


def _held_call(record: Record, envelope: dict[str, Any]) -> HeldCall:
    return HeldCall(
        id=_approval_id(record),
        caller=record.caller,
        sent_by=record.approval.sent_by if record.approval else record.caller,
        intent=record.answer.intent,
        text=envelope.get("text"),
        payload=envelope.get("payload"),
        request_id=record.answer.request_id,
        peers=record.peers,
        held_at=datetime.fromtimestamp(record.created_at, UTC),
        deadline=datetime.fromtimestamp(record.deadline, UTC),
    )


def is_own_call(catalogue: Catalogue, operator: Caller, caller: str, sent_by: str) -> bool:
    """Whether another operator must decide. A mesh with no callers has only the one."""
    return bool(catalogue.callers) and operator.id in (caller, sent_by)


async def decide(
    mesh: Mesh, catalogue: Catalogue, operator: Caller, id: str, *, approve: bool
) -> Record:
    """Release a held call to the workers, or end it as `rejected`."""
    stored = await _load(mesh, id)
    if stored is None or stored.record.approval is None:
        raise not_found("no_approval", "No call awaits approval under this id. List them again.")
    if is_own_call(catalogue, operator, stored.record.caller, stored.record.approval.sent_by):
        raise forbidden("own_call", "You sent this call, so another operator must decide on it.")
    stored, now = await mesh.ledger.expire_if_overdue(stored), mesh.clock.now()

    def decide_once(current: Record) -> Record | None:
        if _approval_id(current) != id or not current.is_held or current.is_overdue(now):
            return None
        return decided(current, approve=approve, operator=operator.id, now=now)

    applied, stored = await mesh.ledger.update(stored, decide_once, None if approve else b"")
    record = stored.record
    if not applied:
        await schedule(mesh, record)  # the instance that decided may have died before it could
        message = "This call has been decided or cancelled, or its deadline has passed."
        raise wrong_state("already_decided", message)
    await audit.record(
        mesh.store.table,
        mesh.clock,
        actor=operator.id,
        action="approvals.approve" if approve else "approvals.refuse",
        target=record.answer.request_id or "",
        detail={"id": id, "caller": record.caller, "intent": record.answer.intent},
    )
    await schedule(mesh, record)
    await remove_from_list(mesh, record)
    await announce(mesh, "approval_decided", record, approved=approve, operator=operator.id)
    if record.final:
        log_outcome(mesh, record)
    return record
