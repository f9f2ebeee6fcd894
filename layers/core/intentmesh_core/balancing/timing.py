"""When an attempt is hedged, and how long its silence must last to count against the peer."""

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

# Under a caller's short deadline, a timeout counts against the peer only if it lasted this many
# times its mean and its slowest recent call. A shorter silence says more about the deadline.
FAIR_TIMES_MEAN, FAIR_TIMES_SLOWEST = 3, 1.5
TRACKED_FAIR_TIMEOUTS = 15  # a slow peer's hung call counts as load for this many fair timeouts

# A call is stuck after this many times the peer's slowest recent call, and is not hedged before
# this many times its mean. Both are well past the usual time, because a hedge is charged too.
STUCK_TIMES_SLOWEST, HEDGE_TIMES_MEAN = 10, 4.5
MAX_GRACE_SHARE = 0.4  # of the time left, so that a short deadline still has room for a hedge
# A hedge starts early enough to leave the fallback this many times its mean. That may take no more
# than this share of the time left, so that the first peer has most of it to itself.
FALLBACK_TIMES_MEAN, MAX_FALLBACK_SHARE = 5, 0.4
# There is no hedge if either attempt would have too little time to succeed: if it would start
# before this many times the first peer's mean, or with less than this many times the fallback's.
MIN_FIRST_TIMES_MEAN, MIN_LEFT_TIMES_MEAN = 1.25, 2.5
# A busy pool needs up to this many more of the fallback's means, because the first peer keeps
# working and the repeat adds load that delays other calls.
BUSY_EXTRA_TIMES_MEAN = 4

# A peer's retry budget, in recent timeouts: a few are allowed, and each success earns part of one.
FREE_TIMEOUTS, TIMEOUTS_PER_SUCCESS = 3, 0.5


class ExpectedLatency(NamedTuple):
    """A peer's observed time for a skill, or else its pool's. Zero when nothing was observed."""

    mean_s: float
    slowest_s: float

    @property
    def fair_timeout_s(self) -> float:
        """The shortest timeout that counts against the peer when the caller's deadline is short."""
        return max(
            MIN_FAIR_TIMEOUT_S, FAIR_TIMES_MEAN * self.mean_s, FAIR_TIMES_SLOWEST * self.slowest_s
        )

    def duration_s(self, timeout_s: float) -> float:
        """How long the call should take. With no history, that is a guess."""
        return self.mean_s or min(timeout_s, UNEXPLAINED_S) / 2

    def tracked_s(self, timeout_s: float) -> float:
        """How long the call counts as load, and so how long a crash can leave it counted."""
        return min(timeout_s, max(MIN_TRACKED_S, TRACKED_FAIR_TIMEOUTS * self.fair_timeout_s))


def expected_latency(peer: ScoredPeer, pool: Sequence[ScoredPeer]) -> ExpectedLatency:
    sources = [peer] if peer.latency.successes else pool
    known = [each.latency for each in sources if each.latency.successes]
    if not known:
        return ExpectedLatency(0, 0)
    mean_ms = sum(stats.mean_ms for stats in known) / len(known)
    return ExpectedLatency(max(1, mean_ms) / 1000, max(stats.slowest_s for stats in known))


def hung_after_s(peer: ScoredPeer) -> float | None:
    """How long a silence counts as a failure before the deadline. Only its own history can say."""
    if not peer.latency.successes:
        return None
    return max(UNEXPLAINED_S, STUCK_TIMES_SLOWEST * peer.latency.slowest_s)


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
    for_fallback_s = max(MIN_ATTEMPT_S, FALLBACK_TIMES_MEAN * fallback_s)
    max_s = max((1 - MAX_FALLBACK_SHARE) * left_s, left_s - for_fallback_s)
    needed_s = (MIN_LEFT_TIMES_MEAN + BUSY_EXTRA_TIMES_MEAN * busyness) * fallback_s
    if max_s < MIN_FIRST_TIMES_MEAN * expected.mean_s or left_s < needed_s:
        return None
    grace_s = min(MAX_GRACE_SHARE * left_s, max(GRACE_S, STUCK_TIMES_SLOWEST * expected.slowest_s))
    return min(max_s, max(MIN_ATTEMPT_S, grace_s, HEDGE_TIMES_MEAN * expected.mean_s))


def within_retry_budget(peer: ScoredPeer) -> bool:
    """Whether a peer takes work that has timed out elsewhere.

    Such work may still be running, so repeating it adds load. A peer's own recent timeouts spend
    its budget and its successes refill it, so retries stop when the whole pool is overloaded.
    """
    window = peer.snapshot.window
    return window.recent_timeouts < FREE_TIMEOUTS + TIMEOUTS_PER_SUCCESS * window.successes
