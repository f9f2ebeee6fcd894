"""Which peers can take a request, in what order, and with what chance of being drawn."""

import math
from collections.abc import Collection, Sequence
from random import Random
from typing import NamedTuple

from intentmesh_core.balancing.load import EXPIRY_MARGIN_S
from intentmesh_core.balancing.quality import VoteTally
from intentmesh_core.balancing.samples import WINDOW_SIZE
from intentmesh_core.balancing.scoring import Contender, ScoreParts, latency_part, score
from intentmesh_core.balancing.snapshot import PeerSnapshot, ScoredPeer
from intentmesh_core.balancing.timing import (
    ExpectedLatency,
    expected_latency,
    hedge_after_s,
    hung_after_s,
    within_retry_budget,
)
from intentmesh_core.balancing.weights import draw_chances, has_weights
from intentmesh_core.catalogue.config import BreakerSettings, Router
from intentmesh_core.model.answer import Candidate, Exclusion


class ObservedPeer(NamedTuple):
    """A peer that policy allows, with what the mesh has observed of it."""

    contender: Contender
    snapshot: PeerSnapshot
    votes: VoteTally


class PeerRanking(NamedTuple):
    candidates: list[Candidate]
    excluded: list[Exclusion]
    retry_after_s: float | None  # until the first temporary exclusion ends


class ExclusionCause(NamedTuple):
    """Why a peer is not a candidate."""

    code: str
    reason: str
    wait_s: float | None = None  # until it ends by itself, if that is known

    @property
    def is_transient(self) -> bool:
        """Whether it may end as soon as one call in flight does."""
        return self.code in ("probing", "at_capacity")


class PeerChoice(NamedTuple):
    peer: ScoredPeer
    expected: ExpectedLatency
    timeout_s: float  # all the time that is left
    hedge_after_s: float | None = None

    @property
    def hung_after_s(self) -> float | None:
        return hung_after_s(self.peer)

    def probe_lease_s(self, breaker: BreakerSettings) -> float:
        """How long this probe or trial keeps another from starting."""
        if self.peer.role == "trial":
            return breaker.open_s
        return self.expected.tracked_s(self.timeout_s) + EXPIRY_MARGIN_S


