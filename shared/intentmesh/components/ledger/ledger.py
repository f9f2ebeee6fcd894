"""The ledger in the store: claims, fenced writes, replays and look-ups."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Store, StoreUnavailable, new_token
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import Record, Ruling, record_id, rule_on_repeat
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import load_json
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import to_nanos

INLINE_BYTES = 8_000  # above this a blob is cheaper than DynamoDB's write units
INDEX_LAG_S = 0.3
UNSAVED_KEPT = 2048
_RACES = 8


@dataclass(frozen=True, slots=True)
class StoredDelegation:
    """A record as last read or written."""

    record: Record
    # As JSON: a job's envelope, then the schema of an awaited result, then the result. Empty when
    # it is in a blob.
    body: bytes = b""
    version: str | None = None  # None: not stored yet
    slot: str = "-"  # "-" holds the key; an earlier use of the key moves to a slot of its own


def time_partition(shard: int) -> str:
    return f"time#{shard}"


def time_position(at: float) -> str:
    return f"{int(at * 1000):013d}"


def _labels(record: Record) -> dict[str, str]:
    """What history lists and filters on and usage adds up, without reading the record."""
    answer = record.answer
    labels = {
        "request_id": answer.request_id,
        "caller": record.caller,
        "status": answer.status,
        "code": answer.error and answer.error.code,
        "intent": answer.intent,
        "peer": answer.peer,
        "trace": answer.trace_id,
        "root": record.root,
        "depth": str(record.depth),
        "cost": str(to_nanos(answer.cost_usd)),
        "tries": " ".join(
            f"{one.peer} {one.outcome} {one.latency_ms} {to_nanos(one.cost_usd)}"
            for one in answer.attempts
        ),
        "thread": record.thread,
    }
    for attempt in answer.attempts:  # a filter can only compare whole values
        labels[f"@{attempt.peer}"] = "1"
    if record.finished_at is None:
        labels["deadline"] = f"{record.deadline:.3f}"
        labels["at_deadline"] = "timeout" if record.safe_at_deadline else "unknown"
    else:
        labels["ms"] = str(round((record.finished_at - record.created_at) * 1000))
    return {name: value for name, value in labels.items() if value}


def _entry(item: Item) -> StoredDelegation:
    head, _, body = item.data.partition(b"\n")
    return StoredDelegation(Record.model_validate_json(head), body, item.version, item.key.sk)


class Ledger:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._table, self._blobs, self._clock = store.table, store.blobs, clock
        self._unsaved: deque[StoredDelegation] = deque(maxlen=UNSAVED_KEPT)
        self.retention_s: float = DAY_S

    async def _offload_to_blob(self, entry: StoredDelegation) -> StoredDelegation:
        """Move a large body to a blob. Its name is new, so no writer can replace another's."""
        if len(entry.body) <= INLINE_BYTES:
            return entry
        name = f"results/{entry.record.id}-{new_token()}"
        until = entry.record.expires_at(self.retention_s)
        await self._blobs.put(name, entry.body, expires_at=until)
        return replace(
            entry, record=entry.record.model_copy(update={"parcel_blob": name}), body=b""
        )

    async def _put(
        self, entry: StoredDelegation, *, sync: bool
    ) -> tuple[bool, StoredDelegation | None]:
        """One write, conditional on `entry.version`. Returns what the store holds after it."""
        record = entry.record
        position = f"{time_position(record.created_at)}#{record.id}"
        filed = f"{time_position(record.filed_at or record.created_at)}#{record.id}"
        shard = int(record.id[:4], 16) % self._table.shards
        item = Item(
            Key(f"call#{record.id}", entry.slot),
            record.__pydantic_serializer__.to_json(record, exclude_none=True) + b"\n" + entry.body,
            new_token(),
            record.expires_at(self.retention_s),
            _labels(record),
            {
                "by_id": Key(f"id#{record.answer.request_id}", position),
                "by_time": Key(time_partition(shard), filed),
            },
        )
        try:
            applied, held = await self._table.put(item, if_version=entry.version, sync=sync)
        except StoreUnavailable:  # the reply may be all that was lost, and a put is safe to repeat
            applied, held = await self._table.put(item, if_version=entry.version, sync=sync)
        if applied:
            return True, StoredDelegation(record, entry.body, item.version, entry.slot)
        return False, _entry(held) if held else None

    async def claim(self, entry: StoredDelegation) -> tuple[Ruling | None, StoredDelegation]:
        """Make `entry` the holder of its key, or return the ruling and the entry that holds it."""
        entry = await self._offload_to_blob(entry)
        earlier = None
        for _ in range(_RACES):
            applied, held = await self._put(entry, sync=not entry.record.final)
            if applied and held:
                if earlier:
                    await self._archive(earlier)
                return None, held
            if held is None:
                entry = replace(entry, version=None)
                continue
            held = await self.up_to_date(held)
            ruling = rule_on_repeat(held.record, entry.record, self._clock.now())
            if ruling == "take_over":
                spent = {"cost_usd": held.record.answer.cost_usd}
                answer = entry.record.answer.model_copy(update=spent)
                entry = replace(entry, record=entry.record.model_copy(update={"answer": answer}))
            elif ruling != "replace":
                return ruling, held
            earlier = held if ruling == "replace" else None
            entry = replace(entry, version=held.version)
        raise still_running()

    async def _archive(self, earlier: StoredDelegation) -> None:
        with suppress(StoreUnavailable):  # history alone depends on it
            await self._put(replace(earlier, version=None, slot=earlier.record.owner), sync=False)

    async def save(
        self, entry: StoredDelegation, *, sync: bool = False
    ) -> tuple[bool, StoredDelegation | None]:
        """Write as the record's owner. If another has taken or ended it, return theirs."""
        entry = await self._offload_to_blob(entry)
        for _ in range(_RACES):
            applied, held = await self._put(entry, sync=sync)
            if applied or held is None:
                return applied, held
            if held.record.owner != entry.record.owner or held.record.state != "running":
                return False, held
            # Still this owner's: a renewal, or a write whose reply was lost, moved the version.
            entry = replace(entry, version=held.version)
        raise still_running()

    def save_later(self, entry: StoredDelegation) -> None:
        """Keep an outcome that the store would not take, for `catch_up`."""
        # One that was never stored is only history, and must not push out the outcome of a key.
        if entry.version or len(self._unsaved) < UNSAVED_KEPT // 16:
            self._unsaved.append(entry)

    async def catch_up(self) -> None:
        while self._unsaved:
            entry = self._unsaved.popleft()
            if entry.record.final:  # the usage of its own time may have been summed already
                filed = entry.record.model_copy(update={"filed_at": self._clock.now()})
                entry = replace(entry, record=filed)
            try:
                await self.save(entry)
            except StoreUnavailable:
                self._unsaved.appendleft(entry)
                raise

    async def change(
        self,
        entry: StoredDelegation,
        edit: Callable[[Record], Record | None],
        body: bytes | None = None,
    ) -> tuple[bool, StoredDelegation]:
        """Compare and swap, for anyone but the owner. `edit` returns None to leave it alone."""
        for _ in range(_RACES):
            record = edit(entry.record)
            if record is None:
                return False, entry
            new = replace(entry, record=record, body=entry.body if body is None else body)
            applied, held = await self._put(await self._offload_to_blob(new), sync=True)
            if held is None or applied:
                return applied, held or entry
            if held.record.created_at != entry.record.created_at:  # the key has a new use
                return False, held
            entry = held
        raise still_running()

    async def up_to_date(self, entry: StoredDelegation) -> StoredDelegation:
        """End a record that is past its deadline, so that a late owner cannot say otherwise."""
        now = self._clock.now()
        _, entry = await self.change(
            entry, lambda record: record.expired(now) if record.overdue(now) else None, b""
        )
        return entry

    async def load(self, id: str) -> StoredDelegation | None:
        return await self.load_at(Key(f"call#{id}"))

    async def load_at(self, key: Key) -> StoredDelegation | None:
        item = await self._table.get(key)
        return _entry(item) if item else None

    async def find(self, request_id: str, caller: str, *, anyones: bool) -> StoredDelegation | None:
        """The newest delegation with this id: the caller's own, or with `anyones` any caller's."""
        entry = await self._indexed(request_id, None if anyones else caller)
        entry = entry or await self.load(record_id(caller, request_id))
        if not entry and self._table.shards > 1:  # a partitioned store's index lags
            await self._clock.sleep(INDEX_LAG_S)
            entry = await self._indexed(request_id, None if anyones else caller)
        if entry is None or entry.record.answer.request_id != request_id:
            return None
        return await self.up_to_date(entry)

    async def _indexed(self, request_id: str, caller: str | None) -> StoredDelegation | None:
        where = {"caller": [caller]} if caller else None
        rows = await self._table.query(
            f"id#{request_id}", index="by_id", reverse=True, limit=1, where=where
        )
        return await self.load_at(rows[0].key) if rows else None

    async def body(self, entry: StoredDelegation) -> bytes:
        name = entry.record.parcel_blob
        body = await self._blobs.get(name) if name else entry.body
        if body is None:
            raise StoreUnavailable(f"The blob {name} is missing.")
        return body

    async def answer(self, entry: StoredDelegation, *, replayed: bool = False) -> Answer:
        record = entry.record
        body = await self.body(entry) if record.answer.status == "ok" else b""
        return record.answer.model_copy(
            update={
                "result": load_json(body) if body else None,
                "replayed": replayed,
                "http": record.http,
                "conversation": record.conversation,
            }
        )
