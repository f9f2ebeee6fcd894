"""Calls in flight, counted in batches that expire, so that a crash needs no clean-up.

A batch is three stored counters, each named by a letter and the batch's expiry in hexadecimal:

    n<expiry>   the number of calls
    s<expiry>   the sum of their start times, in ms before the expiry
    e<expiry>   the sum of their expected durations, in ms

The sums give the batch's exact mean age and mean expected duration. Expiries are rounded up to a
multiple of a power of two, so that many calls share a batch.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

EXPIRY_MARGIN_S = 1.0  # time for the write that ends a call, and for clocks that disagree
CROWDED_COUNTERS = 24  # from here calls share wider batches, to keep an item within one 1 KB write


class Batch(NamedTuple):
    """Calls in flight that share an expiry. The times are means over its calls."""

    expires_at: int
    calls: int
    started_at: float
    age_s: float  # when the batch was read
    expected_s: float


class InFlightCall(NamedTuple):
    """One call's share of a batch."""

    expires_at: int
    started_at: float
    expected_s: float

    @property
    def calls_counter(self) -> str:
        return f"n{self.expires_at:x}"

    def increments(self, sign: int) -> dict[str, int]:
        """What to add to the counters: `sign` is 1 when the call starts, and -1 when it ends."""
        batch = f"{self.expires_at:x}"
        return {
            f"n{batch}": sign,
            f"s{batch}": sign * round((self.expires_at - self.started_at) * 1000),
            f"e{batch}": sign * round(self.expected_s * 1000),
        }


def batch_expiry(now: float, lifetime_s: float, counters: Mapping[str, int]) -> int:
    """When a call that needs `lifetime_s` stops being counted: as a rule, within 1.5 times that.

    In a crowded item the call joins a later batch, or starts one that many more calls can join.
    """
    lifetime_s += EXPIRY_MARGIN_S
    step: int = 2 ** max(1, int(math.log2(lifetime_s)) - 1)
    if len(counters) >= CROWDED_COUNTERS:
        existing = (_expiry_of(name) for name in counters if name[0] == "n")
        if fitting := [at for at in existing if lifetime_s <= at - now <= 8 * lifetime_s]:
            return min(fitting)
        step *= 4
    return math.ceil((now + lifetime_s) / step) * step


def live_batches(counters: Mapping[str, int], now: float) -> list[Batch]:
    batches = []
    for name, calls in counters.items():
        if name[0] == "n" and calls > 0 and (expires_at := _expiry_of(name)) > now:
            started_at = expires_at - counters[f"s{name[1:]}"] / calls / 1000
            expected_s = max(0.0, counters[f"e{name[1:]}"] / calls / 1000)
            age_s = max(0.0, now - started_at)
            batches.append(Batch(expires_at, calls, started_at, age_s, expected_s))
    return batches


def expired_counters(counters: Mapping[str, int], now: float) -> list[str]:
    return [name for name in counters if name[0] in "nse" and _expiry_of(name) <= now]


def shard_quotas(limit: int, shards: int) -> list[int]:
    """Divide a concurrency limit among shards, so that each can enforce its part alone."""
    return [limit // shards + (shard < limit % shards) for shard in range(min(shards, limit))]


def count_in_flight(counters: Mapping[str, int], now: float) -> int:
    return sum(batch.calls for batch in live_batches(counters, now))


def _expiry_of(counter_name: str) -> int:
    return int(counter_name[1:], 16)
