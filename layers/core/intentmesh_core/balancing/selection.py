"""Who can take a request, in what order, and with what chance of being drawn."""

import math
from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple

from intentmesh_core.balancing.load import MARGIN_S
from intentmesh_core.balancing.quality import Evidence
from intentmesh_core.balancing.samples import WINDOW, skill_tag
from intentmesh_core.balancing.scoring import Contender, Parts, latency_part, score
from intentmesh_core.balancing.timing import Pace, attempt_timeout, pace, within_retry_budget
from intentmesh_core.balancing.view import Option, PeerView
from intentmesh_core.balancing.weights import odds
from intentmesh_core.catalogue.config import BreakerSettings, Router
from intentmesh_core.model.answer import Candidate, Exclusion


class Entry(NamedTuple):
    contender: Contender
    view: PeerView
    evidence: Evidence


class Ranking(NamedTuple):
    candidates: list[Candidate]
    excluded: list[Exclusion]
    retry_after_s: float | None  # when the first exclusion that passes by itself will have


class Bar(NamedTuple):
    """Why a peer is not a candidate."""

    code: str
    reason: str
    wait_s: float | None = None

    @property
    def fleeting(self) -> bool:
        """Whether the end of one call may lift it."""
        return self.code in ("probing", "at_capacity")


class Choice(NamedTuple):
    option: Option
    pace: Pace
    timeout_s: float

    def hold_s(self, breaker: BreakerSettings) -> float:
        """How long this probe or trial keeps out the next."""
        if self.option.role == "trial":
            return breaker.open_s
        return self.pace.tracked_s(self.timeout_s) + MARGIN_S


class Plan:
    """The choice for one attempt, made from what one instance has seen."""

    def __init__(
        self,
        entries: Sequence[Entry],
        router: Router,
        now: float,
        *,
        attempt: int = 0,
        after_timeout: bool = False,
        lost: Collection[str] = (),
    ) -> None:
        """`lost` names the peers whose last slot or probe another call has just taken."""
        self._router, self._now, self._attempt = router, now, attempt
        self._pool = _scored(entries, router)
        self.bars: dict[str, Bar] = {}
        routable, probes, low = [], [], []
        for option in self._pool:
            if bar := _bar(option, now, after_timeout):
                self.bars[option.contender.peer] = bar
            elif option.contender.peer in lost:
                self.bars[option.contender.peer] = Bar("taken", "Another call took its turn.", 1)
            elif option.view.standing.circuit.phase != "closed":
                option.role = "probe"
                probes.append(option)
            elif option.score < router.min_confidence_threshold:
                low.append(option)
            else:
                routable.append(option)
        self._closed = routable[: router.max_peer_candidates]
        test = self._probe(probes) or self._trial(low, routable)
        self.options = self._listed(test, routable, probes)
        self._busy = 0.0
        if test:
            test.chance = 1
        elif self._closed:
            chances, self._busy = odds(self._closed, router, now, retry=attempt > 0)
            for option, chance in zip(self._closed, chances, strict=True):
                option.chance = chance

    def choose(self, rng: Random, left_s: float, *, can_repeat: bool) -> Choice | None:
        if not self.options:
            return None
        [option] = rng.choices(self.options, [option.chance for option in self.options])
        own = pace(option, self._pool)
        if not can_repeat or self._attempt + 1 >= self._router.max_attempts:
            return Choice(option, own, left_s)
        others = [
            other
            for other in self._pool
            if other is not option and self._could_follow(other) and within_retry_budget(other)
        ]
        return Choice(option, own, attempt_timeout(own, others, left_s, self._busy))

    def ranking(self) -> Ranking:
        candidates = [
            Candidate(
                peer=option.contender.peer,
                score=option.score,
                parts=option.parts._asdict(),
                chance=round(option.chance, 4),
                in_flight=option.view.in_flight(self._now),
                cost_usd=option.contender.cost_usd,
            )
            for option in self.options
        ]
        excluded = [
            Exclusion(peer=peer, code=bar.code, reason=bar.reason)
            for peer, bar in self.bars.items()
        ]
        waits = [bar.wait_s for bar in self.bars.values() if bar.wait_s is not None]
        return Ranking(candidates, excluded, min(waits, default=None))

    def _could_follow(self, option: Option) -> bool:
        bar = self.bars.get(option.contender.peer)
        return bar is None or bar.code == "beyond_limit"

    def _best_case(self, option: Option) -> float:
        """The score that a peer would have if its record began anew."""
        return score(Parts(1, 1, option.parts.quality, option.parts.trust), self._router.weights)

    def _can_pass(self, option: Option) -> bool:
        return self._best_case(option) >= self._router.min_confidence_threshold

    def _probe(self, probes: list[Option]) -> Option | None:
        """A half-open peer takes a first attempt, or any attempt that has no other peer."""
        for option in sorted(probes, key=lambda each: each.view.standing.circuit.until):
            due = self._attempt == 0 and option.view.standing.circuit.until <= self._now
            if (due or not self._closed) and self._can_pass(option):
                return option
        return None

    def _trial(self, low: list[Option], routable: list[Option]) -> Option | None:
        """A peer that only its record keeps from all traffic gets one call after `open_s`."""
        served = 1 if self._router.selection == "best" else self._router.max_peer_candidates
        unserved = [*routable[served:], *low]
        if not unserved or (self._attempt and routable):
            return None
        if len(routable) >= served:
            last = routable[served - 1]
            bar = (-self._best_case(last), last.contender.peer)
            unserved = [o for o in unserved if (-self._best_case(o), o.contender.peer) < bar]
        # A peer that was merely slow also waits for the leader to serve a window of calls.
        leader = routable[0].view.record.notes if routable else None
        called_at = max((option.view.record.called_at for option in unserved), default=0)
        turn = leader is None or (len(leader) == WINDOW and leader[-1].at > called_at)
        for option in sorted(unserved, key=lambda each: each.view.record.called_at):
            record = option.view.record
            if record.notes and (turn or record.health < 1) and self._trial_wait_s(option) == 0:
                option.role = "trial"
                return option
        return None

    def _trial_wait_s(self, option: Option) -> float | None:
        if not self._can_pass(option):
            return None
        idle_until = option.view.record.called_at + self._router.breaker.open_s
        return max(0, max(idle_until, option.view.standing.circuit.until) - self._now)

    def _listed(
        self, test: Option | None, routable: list[Option], probes: list[Option]
    ) -> list[Option]:
        """The candidates in order of score. Every other peer gets its reason."""
        limit, least = self._router.max_peer_candidates, self._router.min_confidence_threshold
        waiting = [option for option in probes if self._can_pass(option)]
        kept: dict[str, Option] = {}
        for option in (*([test] if test else []), *routable, *waiting):
            if len(kept) == limit:
                break
            kept[option.contender.peer] = option
        beyond = Bar("beyond_limit", f"It is not among the best {limit} (max_peer_candidates).")
        for option in self._pool:
            peer = option.contender.peer
            if peer in kept or peer in self.bars:
                continue
            self.bars[peer] = beyond
            if option.score < least:
                reason = f"Its score, {option.score}, is below min_confidence_threshold ({least})."
                self.bars[peer] = Bar("low_score", reason, self._trial_wait_s(option))
        return [option for option in self._pool if option.contender.peer in kept]


