"""What a store provides: a table, blobs and a queue. All other logic is written above these.

An item is either a document, changed with `put`, or a set of counters, changed with `add`. An item
past its `expires_at` is absent to every operation, whether or not the store has removed it yet.
Times are seconds since the epoch. Each adapter stamps what it stores with `FORMAT`, and refuses an
item of a later format with `StoreUnavailable`.
"""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import field
from typing import Literal, NamedTuple, Protocol

from intentmesh.ports.immutable import immutable

FORMAT = 2
NOTES_KEPT = 20
ITEM_BYTES = 350_000  # the most `data` that `put` takes; more raises ValueError

IndexName = Literal["by_id", "by_time"]
UntilDurable = Callable[[], Awaitable[None]]  # raises `StoreUnavailable` if the disk fails


def new_token(size: int = 8) -> str:
    """Return a random name, such as an item's next version."""
    return os.urandom(size).hex()


class StoreUnavailable(Exception):
    """The store did not answer, or could not write. The operation may or may not have applied."""


class Key(NamedTuple):
    pk: str
    sk: str = "-"


@immutable
class Item:
    key: Key
    data: bytes = b""
    # A random token that the writer chooses anew for every `put`.
    version: str = ""
    expires_at: float | None = None
    # Short strings that an index returns and filters on.
    labels: Mapping[str, str] = field(default_factory=dict)
    # Where the item appears in each index. An index may lag, and holds only keys and labels.
    indexes: Mapping[IndexName, Key] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[int] = ()  # the last NOTES_KEPT, newest first


class CutShort(Exception):
    """A query reached its scan limit. It holds what it `found`; continue after `reached`."""

    def __init__(self, found: list[Item], reached: str) -> None:
        self.found, self.reached = found, reached


class Written(NamedTuple):
    applied: bool
    item: Item | None  # as it stands now: the new item, or the one that refused the write


class Table(Protocol):
    @property
    def shards(self) -> int:
        """The number of partitions that a busy counter or index is spread over."""

    async def get(self, key: Key) -> Item | None:
        """A strongly consistent read."""

    async def get_many(self, keys: Sequence[Key]) -> dict[Key, Item]:
        """The items that exist, in as few round trips as the store allows. May lag."""

    async def put(self, item: Item, *, if_version: str | None, sync: bool = True) -> Written:
        """Replace the item if it is at `if_version` (None: if it is absent).

        Safe to repeat: finding `item.version` already stored counts as applied. Every write
        survives the death of the process; with `sync` it also survives a loss of power.
        """

    async def add(
        self,
        key: Key,
        counters: Mapping[str, int],
        *,
        expires_at: float | None,
        ceilings: Mapping[str, int] | None = None,
        consume: str | None = None,
        drop: Sequence[str] = (),
        note: int | None = None,
        sync: bool = False,
    ) -> Written:
        """Add to counters, which start at 0, all or nothing, and set the item's expiry.

        It is refused if a counter would end above its entry in `ceilings`, or if the counter
        named by `consume` is absent. Otherwise `consume` and `drop` are removed, and `note` is
        pushed onto the notes. The adapter never repeats an add that may have applied.
        """

    async def query(
        self,
        pk: str,
        *,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
        index: IndexName | None = None,
        where: Mapping[str, Sequence[str]] | None = None,
    ) -> list[Item]:
        """Items of one partition in order of `sk`, starting past `after`, across pages.

        `where` keeps the items whose every named label has one of the listed values, and `limit`
        counts those kept. From an index, items have only `key`, `labels`, `expires_at` and their
        place in that index; `pk` and `after` then refer to that place. Reading `by_time` in
        reverse, which may pass over all of history, can raise `CutShort`.
        """

    async def delete(self, key: Key, *, if_version: str | None = None) -> bool:
        """Remove an item, if it is at `if_version` when that is given."""


class Blobs(Protocol):
    async def put(
        self, name: str, data: bytes, *, expires_at: float | None = None, sync: bool = True
    ) -> None:
        """Store durably. A name that expires starts with `results/` and lasts 40 days at most.

        Without `sync` it may not be durable yet, but no later write to the table outlives it.
        """

    async def get(self, name: str) -> bytes | None: ...

    async def delete(self, name: str) -> None: ...


class Message(NamedTuple):
    id: str
    body: str


class Queue(Protocol):
    async def send(self, body: str, *, delay_s: float = 0, sync: bool = True) -> Message | None:
        """Durably queue a message for delivery at least once. A delay is cut to 900 s.

        Without `sync`, it may become durable only with the store's next write that has `sync`.
        Returns the message if the queue lets it be acknowledged before it is received.
        """


class Inbox(Queue, Protocol):
    """A queue that this process can also receive from."""

    async def receive(self, *, limit: int, hide_s: float) -> list[Message]:
        """Take due messages, hiding each from every process for `hide_s`. It waits 2 s at most."""

    async def acknowledge(self, message: Message) -> None: ...


class Sweep(Protocol):
    async def __call__(self, until: float | None = None) -> int:
        """Remove what expired by `until`, or by now, and return the number of rows."""


class Store(NamedTuple):
    """An open store: its three parts, and the capabilities in which stores differ."""

    table: Table
    blobs: Blobs
    queue: Queue
    close: Callable[[], Awaitable[None]]
    # Whether a query of an index can miss an item that has just been written.
    index_lags: bool
    # The receiving end of `queue`, for `serve`. Lambda delivers its own messages.
    inbox: Inbox
    # None if the store removes expired data by itself.
    sweep: Sweep | None
    # Starts to make the writes so far survive a loss of power, so that other work can overlap
    # that. None if every write already does when it returns.
    start_sync: Callable[[], UntilDurable] | None
