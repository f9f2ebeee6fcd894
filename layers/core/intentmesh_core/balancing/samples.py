"""A peer's call window: a sample of each of its last 20 successes and failures.

A sample is packed into one integer, so the store can append it without reading. The window counts
calls rather than seconds, so it works alike at 1,000 calls a second and at one an hour.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

WINDOW_SIZE = 20  # one failure then costs 5% of health, and the samples fit in a small item
US_PER_S = 1_000_000
# In the draw, a sample's weight halves in this time, or in five times the call's duration if that
# is longer. The draw then reacts quickly to fast peers, and does not forget slow ones.
HALF_LIFE_S = 10.0
MIN_SAMPLE_WEIGHT = 0.2  # so that a peer that is seldom called still has a history
# A call shorter than this is not written to the store as load. Instances see each other's calls up
# to a second late, so it would have ended long before they saw it.
BRIEF_CALL_S = 0.02

# The bits of a packed sample, from the lowest: kind (2), skill tag (16), duration (30), end
# time (54) and caller tag (22).
_SKILL_SHIFT, _DURATION_SHIFT, _TIME_SHIFT, _CALLER_SHIFT = 2, 18, 48, 102
_TIME_MASK, _CALLER_MASK = 2**54 - 1, 2**22 - 1
ANY_CALLER = 0  # the caller tag of a failure that no request can have caused
_KIND_MASK, _SKILL_MASK, _DURATION_MASK = 2**2 - 1, 2**16 - 1, 2**30 - 1


class SampleKind(IntEnum):
    OK = 0
    MISMATCH = 1  # the peer is healthy, but its result did not match the caller's schema
    FAILED = 2
    TIMED_OUT = 3


FAILURE_KINDS = (SampleKind.FAILED, SampleKind.TIMED_OUT)


class CallSample(NamedTuple):
    ended_us: int  # since the epoch, and later than every sample that its writer saw
    duration_ms: int
    skill_tag: int
    kind: SampleKind
    caller_tag: int = ANY_CALLER

    @property
    def ended_at(self) -> float:
        return self.ended_us / US_PER_S

    def pack(self) -> int:
        """An integer within DynamoDB's 38 digits."""
        return (
            self.caller_tag << _CALLER_SHIFT
            | self.ended_us << _TIME_SHIFT
            | min(self.duration_ms, _DURATION_MASK) << _DURATION_SHIFT
            | self.skill_tag << _SKILL_SHIFT
            | self.kind
        )


@lru_cache(maxsize=4096)  # each write rebuilds the window, and all but one sample are the same
def unpack(packed: int) -> CallSample:
    return CallSample(
        ended_us=_ended_us(packed),
        duration_ms=(packed >> _DURATION_SHIFT) & _DURATION_MASK,
        skill_tag=(packed >> _SKILL_SHIFT) & _SKILL_MASK,
        kind=SampleKind(packed & _KIND_MASK),
        caller_tag=packed >> _CALLER_SHIFT,
    )


def _ended_us(packed: int) -> int:
    return (packed >> _TIME_SHIFT) & _TIME_MASK


def caller_tag(caller: str) -> int:
    """A hash that stands for a caller's id in a sample. It is never `ANY_CALLER`."""
    return zlib.crc32(caller.encode(errors="replace")) % _CALLER_MASK + 1


def skill_tag(skill: str) -> int:
    """A 16-bit hash that stands for a skill's id in a sample."""
    return zlib.crc32(skill.encode(errors="replace")) & _SKILL_MASK


class LatencyStats(NamedTuple):
    """How long a peer takes for one skill."""

    successes: int
    mean_ms: int  # of the successes
    slowest_s: float  # of the successes
    timeouts: int
    # Over successes and timeouts, each weighted by how recent it is.
    total_weight: float
    weighted_sum_s: float