def _scored(entries: Sequence[Entry], router: Router) -> list[Option]:
    """Best first, and by id among equals."""
    speeds = [view.record.speed(skill_tag(contender.skill)) for contender, view, _ in entries]
    known = [speed.mean_ms for speed in speeds if speed.successes]
    pool_ms = sum(known) // len(known) if known else 0
    options = []
    for (contender, view, evidence), speed in zip(entries, speeds, strict=True):
        # A peer whose record is full of its other skills is taken to be as fast as its rivals.
        ms = pool_ms if view.record.successes and not speed.successes else speed.mean_ms
        quality = evidence.quality(contender.quality)
        parts = Parts(view.record.health, latency_part(ms), quality, contender.trust)
        options.append(Option(contender, view, speed, parts, score(parts, router.weights)))
    options.sort(key=lambda option: (-option.score, option.contender.peer))
    return options


def _bar(option: Option, now: float, after_timeout: bool) -> Bar | None:
    standing = option.view.standing
    report, circuit = standing.report_at(now), standing.circuit
    state, phase = report.state_at(now), circuit.phase_at(now)
    if state in ("draining", "down"):
        source = "It reports that it is" if report is standing.reported else "Its health URL is"
        return Bar(state, f"{source} {state}.", report.until - now)
    if phase == "open":
        wait_s = max(circuit.until, standing.rest_until) - now
        reason = f"Its circuit breaker is open; the next probe is in {math.ceil(wait_s)} s."
        return Bar("circuit_open", reason, wait_s)
    if phase == "probing":
        reason = "Its circuit breaker is half open, and the one probe is in flight."
        return Bar("probing", reason, _one_call_s(option, circuit.until - now))
    if (wait_s := standing.rest_until - now) > 0:
        return Bar("retry_after", f"It asked for no calls for {math.ceil(wait_s)} s more.", wait_s)
    limit = option.contender.max_concurrency
    if limit is not None and option.view.in_flight(now) >= limit:
        return Bar("at_capacity", f"It is at its max_concurrency of {limit}.", _one_call_s(option))
    if after_timeout and not within_retry_budget(option):
        return Bar("retry_budget", "It is timing out too, so its retry budget is spent.")
    return None


def _one_call_s(option: Option, most_s: float = 60) -> float:
    return min(most_s, max(1.0, option.speed.mean_ms / 1000))
