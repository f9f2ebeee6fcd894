"""The stored items of backlogs.

    backlog#<id>, <position>    one waiting job. It expires at the job's deadline.
    backlogs, list#<id>         a backlog that has jobs, and when it last had a turn
    backlogs, job#<position>    a job that has been handed to a worker, or that is backing off
    backlogs, call#<peer>#<id>  a caller whose direct calls share a full peer with jobs

One query of `backlogs` thus shows everything but the jobs. These items only decide when a job is
looked at. Its record decides what happens, so losing or repeating a write here never runs a job
twice, and none of them is flushed to disk by itself.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import from_json, to_json

from intentmesh.components.backlog.backlog import Backlog, Place
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Item, Key, Table, new_token
from intentmesh.ports.update import update
from intentmesh_core.model.decimals import load_json, write_json

HANDED_OUT_S = 10.0  # after this long, a job that its worker has not taken is handed out again
CALL_WAIT_S = 10.0  # the longest that a direct call waits for a slot that jobs have filled
PAGE = 500
_ALL = "backlogs"


class Listed(NamedTuple):
    backlog: Backlog
    last_turn: float  # when one of its jobs was last handed out, or else when it began
    item: Item


class DirectCalls(NamedTuple):
    """One caller's direct calls to a peer that has a backlog."""

    peer: str
    is_waiting: bool
    last_turn: float  # when one of them last got a slot


@dataclass(slots=True)
class BacklogOverview:
    listed: list[Listed] = field(default_factory=list)
    direct: list[DirectCalls] = field(default_factory=list)
    passed_over: set[str] = field(default_factory=set)  # positions not to hand out now
    handed_out: Counter[str] = field(default_factory=Counter)  # by each limit that they will use
    marked: Counter[str] = field(default_factory=Counter)  # jobs in `passed_over`, by backlog
    backing_off: Counter[str] = field(default_factory=Counter)  # by backlog

    def last_turn_at(self, peer: str) -> float | None:
        """When a job last had a turn at the peer. None if no job waits for it."""
        turns = (each.last_turn for each in self.listed if peer in each.backlog.peers)
        return max(turns, default=None)

    def is_due(self, calls: DirectCalls) -> bool:
        """Whether the peer's next free slot goes to these calls. They take turns with the jobs."""
        last_turn = self.last_turn_at(calls.peer)
        return calls.is_waiting and (last_turn is None or last_turn > calls.last_turn)


class BacklogStore:
    def __init__(self, table: Table, clock: Clock) -> None:
        self._table, self._clock = table, clock

    async def overview(self) -> BacklogOverview:
        overview = BacklogOverview()
        for item in await self._table.query(_ALL):
            kind, _, position = item.key.sk.partition("#")
            if kind == "list":
                overview.listed.append(Listed(_parse(item.data), float(item.labels["turn"]), item))
                continue
            if kind == "call":
                overview.direct.append(DirectCalls(*from_json(item.data)))
                continue
            backlog, *limits = item.data.decode().split("\n")
            overview.passed_over.add(position)
            overview.marked[backlog] += 1
            overview.handed_out.update(limits)
            overview.backing_off[backlog] += not limits
        return overview

    async def add(self, backlog: Backlog, place: Place, *, deadline: float) -> None:
        """Put a job in its backlog, unless it is there."""
        job = Item(_job_key(place), version=new_token(), expires_at=deadline)
        await self._table.put(job, if_version=None, sync=False)
        if not await self.is_listed(backlog.id):
            await self._list(backlog)

    async def is_listed(self, backlog_id: str) -> bool:
        return await self._table.get(_list_key(backlog_id)) is not None

    async def back_off(self, place: Place, *, until: float) -> None:
        mark = Item(_mark_key(place), place.backlog.encode(), new_token(), until)
        await self._table.put(mark, if_version=None, sync=False)

    async def hand_out(self, place: Place, limits: list[str]) -> bool:
        """Mark a job as on its way to a worker. False if another instance did so first."""
        data = "\n".join([place.backlog, *limits]).encode()
        mark = Item(_mark_key(place), data, new_token(), self._clock.now() + HANDED_OUT_S)
        return (await self._table.put(mark, if_version=None, sync=False)).applied

    async def hand_back(self, place: Place) -> None:
        await self._table.delete(_mark_key(place))

    async def remove(self, place: Place) -> None:
        await self._table.delete(_job_key(place))
        await self.hand_back(place)

    async def mark_direct(
        self, peer: str, caller: str, *, is_waiting: bool, had_turn: bool = False
    ) -> DirectCalls:
        """Record whether the caller has a direct call that waits for one of the peer's slots."""
        key, now = Key(_ALL, f"call#{peer}#{caller}"), self._clock.now()
        calls = DirectCalls(peer, is_waiting, 0)

        async def edit(stored: Item | None) -> Item | None:
            nonlocal calls
            before = DirectCalls(*from_json(stored.data)) if stored else calls
            calls = DirectCalls(peer, is_waiting, now if had_turn else before.last_turn)
            if stored and calls == before:
                return None
            return Item(key, to_json(calls), new_token(), now + CALL_WAIT_S)

        await update(self._table, key, edit, sync=False)
        return calls

    async def record_turn(self, listed: Listed, at: float) -> None:
        item = replace(listed.item, version=new_token(), labels={"turn": repr(at)})
        await self._table.put(item, if_version=listed.item.version, sync=False)

    async def oldest(self, backlog: Backlog, count: int, after: str | None = None) -> list[Place]:
        items = await self._table.query(f"backlog#{backlog.id}", limit=count, after=after)
        return [Place(backlog.id, item.key.sk) for item in items]

    async def depth(self, backlog: Backlog) -> int:
        total, after = 0, None
        while page := await self.oldest(backlog, PAGE, after):
            total, after = total + len(page), page[-1].position
            await asyncio.sleep(0)  # let calls in between the pages
        return total

    async def unlist(self, backlog: Backlog) -> None:
        """Forget a backlog that was found empty."""
        await self._table.delete(_list_key(backlog.id))
        if await self.oldest(backlog, 1):  # a job was added meanwhile, and saw it still listed
            await self._list(backlog)

    async def _list(self, backlog: Backlog) -> None:
        data, labels = write_json(backlog, exclude_none=True), {"turn": repr(self._clock.now())}
        item = Item(_list_key(backlog.id), data, new_token(), labels=labels)
        await self._table.put(item, if_version=None, sync=False)


@lru_cache(maxsize=4096)
def _parse(data: bytes) -> Backlog:
    return Backlog.model_validate(load_json(data))


def _list_key(backlog_id: str) -> Key:
    return Key(_ALL, f"list#{backlog_id}")


def _job_key(place: Place) -> Key:
    return Key(f"backlog#{place.backlog}", place.position)


def _mark_key(place: Place) -> Key:
    return Key(_ALL, f"job#{place.position}")
