"""A delegation's events in the store, in batches, for followers on other instances."""

from pydantic_core import from_json

from intentmesh.ports.storage import Item, Key, Table, new_token
from intentmesh_core.delivery.event_log import IDS_PER_BYTE, EventLog, unread
from intentmesh_core.delivery.events import AttemptStarted, Delta, Event, Progress
from intentmesh_core.delivery.record import REPLAY_S, Record
from intentmesh_core.model.decimals import write_json

BATCHES_PER_READ = 8
_TYPES = {"attempt": AttemptStarted, "progress": Progress, "delta": Delta}


def _partition(record: Record) -> str:
    # Include the creation time, because a freed idempotency key can start a new delegation.
    return f"events#{record.id}#{record.created_at:.6f}"


def _position(id: int) -> str:
    return f"{id:016d}"


async def store_batch(
    table: Table, record: Record, events: list[Event], retention_s: float
) -> None:
    """Store events under the id of the last. Batches may overlap, so a write can be repeated."""
    batch = Item(
        Key(_partition(record), _position(events[-1].id)),
        write_json([(event.id, event.name, event.json) for event in events]),
        new_token(),
        expires_at=record.deadline + max(retention_s, REPLAY_S),
    )
    await table.put(batch, if_version=None, sync=False)


async def stored_after(table: Table, record: Record, id: int) -> list[Event]:
    """The next few stored events. Empty when there are no more for now."""
    batches = await table.query(_partition(record), after=_position(id), limit=BATCHES_PER_READ)
    events = (
        Event(event_id, _TYPES[name](**data))
        for batch in batches
        for event_id, name, data in from_json(batch.data)
    )
    return list(unread(events, id))


async def rest_of_result(table: Table, record: Record, result: object, id: int) -> list[Event]:
    """The end of the text, if the stored events stop before the end of the result.

    They do when the result came late, or when their last write failed. A result need not be the
    same as the text, so it counts only if it begins with all the text that is stored.
    """
    whole = result.encode(errors="replace") if isinstance(result, str) else b""
    if not 0 < id // IDS_PER_BYTE < len(whole):
        return []
    text, last_id = bytearray(), 0
    while batch := await stored_after(table, record, last_id):
        text += "".join(data.text for _, data in batch if isinstance(data, Delta)).encode()
        last_id = batch[-1].id
    if not (text and whole.startswith(text)):
        return []
    log = EventLog()
    events: list[Event] = []
    log.add_text(whole)
    while piece := log.after(id):
        events, id = events + piece, piece[-1].id
    return events
