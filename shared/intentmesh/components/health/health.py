"""Peers' health, shared by every instance: ranks peers, draws one, and records the outcome.

An attempt calls `draw`, and then `finish` or `abandon`. None of those raises `StoreUnavailable`:
while the store is down, they work from this instance's cache.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

from intentmesh.components.health.in_flight import InFlightTracker, Slot
from intentmesh.components.health.status import PeerStatus, status_of
from intentmesh.components.health.store import HealthStore, ReadKey
from intentmesh.ports.runtime import Background, Clock, Telemetry
from intentmesh.ports.storage import StoreUnavailable, Table, new_token
from intentmesh_core.balancing import quality
from intentmesh_core.balancing.assessment import assess
from intentmesh_core.balancing.peer_state import PeerState
from intentmesh_core.balancing.reports import HealthReport, ReportedState, StoredReport, to_stored
from intentmesh_core.balancing.samples import SampleKind
from intentmesh_core.balancing.scoring import Contender
from intentmesh_core.balancing.selection import ObservedPeer, PeerChoice, PeerRanking, PeerSelector
from intentmesh_core.balancing.snapshot import PeerSnapshot
from intentmesh_core.catalogue.config import BreakerSettings, Router
from intentmesh_core.model.outcomes import Outcome

# Returns the new state, or None if there is nothing to change.
StateChange = Callable[[PeerState], PeerState | None]

CHECK_TTL_S = 150.0  # outlasts one missed round of scheduled checks


@dataclass(slots=True)
class Pick:
    """One attempt at one peer. End it with `finish` or `abandon`; a second call does nothing."""

    peer: str
    choice: PeerChoice
    slot: Slot
    breaker: BreakerSettings
    short_deadline: bool
    caller: str
    probe_token: str  # empty unless the attempt is a probe or a trial
    ended: bool = False
    counted_as_hung: bool = False

    @property
    def holds_up_others(self) -> bool:
        """Whether it has one of a limited number of slots, or the one probe."""
        return self.choice.peer.contender.max_concurrency is not None or bool(self.probe_token)


class Draw(NamedTuple):
    ranking: PeerRanking
    pick: Pick | None  # None when no peer can take the attempt


class HealthTracker:
    def __init__(
        self, table: Table, clock: Clock, rng: Random, background: Background, telemetry: Telemetry
    ) -> None:
        self._clock, self._rng = clock, rng
        self._background, self._telemetry = background, telemetry
        self._store = HealthStore(table, clock, background, telemetry)
        self._in_flight = InFlightTracker(self._store, clock, rng, background)
        self.on_slot_freed: Callable[[], None] = lambda: None  # a job may be waiting for it

    def prefetch(self, contenders: Sequence[Contender]) -> None:
        """Start the reads that `draw` will need, so that they overlap other work."""
        self._store.start_reading(_read_keys(contenders))

    async def rank(
        self, contenders: Sequence[Contender], router: Router, caller: str
    ) -> PeerRanking:
        """Rank the peers as a first attempt would, and write nothing."""
        await self._store.refresh(_read_keys(contenders))
        observed = self._observe(contenders, router, caller)
        return PeerSelector(observed, router, self._clock.now()).ranking()

    async def room(
        self, contenders: Sequence[Contender], router: Router, caller: str
    ) -> dict[str, float]:
        """How many more calls each peer can take from the caller now, if it can take any."""
        await self._store.refresh(_read_keys(contenders))
        observed = self._observe(contenders, router, caller)
        return PeerSelector(observed, router, self._clock.now()).room()

    async def read_load(self, names: Sequence[str]) -> None:
        """Read these peers or pools now, to see the slots that other instances have freed."""
        await self._store.read([(name, None) for name in names])

    def in_flight(self, name: str) -> int:
        """The calls at a peer, or the slots held in a pool, as last read."""
        return self._store.snapshot(name).in_flight(self._clock.now())

    @asynccontextmanager
    async def slot_in(self, pool: str, limit: int, *, until: float) -> AsyncIterator[bool]:
        """Hold one of a pool's slots, which all instances share. False if the pool is full."""
        slot = await self._in_flight.acquire_within(
            pool, limit, max(0, until - self._clock.now()), 0
        )
        try:
            yield slot is not None
        finally:
            if slot:
                await self._in_flight.release(slot, None)
                self.on_slot_freed()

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
        caller: str,
    ) -> Draw:
        """Choose a peer for one attempt, and count the attempt as in flight there.

        Args:
            attempt: How many attempts the request has already had.
            can_repeat: Whether the work may also go to another peer if this attempt is slow.
            after_timeout: Whether an earlier attempt timed out, so that retry budgets apply.
            short_deadline: Whether the caller allowed less than the default time. A timeout then
                counts against the peer only if the attempt was long enough to be fair.
        """
        within_s = max(0.01, (deadline - self._clock.now()) / 2)
        await self._store.refresh(_read_keys(contenders), within_s=within_s)
        for contender in contenders:
            await self._trip_if_due(contender.peer, router.breaker, caller)
        races_lost: Counter[str] = Counter()
        has_reread = False
        while True:
            now, observed = self._clock.now(), self._observe(contenders, router, caller)
            # Exclude a peer after two lost races for its slot or probe, so that this loop ends.
            # The first loss updates the cache, so a second is rare.
            taken = {peer for peer, losses in races_lost.items() if losses > 1}
            selector = PeerSelector(
                observed, router, now, attempt=attempt, after_timeout=after_timeout, taken=taken
            )
            choice = selector.choose(self._rng, max(0, deadline - now), can_repeat=can_repeat)
            if choice is None:
                # Read the busy peers once more before giving up. A slot or a probe comes free when
                # one call ends, which may have happened since the cache was filled.
                busy = [peer for peer, cause in selector.exclusions.items() if cause.is_transient]
                if has_reread or not busy:
                    return Draw(selector.ranking(), None)
                await self._store.read([(peer, None) for peer in busy])
                has_reread = True
            elif pick := await self._acquire(choice, router.breaker, short_deadline, caller):
                return Draw(selector.ranking(), pick)
            else:
                races_lost[choice.peer.id] += 1

    async def finish(
        self,
        pick: Pick,
        outcome: Outcome,
        *,
        seconds: float,
        caller: str,
        retry_after_s: float | None,
    ) -> None:
        """End an attempt that was made: free its slot, and update the peer's health."""
        if pick.ended:
            return
        pick.ended = True
        peer, contender, now = pick.peer, pick.choice.peer.contender, self._clock.now()
        snapshot = self._store.snapshot(peer)
        assessment = assess(
            pick.choice,
            snapshot.seen_by(caller, now),
            outcome,
            seconds,
            now,
            short_deadline=pick.short_deadline,
            caller=caller,
        )
        # Keep counting a call whose timeout was too short to be a failure. The peer is still
        # working on it, and the draw should see that load.
        keep_counted = (
            outcome == "timeout" and not assessment.failed and contender.max_concurrency is None
        )
        sample = None if pick.counted_as_hung and assessment.failed else assessment.sample
        await self._in_flight.release(pick.slot, sample, outcome, keep_counted=keep_counted)

        pause_s = (retry_after_s or 0) if outcome in ("busy", "unavailable") else 0
        if snapshot.state.with_retry_after(pause_s, now, caller):
            await self._update_or_cache(
                peer, lambda state: state.with_retry_after(pause_s, now, caller)
            )
        if token := pick.probe_token:
            await self._update_or_cache(
                peer, lambda state: assessment.end_probe(state, token, pick.breaker, now)
            )
        if assessment.failed:
            if self._store.shards > 1 and snapshot.state.circuit.phase == "closed":
                # Read the other shards, whose samples may end or extend the run of failures.
                await self._store.read([(peer, None)])
            await self._trip_if_due(peer, pick.breaker, caller)
        if pick.holds_up_others:
            self.on_slot_freed()
        if assessment.kind == SampleKind.MISMATCH:
            await self._vote_on_mismatch(contender, caller)
        self._store.snapshot(peer).window.latency(contender.skill)  # cached for the next draw

    async def add_sample(
        self, pick: Pick, outcome: Literal["ok", "timeout"], seconds: float
    ) -> None:
        """Record what an attempt shows apart from its end: that it hangs, or a late success."""
        peer, now, caller = pick.peer, self._clock.now(), pick.caller
        pick.counted_as_hung = outcome == "timeout"
        seen = self._store.snapshot(peer).seen_by(caller, now)
        assessment = assess(
            pick.choice, seen, outcome, seconds, now, short_deadline=False, caller=caller
        )
        if assessment.sample is None:
            return
        try:
            await self._store.add(peer, pick.slot.shard, {}, sample=assessment.sample.pack())
        except StoreUnavailable as error:
            self._store.log_unavailable(error)
        await self._trip_if_due(peer, pick.breaker, caller)

    async def abandon(self, pick: Pick) -> None:
        """End an attempt without an outcome: free its slot and probe, and record no sample."""
        if pick.ended:
            return
        pick.ended = True
        await self._in_flight.release(pick.slot, None)
        await self._release_probe(pick.peer, pick.probe_token, pick.caller)
        if pick.holds_up_others:
            self.on_slot_freed()

    async def status(self, peer_ids: Sequence[str], router: Router) -> list[PeerStatus]:
        await self._store.refresh([(peer, None) for peer in peer_ids])
        now = self._clock.now()
        return [
            status_of(peer, self._snapshot(peer, router.breaker, now, None), router.breaker, now)
            for peer in peer_ids
        ]

    async def report(self, report: HealthReport) -> bool:
        """Store a peer's own report. False if it was late or a duplicate."""
        now = self._clock.now()
        stored = to_stored(report, now)
        return await self._update(report.peer, lambda state: state.with_report(stored, now))

    async def record_check(
        self, peer: str, result: ReportedState, *, at: float, cause: str = ""
    ) -> None:
        """Store the result of a scheduled check that began at `at`."""
        check = StoredReport(result, observed_at=at, at=at, until=at + CHECK_TTL_S, cause=cause)
        await self._update(peer, lambda state: state.with_check(check, self._clock.now()))

    async def reset_breaker(self, peer: str) -> None:
        await self._store.read([(peer, None)])
        now = self._clock.now()
        window_start_us = self._store.snapshot(peer).window.next_timestamp_us(now)
        await self._update(peer, lambda state: state.with_breaker_reset(window_start_us, now))

    async def vote(self, peer: str, skill: str, caller: str, score: float) -> None:
        now = self._clock.now()
        await self._store.update_opinions(
            peer, skill, lambda opinions: quality.with_vote(opinions, caller, score, now)
        )

    def _snapshot(
        self, peer: str, breaker: BreakerSettings, now: float, caller: str | None
    ) -> PeerSnapshot:
        """The peer now. Its breaker shows as open after enough failures, even before the write."""
        snapshot = self._in_flight.snapshot(peer, now)
        tripped = snapshot.state.with_breaker_tripped(snapshot.window, breaker, now, caller or "")
        return (snapshot._replace(state=tripped) if tripped else snapshot).seen_by(caller, now)

    def _observe(
        self, contenders: Sequence[Contender], router: Router, caller: str
    ) -> list[ObservedPeer]:
        now = self._clock.now()
        return [
            ObservedPeer(
                contender,
                self._snapshot(contender.peer, router.breaker, now, caller),
                self._store.votes(contender.peer, contender.skill),
            )
            for contender in contenders
        ]

    async def _acquire(
        self, choice: PeerChoice, breaker: BreakerSettings, short_deadline: bool, caller: str
    ) -> Pick | None:
        """Take a slot, and the probe if this is one. None if another call took either first."""
        peer, role, token = choice.peer.id, choice.peer.role, ""
        if role != "call":
            token, now, lease_s = new_token(6), self._clock.now(), choice.probe_lease_s(breaker)
            started = await self._update_or_cache(
                peer, lambda state: state.with_probe_started(role, token, now, lease_s, caller)
            )
            if not started:
                return None
        slot = await self._in_flight.acquire(choice)
        if slot is None:
            await self._release_probe(peer, token, caller)
            return None
        return Pick(peer, choice, slot, breaker, short_deadline, caller, token)

    async def _release_probe(self, peer: str, token: str, caller: str) -> None:
        if token:
            await self._update_or_cache(
                peer,
                lambda state: state.with_probe_ended(
                    "release", token, self._clock.now(), caller=caller
                ),
            )

    async def _trip_if_due(self, peer: str, breaker: BreakerSettings, caller: str) -> None:
        snapshot, now = self._store.snapshot(peer), self._clock.now()
        if snapshot.state.with_breaker_tripped(snapshot.window, breaker, now, caller):
            await self._update_or_cache(
                peer,
                lambda state: state.with_breaker_tripped(snapshot.window, breaker, now, caller),
            )

    async def _vote_on_mismatch(self, contender: Contender, caller: str) -> None:
        match_rate = self._store.snapshot(contender.peer).window.schema_match_rate(contender.skill)
        score = quality.mismatch_score(contender.quality, match_rate)
        try:
            await self.vote(contender.peer, contender.skill, caller, score)
        except StoreUnavailable as error:
            self._store.log_unavailable(error)

    async def _update_or_cache(self, peer: str, change: StateChange) -> bool:
        """Like `_update`, but while the store is down, change the state for this instance only."""
        try:
            return await self._update(peer, change)
        except StoreUnavailable as error:
            self._store.log_unavailable(error)
        if state := change(self._store.snapshot(peer).state):
            self._store.cache_state(peer, state)
        return state is not None

    async def _update(self, peer: str, change: StateChange) -> bool:
        """Change the peer's state for every instance. False if there was nothing to change."""
        changed = await self._store.update_state(peer, change)
        if changed is None:
            return False
        # Each change is announced once, because only one writer's change applies.
        for event, detail in _breaker_events(*changed):
            self._background.spawn(self._telemetry.announce(event, peer=peer, **detail))
        return True


def _breaker_events(before: PeerState, after: PeerState) -> list[tuple[str, dict[str, str]]]:
    """The event for each breaker that opened or closed. One for the shared breaker covers all."""
    was_closed, is_closed = before.circuit.phase == "closed", after.circuit.phase == "closed"
    if was_closed != is_closed:
        return [("breaker_closed" if is_closed else "breaker_opened", {})]
    was_barred, is_barred = set(before.barred_callers), set(after.barred_callers)
    return [
        ("breaker_opened" if caller in is_barred else "breaker_closed", {"caller": caller})
        for caller in (sorted(was_barred ^ is_barred) if is_closed else ())
    ]


def _read_keys(contenders: Sequence[Contender]) -> list[ReadKey]:
    return [(each.peer, skill) for each in contenders for skill in (None, each.skill)]
