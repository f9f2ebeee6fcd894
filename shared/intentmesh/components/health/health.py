"""Peers' health, shared by every instance: ranking, the draw, and what each attempt teaches.

No method on a call's path raises `StoreUnavailable`. It goes on from this instance's last copy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from pydantic import BaseModel

from intentmesh.components.health.in_flight import Flights, Seat
from intentmesh.components.health.store import HealthStore, Topic
from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.ports.storage import StoreUnavailable, Table, new_token
from intentmesh_core.balancing import quality
from intentmesh_core.balancing.breaker import NAMES, CircuitName
from intentmesh_core.balancing.peer_state import Standing
from intentmesh_core.balancing.reports import HealthReport, Report, State, received
from intentmesh_core.balancing.samples import Ending, skill_tag
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.balancing.selection import Choice, Entry, Plan, Ranking
from intentmesh_core.balancing.verdict import judge
from intentmesh_core.balancing.view import PeerView
from intentmesh_core.catalogue.config import BreakerSettings, Router
from intentmesh_core.model.outcomes import Outcome

Rule = Callable[[Standing], Standing | None]

CHECK_TTL_S = 150.0  # outlasts one missed round of scheduled checks


class PeerStatus(BaseModel, defer_build=True):
    peer: str
    health: float  # the share of successes in `calls`
    latency_ms: int  # their mean, over all skills
    circuit: CircuitName
    state: State
    in_flight: int
    calls: int  # in its record: 20 at most
    retry_after_s: float | None  # until its breaker's cooldown and its own Retry-After have passed
    last_seen: float | None  # its newest success or report, in seconds since the epoch


@dataclass(slots=True)
class Pick:
    """One attempt at one peer. End it with `finish` or `abandon`; a second ending does nothing."""

    peer: str
    timeout_s: float
    choice: Choice
    seat: Seat
    breaker: BreakerSettings
    short_deadline: bool
    holder: str  # set for a probe or a trial
    ended: bool = False


class Draw(NamedTuple):
    ranking: Ranking
    pick: Pick | None


class HealthBook:
    def __init__(
        self, table: Table, clock: Clock, rng: Random, background: Background, telemetry: Telemetry
    ) -> None:
        self._clock, self._rng = clock, rng
        self._background, self._telemetry = background, telemetry
        self._store = HealthStore(table, clock, background, telemetry)
        self._flights = Flights(self._store, clock, rng, background)

    def prefetch(self, contenders: Sequence[Contender]) -> None:
        self._store.start_reading(_topics(contenders))

    async def rank(self, contenders: Sequence[Contender], router: Router) -> Ranking:
        await self._store.refresh(_topics(contenders))
        return Plan(self._entries(contenders, router), router, self._clock.now()).ranking()

    async def draw(
        self,
        contenders: Sequence[Contender],
        router: Router,
        *,
        deadline: float,
        attempt: int,
        can_repeat: bool,
        after_timeout: bool,
        short_deadline: bool,
    ) -> Draw:
        within_s = max(0.01, (deadline - self._clock.now()) / 2)
        await self._store.refresh(_topics(contenders), within_s=within_s)
        for contender in contenders:
            await self._trip(contender.peer, router.breaker)
        lost: list[str] = []
        reread = False
        while True:
            now, entries = self._clock.now(), self._entries(contenders, router)
            # A race that was lost shows in the copy, so a second loss is rare: it ends the tries.
            gone = {peer for peer in lost if lost.count(peer) > 1}
            plan = Plan(
                entries, router, now, attempt=attempt, after_timeout=after_timeout, lost=gone
            )
            choice = plan.choose(self._rng, max(0, deadline - now), can_repeat=can_repeat)
            if choice is None:
                # Slots and probes come free within a call's time, which may be far below a second.
                passing = [(peer, None) for peer, bar in plan.bars.items() if bar.fleeting]
                if reread or not passing:
                    return Draw(plan.ranking(), None)
                await self._store.read(passing)
                reread = True
            elif pick := await self._take(choice, router.breaker, short_deadline):
                return Draw(plan.ranking(), pick)
            else:
                lost.append(choice.option.contender.peer)

    async def finish(
        self,
        pick: Pick,
        outcome: Outcome,
        *,
        seconds: float,
        caller: str,
        retry_after_s: float | None,
    ) -> None:
        if pick.ended:
            return
        pick.ended = True
        peer, contender, now = pick.peer, pick.choice.option.contender, self._clock.now()
        view = self._store.view(peer)
        judged = judge(pick.choice, view, outcome, seconds, now, short_deadline=pick.short_deadline)
        # Silence that does not count still leaves work on the peer, which the draw should see.
        linger = outcome == "timeout" and not judged.failed and contender.max_concurrency is None
        await self._flights.land(pick.seat, judged.note, outcome, linger=linger)

        rest_s = (retry_after_s or 0) if outcome in ("busy", "unavailable") else 0
        if view.standing.rested(rest_s, now):
            await self._try(peer, lambda held: held.rested(rest_s, now))
        if pick.holder:
            await self._try(peer, lambda held: judged.settle(held, pick.holder, pick.breaker, now))
        if judged.failed:
            if self._store.shards > 1 and view.standing.circuit.phase == "closed":
                await self._store.read([(peer, None)])  # the other shards may end or extend the run
            await self._trip(peer, pick.breaker)
        if judged.ending == Ending.MISMATCH:
            await self._mismatch(contender, caller)

    async def abandon(self, pick: Pick) -> None:
        if pick.ended:
            return
        pick.ended = True
        await self._flights.land(pick.seat, None)
        await self._release(pick.peer, pick.holder)

    async def status(self, peer_ids: Sequence[str], router: Router) -> list[PeerStatus]:
        await self._store.refresh([(peer, None) for peer in peer_ids])
        now = self._clock.now()
        return [_status(peer, self._view(peer, router.breaker, now), now) for peer in peer_ids]

    async def report(self, report: HealthReport) -> bool:
        """Keep a peer's own report. False if it was late or a duplicate."""
        now = self._clock.now()
        kept = received(report, now)
        return await self._change(report.peer, lambda held: held.told(kept, now))

    async def checked(self, peer: str, state: State, *, at: float) -> None:
        """Keep the result of a scheduled check that began at `at`."""
        check = Report(state, at, at, at + CHECK_TTL_S)
        await self._change(peer, lambda held: held.found(check, self._clock.now()))

    async def reset_breaker(self, peer: str) -> None:
        await self._store.read([(peer, None)])
        now = self._clock.now()
        since = self._store.view(peer).record.next_stamp(now)
        await self._change(peer, lambda held: held.reset(since, now))

    async def vote(self, peer: str, skill: str, caller: str, score: float) -> None:
        now = self._clock.now()
        await self._store.change_opinions(
            peer, skill, lambda held: quality.voted(held, caller, score, now)
        )

    def _view(self, peer: str, breaker: BreakerSettings, now: float) -> PeerView:
        """A breaker is open once the record calls for it, whether or not that is written yet."""
        view = self._flights.view(peer, now)
        tripped = view.standing.tripped(view.record, breaker, now)
        return view._replace(standing=tripped) if tripped else view

    def _entries(self, contenders: Sequence[Contender], router: Router) -> list[Entry]:
        now, evidence = self._clock.now(), self._store.evidence
        return [
            Entry(each, self._view(each.peer, router.breaker, now), evidence(each.peer, each.skill))
            for each in contenders
        ]

    async def _take(
        self, choice: Choice, breaker: BreakerSettings, short_deadline: bool
    ) -> Pick | None:
        """None if another call took the probe or the last slot first."""
        peer, role, holder = choice.option.contender.peer, choice.option.role, ""
        if role != "call":
            holder, now = new_token(6), self._clock.now()
            wait_s = choice.hold_s(breaker)
            if not await self._try(peer, lambda held: held.tested(role, holder, now, wait_s)):
                return None
        seat = await self._flights.board(choice)
        if seat is None:
            await self._release(peer, holder)
            return None
        return Pick(peer, choice.timeout_s, choice, seat, breaker, short_deadline, holder)

    async def _release(self, peer: str, holder: str) -> None:
        if holder:
            await self._try(peer, lambda held: held.settled("release", holder, self._clock.now()))

    async def _trip(self, peer: str, breaker: BreakerSettings) -> None:
        standing, record, *_ = self._store.view(peer)
        if standing.tripped(record, breaker, now := self._clock.now()):
            await self._try(peer, lambda held: held.tripped(record, breaker, now))

    async def _mismatch(self, contender: Contender, caller: str) -> None:
        fit = self._store.view(contender.peer).record.fit(skill_tag(contender.skill))
        score = quality.mismatch_score(contender.quality, fit)
        try:
            await self.vote(contender.peer, contender.skill, caller, score)
        except StoreUnavailable as error:
            self._store.missed(error)

    async def _try(self, peer: str, rule: Rule) -> bool:
        """Change a standing for every instance or, while the store is down, for this one."""
        try:
            return await self._change(peer, rule)
        except StoreUnavailable as error:
            self._store.missed(error)
        if standing := rule(self._store.view(peer).standing):
            self._store.assume(peer, standing)
        return standing is not None

    async def _change(self, peer: str, rule: Rule) -> bool:
        changed = await self._store.change_standing(peer, rule)
        if changed is None:
            return False
        was_closed, is_closed = (standing.circuit.phase == "closed" for standing in changed)
        if was_closed != is_closed:  # only the one writer whose change applied gets here
            event = "breaker_closed" if is_closed else "breaker_opened"
            self._background.spawn(self._telemetry.announce(event, peer=peer))
        return True


def _topics(contenders: Sequence[Contender]) -> list[Topic]:
    return [(each.peer, skill) for each in contenders for skill in (None, each.skill)]


def _status(peer: str, view: PeerView, now: float) -> PeerStatus:
    standing, record, *_ = view
    phase = standing.circuit.phase_at(now)
    wait_s = max(standing.circuit.until if phase == "open" else 0, standing.rest_until) - now
    return PeerStatus(
        peer=peer,
        health=round(record.health, 4),
        latency_ms=record.mean_ms,
        circuit=NAMES[phase],
        state=standing.state_at(now),
        in_flight=view.in_flight(now),
        calls=len(record.notes),
        retry_after_s=round(wait_s, 3) if wait_s > 0 else None,
        last_seen=max(record.answered_at, standing.reported.at) or None,
    )
