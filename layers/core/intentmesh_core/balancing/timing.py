"""When an attempt is hedged, and how long its silence must last to count against the peer.

docs/selection.md states these rules under "Hedging".
"""

from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.balancing.snapshot import ScoredPeer

# An attempt, and the one after it, get this long where the deadline has room. Less would let a
# short pause in a fast peer cause a failover.
MIN_ATTEMPT_S = 1.0
MIN_FAIR_TIMEOUT_S = 0.9 * MIN_ATTEMPT_S  # the mesh's own work uses a little of a deadline
GRACE_S = 5.0  # a fast peer still gets this long, so that a cold start is not taken for a hang
MIN_TRACKED_S = 60.0  # a hung call counts as load this long, so that the draw can see the hang
UNEXPLAINED_S = 30.0  # with no history to go by, an attempt is slow after this long


class ExpectedLatency(NamedTuple):
    """A peer's observed time for a skill, or else its pool's. Zero when nothing was observed."""

    mean_s: float
    slowest_s: float

    @property
    def fair_timeout_s(self) -> float:
        """The shortest timeout that counts against the peer when the caller's deadline is short."""
        return max(MIN_FAIR_TIMEOUT_S, 3 * self.mean_s, 1.5 * self.slowest_s)

    def duration_s(self, timeout_s: float) -> float:
        """How long the call should take. With no history, that is a guess."""
        return self.mean_s or min(timeout_s, UNEXPLAINED_S) / 2

    def tracked_s(self, timeout_s: float) -> float:
        """How long the call counts as load, and so how long a crash can leave it counted."""
        return min(timeout_s, max(MIN_TRACKED_S, 15 * self.fair_timeout_s))


def expected_latency(peer: ScoredPeer, pool: Sequence[ScoredPeer]) -> ExpectedLatency:
    sources = [peer] if peer.latency.successes else pool
    known = [each.latency for each in sources if each.latency.successes]
    if not known:
        return ExpectedLatency(0, 0)
    mean_ms = sum(stats.mean_ms for stats in known) / len(known)
    return ExpectedLatency(max(1, mean_ms) / 1000, max(stats.slowest_s for stats in known))


def hung_after_s(peer: ScoredPeer) -> float | None:
    """How long a silence counts as a failure before the deadline. Only its own history can say."""
    return max(UNEXPLAINED_S, 10 * peer.latency.slowest_s) if peer.latency.successes else None


def hedge_after_s(
    peer: ScoredPeer, fallbacks: Sequence[ScoredPeer], left_s: float, busyness: float
) -> float | None:
    """How long repeatable work runs before it also starts on one of `fallbacks`. None: never."""
    if not fallbacks:
        return None
    if not peer.latency.successes:
        return min(UNEXPLAINED_S, left_s / 2)
    expected = expected_latency(peer, ())
    means_s = [each.latency.mean_ms / 1000 for each in fallbacks if each.latency.successes]
    fallback_s = min(means_s, default=expected.mean_s)
    # Leave the fallback five times its mean, but never more than 40% of the time.
    max_s = max(0.6 * left_s, left_s - max(MIN_ATTEMPT_S, 5 * fallback_s))
    # Do not hedge if either attempt would have too little time to succeed. A busy pool needs more
    # room, because the first peer keeps working and the repeat adds load that delays other calls.
    if max_s < 1.25 * expected.mean_s or left_s < (2.5 + 4 * busyness) * fallback_s:
        return None
    # Wait well past the peer's usual time, so that only a call that is truly stuck is repeated.
    grace_s = min(0.4 * left_s, max(GRACE_S, 10 * expected.slowest_s))
    return min(max_s, max(MIN_ATTEMPT_S, grace_s, 4.5 * expected.mean_s))


def within_retry_budget(peer: ScoredPeer) -> bool:
    """Whether a peer takes work that has timed out elsewhere.

    Such work may still be running, so repeating it adds load. A peer's own recent timeouts spend
    its budget and its successes refill it, so retries stop when the whole pool is overloaded.
    """
    window = peer.snapshot.window
    return window.recent_timeouts < 3 + window.successes / 2