class PeerSelector:
    """Ranks the peers for one attempt, from what one instance has seen, and draws one of them.

    A probe or trial that is due takes the attempt. Otherwise the best peers whose breakers are
    closed share it, by the chances that `weights` gives them.
    """

    def __init__(
        self,
        observed: Sequence[ObservedPeer],
        router: Router,
        now: float,
        *,
        attempt: int = 0,
        after_timeout: bool = False,
        taken: Collection[str] = (),
    ) -> None:
        """`taken` names the peers whose last slot or probe another call has just won."""
        self._router, self._now, self._attempt = router, now, attempt
        self._pool = _score_peers(observed, router)
        # With weights, every peer must stay in the draw for its share to hold.
        is_weighted = has_weights(self._pool)
        self._places = len(self._pool) if is_weighted else router.max_peer_candidates
        self.exclusions: dict[str, ExclusionCause] = {}
        routable, half_open, low_scoring = [], [], []
        for peer in self._pool:
            if cause := _exclusion_cause(peer, now, after_timeout):
                self.exclusions[peer.id] = cause
            elif peer.id in taken:
                self.exclusions[peer.id] = ExclusionCause("taken", "Another call took its turn.", 1)
            elif peer.snapshot.state.circuit.phase != "closed":
                peer.role = "probe"
                half_open.append(peer)
            elif peer.score < router.min_confidence_threshold:
                low_scoring.append(peer)
            else:
                routable.append(peer)
        routable.sort(key=lambda peer: peer.contender.weight == 0)  # these are a last resort

        due = self._due_probe(half_open, routable) or self._due_trial(low_scoring, routable)
        self._candidates = self._shortlist(due, routable, half_open)
        self._exclude_the_rest()
        self._busyness = 0.0
        if due:
            due.chance = 1
        elif best := routable[: self._places]:
            chances, self._busyness = draw_chances(best, router, now, retry=attempt > 0)
            for peer, chance in zip(best, chances, strict=True):
                peer.chance = chance

    def choose(self, rng: Random, left_s: float, *, can_repeat: bool) -> PeerChoice | None:
        """Draw a peer. `can_repeat`: the work may be hedged on another if this one is slow."""
        if not self._candidates:
            return None
        [chosen] = rng.choices(self._candidates, [peer.chance for peer in self._candidates])
        expected = expected_latency(chosen, self._pool)
        if not can_repeat or self._attempt + 1 >= self._router.max_attempts:
            return PeerChoice(chosen, expected, left_s)
        fallbacks = [peer for peer in self._pool if peer is not chosen and self._is_fallback(peer)]
        delay_s = hedge_after_s(chosen, fallbacks, left_s, self._busyness)
        return PeerChoice(chosen, expected, left_s, delay_s)

    def ranking(self) -> PeerRanking:
        candidates = [
            Candidate(
                peer=peer.id,
                score=peer.score,
                parts=peer.parts._asdict(),
                chance=round(peer.chance, 4),
                in_flight=peer.snapshot.in_flight(self._now),
                cost_usd=peer.contender.cost_usd,
                role=None if peer.role == "call" else peer.role,
                weight=peer.contender.weight,
            )
            for peer in self._candidates
        ]
        excluded = [
            Exclusion(peer=peer_id, code=cause.code, reason=cause.reason)
            for peer_id, cause in self.exclusions.items()
        ]
        waits = [cause.wait_s for cause in self.exclusions.values() if cause.wait_s is not None]
        return PeerRanking(candidates, excluded, min(waits, default=None))

    def room(self) -> dict[str, float]:
        """How many more calls each candidate can take now. One with no limit has infinite room.

        If no peer can take a call and no wait would change that, all have room: the call will be
        refused at once.
        """
        if not self._candidates and all(each.wait_s is None for each in self.exclusions.values()):
            return {peer.id: math.inf for peer in self._pool}
        room: dict[str, float] = {}
        for peer in self._candidates:
            limit = peer.contender.max_concurrency
            free = math.inf if limit is None else limit - peer.snapshot.in_flight(self._now)
            room[peer.id] = free if peer.role == "call" else 1
        return room

    def _is_fallback(self, peer: ScoredPeer) -> bool:
        """Whether the peer could take the next attempt if this one were slow."""
        cause = self.exclusions.get(peer.id)
        return (cause is None or cause.code == "beyond_limit") and within_retry_budget(peer)

    def _best_case_score(self, peer: ScoredPeer) -> float:
        """The score that the peer would have with an empty call window."""
        return score(ScoreParts(1, 1, peer.parts.quality, peer.parts.trust), self._router.weights)

    def _best_case_order(self, peer: ScoredPeer) -> tuple[float, str]:
        return -self._best_case_score(peer), peer.id

    def _can_reach_threshold(self, peer: ScoredPeer) -> bool:
        return self._best_case_score(peer) >= self._router.min_confidence_threshold

    def _due_probe(
        self, half_open: list[ScoredPeer], routable: list[ScoredPeer]
    ) -> ScoredPeer | None:
        """A half-open peer takes a first attempt, or any attempt that has no other peer."""
        for peer in sorted(half_open, key=lambda each: each.snapshot.state.circuit.until):
            is_due = self._attempt == 0 and peer.snapshot.state.circuit.until <= self._now
            if (is_due or not routable) and self._can_reach_threshold(peer):
                return peer
        return None

    def _due_trial(
        self, low_scoring: list[ScoredPeer], routable: list[ScoredPeer]
    ) -> ScoredPeer | None:
        """A peer that gets no traffic only because of its past calls gets one after `open_s`."""
        places = 1 if self._router.selection == "best" else self._places
        idle = [*routable[places:], *low_scoring]
        if not idle or (self._attempt and routable):
            return None
        if len(routable) >= places:
            # Keep only the peers that could overtake the last one that gets traffic.
            last_place = self._best_case_order(routable[places - 1])
            idle = [peer for peer in idle if self._best_case_order(peer) < last_place]
        # A peer that was slow but never failed also waits until the best peer has served a full
        # window of calls. When traffic is light, trials would otherwise take most of it.
        last_call_at = max((peer.snapshot.window.last_call_at for peer in idle), default=0)
        slow_peers_due = not routable or _filled_window_since(routable[0], last_call_at)
        for peer in sorted(idle, key=lambda each: each.snapshot.window.last_call_at):
            window = peer.snapshot.window
            is_eligible = window.samples and (slow_peers_due or window.success_rate < 1)
            if is_eligible and self._trial_wait_s(peer) == 0:
                peer.role = "trial"
                return peer
        return None

    def _trial_wait_s(self, peer: ScoredPeer) -> float | None:
        """The time until the peer's next trial, or None if a trial could not help it."""
        if not self._can_reach_threshold(peer):
            return None
        idle_until = peer.snapshot.window.last_call_at + self._router.breaker.open_s
        return max(0, max(idle_until, peer.snapshot.state.circuit.until) - self._now)

    def _shortlist(
        self, due: ScoredPeer | None, routable: list[ScoredPeer], half_open: list[ScoredPeer]
    ) -> list[ScoredPeer]:
        """At most `max_peer_candidates` peers, in order of score."""
        waiting = [peer for peer in half_open if self._can_reach_threshold(peer)]
        by_priority = [due, *routable, *waiting] if due else [*routable, *waiting]
        ids = list(dict.fromkeys(peer.id for peer in by_priority))
        kept = set(ids[: self._places])
        return [peer for peer in self._pool if peer.id in kept]

    def _exclude_the_rest(self) -> None:
        """Give a cause to each peer that is not a candidate and has none yet."""
        limit, least = self._places, self._router.min_confidence_threshold
        beyond_limit = ExclusionCause(
            "beyond_limit", f"It is not among the best {limit} (max_peer_candidates)."
        )
        candidates = {peer.id for peer in self._candidates}
        for peer in self._pool:
            if peer.id in candidates or peer.id in self.exclusions:
                continue
            cause = beyond_limit
            if peer.score < least:
                reason = f"Its score, {peer.score}, is below min_confidence_threshold ({least})."
                cause = ExclusionCause("low_score", reason, self._trial_wait_s(peer))
            self.exclusions[peer.id] = cause


