"""One round of handing out jobs: which waiting jobs fit in the room that peers have now.

Callers take turns, and the one that has waited longest for a turn goes first. Within a caller's
turn, its oldest job goes first. A backlog whose peers are full is passed over, so it holds up no
other. A slot is kept free for a direct call whose turn it is.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from intentmesh.components.backlog.backlog import Place, Screened
from intentmesh.components.backlog.share import WorkerShare
from intentmesh.components.backlog.store import BacklogOverview, BacklogStore, Listed
from intentmesh.components.health.health import HealthTracker
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.catalogue.catalogue import Catalogue

JOBS_PER_ROUND = 20  # a round that fills up is followed by another


class BacklogTurn(NamedTuple):
    place: Place
    limits: list[str]  # the peer and the pool of workers whose room it is expected to use


@dataclass(slots=True)
class _Waiting:
    """A backlog during the round. Its room and its jobs are read only when its turn comes."""

    listed: Listed
    screened: Screened
    pool: str | None
    last_turn: float
    room: dict[str, float] | None = None
    jobs: deque[Place] | None = None
    rivals: list["_Waiting"] = field(default_factory=list)  # its caller's, for the same peers


class Round:
    def __init__(
        self,
        store: BacklogStore,
        health: HealthTracker,
        share: WorkerShare,
        catalogue: Catalogue,
        overview: BacklogOverview,
    ) -> None:
        self._store, self._health, self._overview = store, health, overview
        self._share = share
        self._router, self._used = catalogue.router, overview.handed_out.copy()
        self._used.update(calls.peer for calls in overview.direct if overview.is_due(calls))
        self._waiting: list[_Waiting] = []
        by_caller: dict[str, list[_Waiting]] = {}
        for listed in overview.listed:
            backlog, screened = listed.backlog, listed.backlog.screen(catalogue)
            if screened.hold is None:
                pool = share.pool(backlog.caller, screened.offers)
                self._waiting.append(_Waiting(listed, screened, pool, listed.last_turn))
                by_caller.setdefault(backlog.caller, []).append(self._waiting[-1])
        for one in self._waiting:
            backlog = one.listed.backlog
            others = (other for other in by_caller[backlog.caller] if other is not one)
            one.rivals = [one, *(o for o in others if backlog.competes_with(o.listed.backlog))]

    async def choose(self, now: float) -> list[BacklogTurn]:
        peers = {peer.id for one in self._waiting for peer, _ in one.screened.offers}
        await self._health.read_load([*peers, *{one.pool for one in self._waiting if one.pool}])
        turns: list[BacklogTurn] = []
        line = deque(sorted(self._waiting, key=lambda one: max(r.last_turn for r in one.rivals)))
        while line and len(turns) < JOBS_PER_ROUND:
            first = line.popleft()
            ready = [
                (jobs[0].position, jobs, one)
                for one in first.rivals
                if (jobs := await self._startable(one))
            ]
            if not ready:
                continue
            _, jobs, one = min(ready, key=lambda each: each[0])
            turns.append(self._take_room(one, jobs.popleft()))
            # Keep turns in order, even within one instant or on a clock that is behind.
            one.last_turn = max(now, *(other.last_turn + 1e-6 for other in self._waiting))
            line.append(first)
            line = deque(sorted(line, key=lambda one: max(r.last_turn for r in one.rivals)))
        is_shared = len(self._waiting) > 1 or self._overview.direct
        for one in self._waiting if is_shared else ():
            if one.last_turn != one.listed.last_turn:
                await self._store.record_turn(one.listed, one.last_turn)
        return turns

    async def _startable(self, one: _Waiting) -> deque[Place] | None:
        """The backlog's next jobs, if the first of them can start."""
        backlog, overview = one.listed.backlog, self._overview
        free = await self._free(one)
        if free <= 0:
            return None
        if one.jobs is None:
            count = int(min(free, JOBS_PER_ROUND)) + overview.marked[backlog.id]
            oldest = await self._store.oldest(backlog, count)
            one.jobs = deque(job for job in oldest if job.position not in overview.passed_over)
            if not oldest:
                await self._store.unlist(backlog)
        return one.jobs

    async def _free(self, one: _Waiting) -> float:
        """How many more of the backlog's jobs can start."""
        offers = one.screened.offers
        if not offers:  # policy refuses its jobs, and a worker has only to end them
            return math.inf
        if one.room is None:
            if not any(self._left(peer.id, peer.max_concurrency) > 0 for peer, _ in offers):
                return 0  # this saves ranking the peers for every backlog in a long line
            contenders = [Contender.of(offer) for offer in offers]
            one.room = await self._health.room(contenders, self._router, one.listed.backlog.caller)
        free = sum(max(0, room - self._used[peer]) for peer, room in one.room.items())
        if one.pool:
            free = min(free, self._left(one.pool, self._share.size))
        # Keep the room of jobs that are backing off, or each of the rest would be turned away too.
        return free - self._overview.backing_off[one.listed.backlog.id]

    def _left(self, name: str, limit: int | None) -> float:
        return (
            math.inf if limit is None else limit - self._health.in_flight(name) - self._used[name]
        )

    def _take_room(self, one: _Waiting, place: Place) -> BacklogTurn:
        room = one.room or {"-": 0}
        peer = max(room, key=lambda name: room[name] - self._used[name])
        limits = [peer, one.pool] if one.pool else [peer]
        self._used.update(limits)
        return BacklogTurn(place, limits)
