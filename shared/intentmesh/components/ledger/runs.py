"""The delegations that this instance is running, and the way for any instance to reach one.

A record names the instance that runs it. Another instance leaves a signal in that instance's
partition of the table, which is read while any work there is slow. That is one read at a time,
however many delegations are running.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from intentmesh.components.ledger.followers import Followers
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.ports.alarm import Alarm
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, StoreUnavailable, Table, new_token
from intentmesh_core.delivery.event_log import TEXT_BYTES_PER_READ, EventLog
from intentmesh_core.delivery.record import LEASE_S, Record

SIGNAL_POLL_S = 0.25
MAX_LISTENING = 1000  # connections kept open for a late result; past this the oldest is closed
_NOTICES_PER_ATTEMPT = 10_000

Signal = Literal["cancel", "follow"]

# Takes a piece of text and its event's id. Returns False if it cannot send that just now.
PassOn = Callable[[str, int], bool]


class Reader(Alarm):
    """Wakes a task that follows a run, unless it can pass new text on in the task's place.

    A task that sleeps here has sent every earlier event, so the order holds.
    """

    __slots__ = ("last_id", "pass_on")

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.last_id = 0  # of the last event that it has had
        self.pass_on: PassOn | None = None


class Run:
    """One delegation while this instance owns it: what its owner and its followers share."""

    def __init__(self, record: Record, clock: Clock, view: Callable[[], StoredDelegation]) -> None:
        self.owner, self.earlier_uses = record.owner, record.earlier_uses
        self.view = view  # gives the record with its attempts so far, which the store may not have
        self.log = EventLog(len(record.answer.attempts) * _NOTICES_PER_ATTEMPT)
        # A model's output that is not text. Only the chat client that started the work reads it.
        self.fragments: list[dict[str, Any]] = []
        self.cancel_requested = False
        self.is_followed = False  # its output goes out as it comes, and its events are stored
        self.is_followed_remotely = False  # so its events must be stored promptly
        self.hides_id = False  # its caller learns its request id only from the answer
        self.has_ended = False  # its outcome has been recorded
        self.attempts_alarm = Alarm(clock)
        self.lease_alarm = Alarm(clock)
        self.readers: set[Reader] = set()

    def cancel(self) -> None:
        self.cancel_requested = True
        self.attempts_alarm.ring()

    def follow(self, *, remotely: bool = False) -> None:
        self.is_followed = True
        self.attempts_alarm.ring()
        if remotely:
            self.is_followed_remotely = True
            self.lease_alarm.ring()

    def end(self) -> None:
        self.has_ended = True
        self.wake_readers()

    def add_text(self, utf8: bytes) -> None:
        self.log.add_text(utf8)
        id, is_small = self.log.last_id, len(utf8) <= TEXT_BYTES_PER_READ
        for reader in self.readers:
            pass_on = reader.pass_on
            if pass_on and is_small and reader.is_waiting and pass_on(utf8.decode(), id):
                reader.last_id = id
            else:
                reader.ring()

    def wake_readers(self) -> None:
        for reader in self.readers:
            reader.ring()


class Runs:
    def __init__(self, table: Table, clock: Clock) -> None:
        self._table, self._clock = table, clock
        self.instance = new_token()
        self.shared_listeners: int | None = None  # a limit on listeners across all instances
        self.followers = Followers()
        self._runs: dict[str, Run] = {}  # by owner
        self._slow: set[str] = set()
        self._working: set[asyncio.Task[None]] = set()
        self._listening: dict[asyncio.Task[None], None] = {}  # oldest first
        self._polling: asyncio.Task[None] | None = None

    def get(self, record: Record) -> Run | None:
        run = self._runs.get(record.owner)
        return run if run and not run.has_ended else None

    def add(self, run: Run, task: asyncio.Task[None]) -> None:
        self._runs[run.owner] = run
        self._working.add(task)

    def remove(self, run: Run, task: asyncio.Task[None]) -> None:
        self._runs.pop(run.owner, None)
        self._working.discard(task)
        self._listening.pop(task, None)
        self._slow.discard(run.owner)
        if self._polling and not self._slow:
            self._polling.cancel()
            self._polling = None
        run.end()

    def keep_listening(self, run: Run, task: asyncio.Task[None]) -> None:
        """Let a run that has ended wait for a late result. Shutting down does not wait for it."""
        self._working.discard(task)
        self._listening[task] = None
        self.take_signals(run)
        if len(self._listening) > MAX_LISTENING:
            oldest = next(iter(self._listening))
            del self._listening[oldest]
            oldest.cancel()

    def take_signals(self, run: Run) -> None:
        """Read signals for as long as this run lasts."""
        self._slow.add(run.owner)
        self._polling = self._polling or asyncio.create_task(self._poll())

    async def signal(self, record: Record, signal: Signal) -> None:
        """Tell the record's owner, wherever it is. If it is dead, the signal expires unread."""
        if run := self._runs.get(record.owner):
            _apply(run, signal)
        elif record.instance:
            key = Key(f"signals#{record.instance}", f"{record.owner}#{signal}")
            item = Item(key, version=new_token(), expires_at=self._clock.now() + 2 * LEASE_S)
            await self._table.put(item, if_version=None, sync=False)

    async def _poll(self) -> None:
        alarm = Alarm(self._clock)
        while True:
            with suppress(StoreUnavailable):
                taken = []
                for item in await self._table.query(f"signals#{self.instance}"):
                    owner, _, signal = item.key.sk.partition("#")
                    if run := self._runs.get(owner):
                        _apply(run, signal)
                        taken.append(item.key)
                for key in taken:
                    await self._table.delete(key)
            await alarm.wait(self._clock.now() + SIGNAL_POLL_S)

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [*self._working, *self._listening]

    async def close(self) -> None:
        """Wait for the work that is running, then stop listening for late results."""
        while working := [task for task in self._working if not task.done()]:
            await asyncio.wait(working)
        listening = list(self._listening)
        for task in listening:
            task.cancel()
        await asyncio.gather(*listening, return_exceptions=True)


def _apply(run: Run, signal: str) -> None:
    if signal == "cancel":
        run.cancel()
    else:
        run.follow(remotely=True)
