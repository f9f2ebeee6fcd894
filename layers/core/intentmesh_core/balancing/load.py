"""Calls in flight, counted in batches that expire, so that a crash needs no clean-up.

A batch is named for its expiry and has three counters: the calls, the sum of their starts (in ms
before the expiry) and the sum of their expected lengths. Those give its exact mean age at any time
scale. Expiries are rounded up to a power of two, which keeps the batches few.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

MARGIN_S = 1.0  # for the closing write, and for clocks that disagree
CROWDED = 24  # counters in one item


class Batch(NamedTuple):
    expires: int
    calls: int
    started_at: float  # the mean
    age_s: float  # the mean, when it was read
    expected_s: float  # the mean


class Flight(NamedTuple):
    """One call's share of a batch."""

    expires: int
    started_at: float
    expected_s: float

    @property
    def name(self) -> str:
        return f"n{self.expires:x}"

    def counters(self, sign: int) -> dict[str, int]:
        batch = f"{self.expires:x}"
        return {
            f"n{batch}": sign,
            f"s{batch}": sign * round((self.expires - self.started_at) * 1000),
            f"e{batch}": sign * round(self.expected_s * 1000),
        }


def expiry(now: float, life_s: float, counters: Mapping[str, int]) -> int:
    """When a call that needs `life_s` stops being counted: as a rule, within 1.5 times that.

    In a crowded item it joins a later batch, or starts one that many more calls can join.
    """
    life_s += MARGIN_S
    step: int = 2 ** max(1, int(math.log2(life_s)) - 1)
    if len(counters) >= CROWDED:
        held = (int(name[1:], 16) for name in counters if name[0] == "n")
        if fitting := [expires for expires in held if life_s <= expires - now <= 8 * life_s]:
            return min(fitting)
        step *= 4
    return math.ceil((now + life_s) / step) * step


def batches(counters: Mapping[str, int], now: float) -> list[Batch]:
    found = []
    for name, calls in counters.items():
        if name[0] == "n" and calls > 0 and (expires := int(name[1:], 16)) > now:
            started_at = expires - counters[f"s{name[1:]}"] / calls / 1000
            expected_s = max(0.0, counters[f"e{name[1:]}"] / calls / 1000)
            found.append(Batch(expires, calls, started_at, max(0.0, now - started_at), expected_s))
    return found


def expired(counters: Mapping[str, int], now: float) -> list[str]:
    return [name for name in counters if name[0] in "nse" and int(name[1:], 16) <= now]


def quotas(limit: int, shards: int) -> list[int]:
    """A concurrency limit, shared out so that each shard can enforce its part alone."""
    return [limit // shards + (shard < limit % shards) for shard in range(min(shards, limit))]


def count(counters: Mapping[str, int], now: float) -> int:
    return sum(batch.calls for batch in batches(counters, now))
