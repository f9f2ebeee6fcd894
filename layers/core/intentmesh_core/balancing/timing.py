"""How long an attempt gets, and how long a peer must be silent before that counts against it."""

from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.balancing.view import Option

LEAST_S = 1.0  # for an attempt, and for the one after it, where the deadline has room
FAIR_FLOOR_S = 0.9 * LEAST_S  # the mesh's own work takes a little of a deadline
PATIENCE_S = 5.0  # with a peer that is usually much faster
TRACKED_S = 60.0


class Pace(NamedTuple):
    """A peer's observed time for a skill, or its pool's. Zero when nothing was observed."""

    mean_s: float
    slowest_s: float

    @property
    def fair_s(self) -> float:
        return max(FAIR_FLOOR_S, 3 * self.mean_s, 1.5 * self.slowest_s)

    def expected_s(self, timeout_s: float) -> float:
        return self.mean_s or timeout_s / 2

    def tracked_s(self, timeout_s: float) -> float:
        """How long the call counts as load, and so how long a crash can leave it counted."""
        return min(timeout_s, max(TRACKED_S, 15 * self.fair_s))


def pace(option: Option, pool: Sequence[Option]) -> Pace:
    known = [option] if option.speed.successes else [o for o in pool if o.speed.successes]
    if not known:
        return Pace(0, 0)
    mean_ms = sum(each.speed.mean_ms for each in known) / len(known)
    return Pace(max(1, mean_ms) / 1000, max(each.speed.slowest_s for each in known))


def attempt_timeout(own: Pace, fallbacks: Sequence[Option], left_s: float, busy: float) -> float:
    """The time for an attempt that could be repeated on one of `fallbacks`."""
    if not fallbacks:
        return left_s
    if not own.mean_s:
        # If halves have never been enough for any peer, the work may need the whole.
        return left_s if all(other.speed.timeouts for other in fallbacks) else left_s / 2
    known = [other.speed.mean_ms / 1000 for other in fallbacks if other.speed.successes]
    other_s = min(known, default=own.mean_s)
    most_s = max(0.6 * left_s, left_s - max(LEAST_S, 5 * other_s))
    # Two parts that are each too short help no one. In a busy pool they do harm: the first peer
    # works on, so the repeat is added load, which makes more calls late.
    if most_s < 1.25 * own.mean_s or left_s < (2.5 + 4 * busy) * other_s:
        return left_s
    patient_s = min(0.4 * left_s, max(PATIENCE_S, 10 * own.slowest_s))
    return min(most_s, max(LEAST_S, patient_s, 4.5 * own.mean_s))


def within_retry_budget(option: Option) -> bool:
    """Whether a peer takes work that has timed out elsewhere.

    Such work may still be running, so repeating it adds load. A peer's own recent timeouts spend
    its budget and its successes refill it, so an overloaded pool stops feeding itself.
    """
    record = option.view.record
    return record.recent_timeouts < 3 + record.successes / 2
