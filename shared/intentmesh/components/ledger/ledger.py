"""The ledger in the store: claims, fenced writes, replays and look-ups."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pydantic_core import from_json, to_json

from intentmesh.components.ledger import corrected_outcomes
from intentmesh.components.ledger.listing import labels_of, time_partition, time_position
from intentmesh.ports.alarm import Alarm
from intentmesh.ports.immutable import immutable
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Store, StoreUnavailable, new_token
from intentmesh.ports.update import WriteContention, update
from intentmesh_core.delivery.failures import still_running
from intentmesh_core.delivery.record import Record, RepeatAction, action_on_repeat, record_id
from intentmesh_core.model.answer import Answer
from intentmesh_core.model.decimals import RawJson, load_json, write_json
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.payloads.unparsed import load_around

INLINE_BYTES = 8_000  # above this a blob is cheaper than DynamoDB's write units
INDEX_LAG_S = 0.3  # how long a look-up waits for an index that lags behind the table
UNSAVED_KEPT = 2048  # outcomes kept in memory while the store is down
_KEPT_WITH_RESULT = ("mcp_result", "chat_completion")  # the reply's large details, in stored order


@immutable
class StoredDelegation:
    """A record as last read or written."""

    record: Record
    # As JSON: a job's envelope, or the schema of a result that has yet to come, or the result.
    # Empty when it is in a blob.
    body: bytes = b""
    version: str | None = None  # None: not stored yet
    slot: str = "-"  # "-" holds the key; an earlier use of the key moves to a slot of its own
    # The blob that the stored record names, if it is unfinished. A change may leave it unused.
    work_blob: str | None = None


_Decide = Callable[[StoredDelegation | None], Awaitable[StoredDelegation | None]]


def result_body(answer: Answer) -> bytes:
    """The stored body of an outcome: its result, then a line for each of `_KEPT_WITH_RESULT`."""
    body, details = write_json(answer.result_to_write), answer.reply_details
    if not (details and (details.mcp_result or details.chat_completion)):
        return body
    return b"\n".join([body, *(write_json(getattr(details, name)) for name in _KEPT_WITH_RESULT)])


def _replaces_unknown(before: Record, after: Record) -> bool:
    return before.can_heal and not after.can_heal and before.created_at == after.created_at


def _from_item(item: Item) -> StoredDelegation:
    head, _, body = item.data.partition(b"\n")
    return _as_stored(Record.model_validate_json(head), body, item.version, item.key.sk)


def _as_stored(record: Record, body: bytes, version: str, slot: str) -> StoredDelegation:
    return StoredDelegation(record, body, version, slot, None if record.final else record.body_blob)


class Ledger:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._table, self._blobs, self._clock = store.table, store.blobs, clock
        self._index_lags = store.index_lags
        self._unsaved: deque[StoredDelegation] = deque(maxlen=UNSAVED_KEPT)
        self._watchers: dict[str, set[Alarm]] = {}  # by the id of the record
        self.retention_s: float = DAY_S

    @contextmanager
    def watching(self, id: str) -> Iterator[Alarm]:
        """An alarm that rings when this instance ends the record, but not when another does."""
        alarm, alarms = Alarm(self._clock), self._watchers.setdefault(id, set())
        alarms.add(alarm)
        try:
            yield alarm
        finally:
            alarms.remove(alarm)
            if not alarms:
                del self._watchers[id]

    async def claim(
        self, new: StoredDelegation, *, sync: bool = True
    ) -> tuple[RepeatAction | None, StoredDelegation]:
        """Store `new` under its key and return it, or return what a repeat gets and from whom."""
        action: RepeatAction | None = None
        earlier = new

        async def take_key(current: StoredDelegation | None) -> StoredDelegation | None:
            nonlocal action, earlier
            action = None
            if current is None:
                return new
            earlier, now = current, self._clock.now()
            action = action_on_repeat(earlier.record, new.record, now)
            if action != "take_over" or now >= earlier.record.deadline:
                earlier = await self.expire_if_overdue(current)
                action = action_on_repeat(earlier.record, new.record, now)
            if action not in ("take_over", "replace"):
                return None
            carried: dict[str, object] = {"earlier_uses": earlier.record.earlier_uses + 1}
            if action == "take_over":  # what the last owner spent still counts
                spent = {"cost_usd": earlier.record.answer.cost_usd}
                carried |= {
                    "answer": new.record.answer.model_copy(update=spent),
                    "taken_over": True,
                }
            return replace(new, record=new.record.model_copy(update=carried))

        applied, stored = await self._write(new, take_key, sync=sync)
        if not (applied and stored):
            return action, earlier
        if action == "replace":
            await self._archive(earlier)
        return None, stored

    async def _archive(self, earlier: StoredDelegation) -> None:
        """Keep an earlier use of a key in history. Nothing else depends on this write."""
        moved = replace(earlier, version=None, slot=earlier.record.owner)
        with suppress(StoreUnavailable):
            await self.save(moved)

    async def save(
        self, ours: StoredDelegation, *, sync: bool = False
    ) -> tuple[bool, StoredDelegation | None]:
        """Write as the record's owner. If another has taken or ended it, return theirs.

        The owner's outcome still replaces an `unknown`, which only says that none was known.
        """

        async def if_still_owner(current: StoredDelegation | None) -> StoredDelegation | None:
            if current is None:
                return ours if ours.version is None else None
            theirs, record = current.record, ours.record
            if theirs.owner != record.owner:
                return None
            # The version also moves on a renewal, or on a write whose reply was lost.
            if current is ours or theirs.state == "running":
                return ours
            if theirs.can_heal and record.state == "done" and not record.can_heal:
                return replace(ours, record=record.model_copy(update={"filed_at": theirs.filed_at}))
            return None

        return await self._write(ours, if_still_owner, sync=sync)

    def save_later(self, stored: StoredDelegation) -> None:
        """Keep an outcome that the store would not take, for `save_pending`."""
        # One that was never stored is only history, and must not push out the outcome of a key.
        if stored.version or len(self._unsaved) < UNSAVED_KEPT // 16:
            self._unsaved.append(stored)

    @property
    def has_unsaved_outcome(self) -> bool:
        """Whether `save_later` has kept a write that a key or a polling caller depends on."""
        return any(stored.version for stored in self._unsaved)

    async def save_pending(self) -> None:
        """Write the outcomes that `save_later` has kept."""
        while self._unsaved:
            stored = self._unsaved.popleft()
            if stored.record.final:  # the usage of its own time may have been summed already
                filed = stored.record.model_copy(update={"filed_at": self._clock.now()})
                stored = replace(stored, record=filed)
            try:
                await self.save(stored)
            except StoreUnavailable:
                self._unsaved.appendleft(stored)
                raise

    async def update(
        self,
        stored: StoredDelegation,
        edit: Callable[[Record], Record | None],
        body: bytes | None = None,
    ) -> tuple[bool, StoredDelegation]:
        """Change a record without being its owner. `edit` returns None to leave it as it is.

        The record that is returned is of the same delegation, even if its key has had a new use.
        """

        async def edited(current: StoredDelegation | None) -> StoredDelegation | None:
            if current is None or current.record.created_at != stored.record.created_at:
                return None  # it has expired, or the key has a new use
            if (record := edit(current.record)) is None:
                return None
            return replace(current, record=record, body=current.body if body is None else body)

        applied, current = await self._write(stored, edited, sync=True)
        if current and current.record.created_at != stored.record.created_at:
            return False, await self.reload(stored)
        return applied, current or stored

    async def expire_if_overdue(self, stored: StoredDelegation) -> StoredDelegation:
        """End a record that is past its deadline or has lost its owner, and so fence that owner."""
        now = self._clock.now()
        if not stored.record.is_overdue(now):
            return stored
        # A result that is posted late is still checked against the schema.
        schema = b"" if stored.record.repeatable else await self.result_schema(stored)
        _, stored = await self.update(
            stored,
            lambda record: record.after_deadline(now) if record.is_overdue(now) else None,
            schema,
        )
        return stored

    async def result_schema(self, stored: StoredDelegation) -> bytes:
        """The `response_schema`, as JSON, of a record that has no result yet. Empty if none."""
        body, record = await self.body(stored), stored.record
        if body and record.job and record.state not in ("awaiting", "done"):
            body = to_json(from_json(body).get("response_schema"))
        return b"" if body == b"null" else body

    async def reload(self, stored: StoredDelegation) -> StoredDelegation:
        """The same delegation as it is now, even if its key has had a new use since."""
        record = stored.record
        for slot in dict.fromkeys((stored.slot, record.owner)):
            current = await self.load_at(Key(f"call#{record.id}", slot))
            if current and current.record.created_at == record.created_at:
                return await self.expire_if_overdue(current)
        if record.final:
            return stored
        message = "A later request has taken its key. Send the request again to get the outcome."
        answer = record.abandoned().answer_with("unknown", "superseded", message)
        return StoredDelegation(record.finish("free", answer, self._clock.now()))

    async def load(self, id: str) -> StoredDelegation | None:
        return await self.load_at(Key(f"call#{id}"))

    async def load_at(self, key: Key) -> StoredDelegation | None:
        item = await self._table.get(key)
        return _from_item(item) if item else None

    async def find(
        self, request_id: str, caller: str, *, any_caller: bool
    ) -> StoredDelegation | None:
        """The newest delegation with this id: the caller's own, or anyone's with `any_caller`."""
        stored = await self._indexed(request_id, None if any_caller else caller)
        stored = stored or await self.load(record_id(caller, request_id))
        if not stored and self._index_lags:
            await self._clock.sleep(INDEX_LAG_S)
            stored = await self._indexed(request_id, None if any_caller else caller)
        if stored is None or stored.record.answer.request_id != request_id:
            return None
        return await self.expire_if_overdue(stored)

    async def _indexed(self, request_id: str, caller: str | None) -> StoredDelegation | None:
        where = {"caller": [caller]} if caller else None
        rows = await self._table.query(
            f"id#{request_id}", index="by_id", reverse=True, limit=1, where=where
        )
        return await self.load_at(rows[0].key) if rows else None

    async def body(self, stored: StoredDelegation) -> bytes:
        name = stored.record.body_blob
        body = await self._blobs.get(name) if name else stored.body
        if body is None:
            raise StoreUnavailable(f"The blob {name} is missing.")
        return body

    async def answer(self, stored: StoredDelegation, *, replayed: bool = False) -> Answer:
        record, details = stored.record, stored.record.reply_details
        has_body = record.answer.status == "ok" or (record.answer.status == "error" and details)
        body, *lines = (await self.body(stored) if has_body else b"").split(b"\n")
        if details and lines:
            kept = (load_around(line, ["structuredContent"]) for line in lines)
            details = details.model_copy(update=dict(zip(_KEPT_WITH_RESULT, kept, strict=False)))
        result = RawJson(body) if len(body) > INLINE_BYTES else load_json(body or b"null")
        return record.answer.model_copy(
            update={
                "result": result,
                "replayed": replayed,
                "awaits_approval": record.is_held,
                "http": record.http,
                "reply_details": details,
            }
        )

    async def _write(
        self, seen: StoredDelegation, decide: _Decide, *, sync: bool
    ) -> tuple[bool, StoredDelegation | None]:
        """Store what `decide` makes of the current record, starting from the version in `seen`.

        Returns whether a write applied, and the record as it now stands. A large body
        goes to a blob only once there is something to write, and unused blobs are removed.
        """
        key = Key(f"call#{seen.record.id}", seen.slot)
        assumed = Item(key, version=seen.version) if seen.version else None
        # Read before a large first write, so that a repeat of a key uploads nothing.
        read_first = assumed is None and len(seen.body) > INLINE_BYTES
        latest: StoredDelegation | None = None
        blobs: set[str | None] = set()
        is_corrected = False

        async def edit(item: Item | None) -> Item | None:
            nonlocal latest, is_corrected
            latest = None if item is None else seen if item is assumed else _from_item(item)
            if (new := await decide(latest)) is None:
                return None
            is_corrected = latest is not None and _replaces_unknown(latest.record, new.record)
            if latest and is_corrected:
                first = {"first_labels": corrected_outcomes.as_first(labels_of(latest.record))}
                new = replace(new, record=new.record.model_copy(update=first))
            if len(new.body) > INLINE_BYTES:
                new = await self._offload_to_blob(new)
                blobs.add(new.record.body_blob)
            if latest and latest.work_blob:
                blobs.add(latest.work_blob)
            latest = _as_stored(new.record, new.body, new_token(), new.slot)
            return self._to_item(key, latest)

        try:
            written = await update(
                self._table,
                key,
                edit,
                current="unread" if read_first else assumed,
                sync=sync,
                resend=True,
            )
        except WriteContention:
            raise still_running() from None
        if self._watchers and latest and latest.record.final and written.applied:
            for alarm in self._watchers.get(latest.record.id, ()):
                alarm.ring()
        if is_corrected and written.applied and latest:
            with suppress(StoreUnavailable):  # usage then keeps the `unknown`
                item = self._to_item(key, latest)
                await corrected_outcomes.add(self._table, item, self._clock.now())
        if blobs:
            await self._remove_blobs(blobs - {latest.record.body_blob if latest else None})
        return written.applied, latest

    async def _remove_blobs(self, names: set[str | None]) -> None:
        with suppress(StoreUnavailable):  # one that is left expires in time
            for name in filter(None, names):
                await self._blobs.delete(name)

    def _to_item(self, key: Key, stored: StoredDelegation) -> Item:
        record = stored.record
        position = f"{time_position(record.created_at)}#{record.id}"
        filed = f"{time_position(record.filed_at or record.created_at)}#{record.id}"
        shard = int(record.id[:4], 16) % self._table.shards
        return Item(
            key,
            to_json(record, exclude_none=True) + b"\n" + stored.body,
            stored.version or "",
            record.expires_at(self.retention_s),
            labels_of(record),
            {
                "by_id": Key(f"id#{record.answer.request_id}", position),
                "by_time": Key(time_partition(shard), filed),
            },
        )

    async def _offload_to_blob(self, stored: StoredDelegation) -> StoredDelegation:
        """Move a large body to a blob. Its name is new, so no writer can replace another's."""
        name = f"results/{stored.record.id}-{new_token()}"
        until = stored.record.expires_at(self.retention_s)
        await self._blobs.put(name, stored.body, expires_at=until, sync=False)
        record = stored.record.model_copy(update={"body_blob": name})
        return replace(stored, record=record, body=b"")