def _score_peers(observed: Sequence[ObservedPeer], router: Router) -> list[ScoredPeer]:
    """Best first, and by id among equals."""
    latencies = [each.snapshot.window.latency(each.contender.skill) for each in observed]
    means_ms = [latency.mean_ms for latency in latencies if latency.successes]
    pool_ms = sum(means_ms) // len(means_ms) if means_ms else 0
    peers = []
    for (contender, snapshot, votes), latency in zip(observed, latencies, strict=True):
        # Use the pool's latency for a peer whose recent successes are all of its other skills.
        ms = pool_ms if snapshot.window.successes and not latency.successes else latency.mean_ms
        quality = votes.quality(contender.quality)
        parts = ScoreParts(snapshot.window.success_rate, latency_part(ms), quality, contender.trust)
        peers.append(ScoredPeer(contender, snapshot, latency, parts, score(parts, router.weights)))
    peers.sort(key=lambda peer: (-peer.score, peer.id))
    return peers


def _exclusion_cause(peer: ScoredPeer, now: float, after_timeout: bool) -> ExclusionCause | None:
    """Why the peer cannot take this attempt, whatever its score."""
    state = peer.snapshot.state
    report, circuit = state.report_at(now), state.circuit
    reported, phase = report.state_at(now), circuit.phase_at(now)
    if reported in ("draining", "down"):
        source = "It reports that it is" if report is state.own_report else "Its health URL is"
        return ExclusionCause(reported, f"{source} {reported}.", report.until - now)
    if phase == "open":
        wait_s = max(circuit.until, state.paused_until) - now
        whose = " for this caller" if peer.snapshot.is_callers_circuit else ""
        reason = f"Its circuit breaker is open{whose}; the next probe is in {math.ceil(wait_s)} s."
        return ExclusionCause("circuit_open", reason, wait_s)
    if phase == "probing":
        reason = "Its circuit breaker is half open, and the one probe is in flight."
        return ExclusionCause("probing", reason, _wait_for_one_call_s(peer, circuit.until - now))
    if (wait_s := state.paused_until - now) > 0:
        reason = f"It asked for no calls for {math.ceil(wait_s)} s more."
        return ExclusionCause("retry_after", reason, wait_s)
    limit = peer.contender.max_concurrency
    if limit is not None and peer.snapshot.in_flight(now) >= limit:
        reason = f"It is at its max_concurrency of {limit}."
        return ExclusionCause("at_capacity", reason, _wait_for_one_call_s(peer))
    if after_timeout and not within_retry_budget(peer):
        return ExclusionCause("retry_budget", "It is timing out too, so its retry budget is spent.")
    return None


def _filled_window_since(peer: ScoredPeer, since: float) -> bool:
    samples = peer.snapshot.window.samples
    return len(samples) == WINDOW_SIZE and samples[-1].ended_at > since


def _wait_for_one_call_s(peer: ScoredPeer, max_s: float = 60) -> float:
    return min(max_s, max(1.0, peer.latency.mean_ms / 1000))