class CallWindow:
    """A peer's samples from `start_us` on, newest first, with their statistics at `now`.

    `shards` holds the packed samples of each of the peer's stored items, newest first.
    """

    def __init__(self, shards: Sequence[Sequence[int]], start_us: int, now: float) -> None:
        packed = shards[0] if len(shards) == 1 else sorted(chain(*shards), key=_ended_us)[::-1]
        newest = list(map(unpack, packed[:WINDOW_SIZE]))
        self._now = now
        self.samples = [sample for sample in newest if sample.ended_us >= start_us]
        self._last_call_us = max([start_us, *(sample.ended_us for sample in newest)])
        self.last_call_at = self._last_call_us / US_PER_S

        self.consecutive_failures = 0  # since the last success
        self.recent_failures = self.recent_timeouts = 0.0  # counts in which older calls weigh less
        self._weights = []
        successes: list[CallSample] = []
        for sample in self.samples:
            decay = _decay(sample, now)
            weight = max(decay, MIN_SAMPLE_WEIGHT)
            self._weights.append(weight)
            if sample.kind not in FAILURE_KINDS:
                successes.append(sample)
                continue
            self.recent_failures += weight
            if sample.kind == SampleKind.TIMED_OUT:
                self.recent_timeouts += decay
            if not successes:
                self.consecutive_failures += 1

        self.successes = len(successes)
        self.success_rate = self.successes / len(self.samples) if self.samples else 1.0
        self.mean_ms = _mean_ms([sample.duration_ms for sample in successes])
        self.last_success_at = successes[0].ended_at if successes else 0.0
        self._all_ok = [sample.kind for sample in self.samples].count(SampleKind.OK) == WINDOW_SIZE
        self._latency_by_skill: dict[int, LatencyStats] = {}

    @property
    def failures(self) -> list[CallSample]:
        return [sample for sample in self.samples if sample.kind in FAILURE_KINDS]

    def without(self, is_left_out: Callable[[CallSample], bool]) -> "CallWindow":
        kept = [sample for sample in self.samples if not is_left_out(sample)]
        if len(kept) == len(self.samples):
            return self
        window = CallWindow([[sample.pack() for sample in kept]], 0, self._now)
        window._last_call_us = self._last_call_us
        return window

    def next_timestamp_us(self, now: float) -> int:
        """A time for a new sample that sorts after the others, even if this clock is behind."""
        return max(int(now * US_PER_S), self._last_call_us + 1)

    def is_redundant(self, sample: CallSample) -> bool:
        """Whether `sample` is a success just after one like it, in a full window of successes."""
        if sample.kind != SampleKind.OK or not self._all_ok:
            return False
        newest = self.samples[0]
        same_skill = sample.skill_tag == newest.skill_tag
        return same_skill and sample.ended_at - newest.ended_at < BRIEF_CALL_S

    def latency(self, skill: str) -> LatencyStats:
        tag = skill_tag(skill)
        if tag not in self._latency_by_skill:
            self._latency_by_skill[tag] = self._measure_latency(tag)
        return self._latency_by_skill[tag]

    def schema_match_rate(self, skill: str) -> float:
        """The share of the skill's recent results that matched their callers' schemas."""
        tag = skill_tag(skill)
        kinds = [sample.kind for sample in self.samples if sample.skill_tag == tag]
        matched, mismatched = kinds.count(SampleKind.OK), kinds.count(SampleKind.MISMATCH)
        return matched / (matched + mismatched) if mismatched else 1.0

    def _measure_latency(self, tag: int) -> LatencyStats:
        durations_ms, timeouts, total_weight, weighted_sum_ms = [], 0, 0.0, 0.0
        for sample, weight in zip(self.samples, self._weights, strict=True):
            if sample.skill_tag != tag or sample.kind == SampleKind.FAILED:
                continue
            if sample.kind == SampleKind.TIMED_OUT:
                timeouts += 1
            else:
                durations_ms.append(sample.duration_ms)
            total_weight += weight
            weighted_sum_ms += weight * sample.duration_ms
        return LatencyStats(
            successes=len(durations_ms),
            mean_ms=_mean_ms(durations_ms),
            slowest_s=max(durations_ms, default=0) / 1000,
            timeouts=timeouts,
            total_weight=total_weight,
            weighted_sum_s=weighted_sum_ms / 1000,
        )


def _decay(sample: CallSample, now: float) -> float:
    """1 for a call that has just ended, and half as much for each half-life since."""
    half_life_s = max(HALF_LIFE_S, 5 * sample.duration_ms / 1000)
    return math.pow(0.5, max(0.0, now - sample.ended_at) / half_life_s)


def _mean_ms(durations_ms: Sequence[int]) -> int:
    return sum(durations_ms) // len(durations_ms) if durations_ms else 0
