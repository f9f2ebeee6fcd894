"""Every limit, from each side, against `serve` under a cap on its memory and CPU time.

    python -m benchmarks.limits [WORD...]

With words, it tries only the limits that have one in their name, and prints a row for each.
Without, a row stands for a group of limits, and gives the worst of each figure.
"""

import asyncio
import resource
import sys
import tempfile
import time
from typing import NamedTuple

import uvloop

from benchmarks import harness
from benchmarks.limit_trials import bodies, conversations, streams, tools
from benchmarks.limit_trials.rig import peak_mib, started_rig

GROUPS = streams.GROUPS | conversations.GROUPS | tools.GROUPS
TRIAL_S = 90
HEADER = ["Limit", "Below it, ms", "Past it, ms", "Longest stall, ms", "Peak MiB", "Right answer"]


class Row(NamedTuple):
    name: str
    below_ms: int | str
    past_ms: int | str
    stall_ms: int | str  # the longest that /healthz waited meanwhile
    peak_mib: int
    wrong: str


class Stalls:
    """Asks for /healthz again and again while the block runs."""

    def __init__(self, port):
        self._connection, self.longest_ms = harness.Connection(port), 0

    async def __aenter__(self):
        self._asking = asyncio.create_task(self._ask())
        return self

    async def __aexit__(self, *_):
        self._asking.cancel()
        await asyncio.gather(self._asking, return_exceptions=True)
        self._connection.close()

    async def _ask(self):
        while True:
            [ms] = await harness.timed(lambda: self._connection.send("/healthz"), 1)
            self.longest_ms = max(self.longest_ms, round(ms))
            await asyncio.sleep(0.005)


async def _timed(says, work):
    """The milliseconds that it took, and its answer if that is the wrong one."""
    began = time.perf_counter()
    try:
        answer = await asyncio.wait_for(work, TRIAL_S)
    except Exception as error:  # the server has died, or is stuck
        answer = repr(error)
    return round((time.perf_counter() - began) * 1000), "" if says in answer else answer[
        :400
    ] or "?"


async def try_limits(name, limits):
    """On a mesh of their own, so that the peak of memory is theirs."""
    times, wrong = ([], []), ""
    async with started_rig() as rig, Stalls(rig.port) as stalls:
        for limit in limits:
            for side, trial in zip(times, (limit.below, limit.past), strict=True):
                if trial:
                    ms, answer = await _timed(trial.says, trial.run(rig))
                    rig.hang_up()
                    side.append(ms)
                    wrong = wrong or (answer and f"{limit.name}: {answer}")
        peak = peak_mib(rig.child)
    return Row(name, *(max(side, default="") for side in times), stalls.longest_ms, peak, wrong)


async def try_bodies(name, cases):
    """The times are those of the slowest front door, or the slowest kind of peer."""

    async def answer_to(request):
        status, text = await bodies.send(port, request)
        return f"HTTP 500 from {request.line[:40]}" if status == 500 else text

    times, wrong, stall_ms = ([], []), "", 0
    with tempfile.TemporaryDirectory() as folder:
        async with bodies.capped_mesh(folder) as (child, port):
            await bodies.send(port, bodies.delegation(payload={}))
            for case in cases:
                for request in case.requests():
                    async with Stalls(port) as stalls:
                        ms, answer = await _timed(case.says, answer_to(request))
                    times[case not in bodies.WITHIN].append(ms)
                    stall_ms = max(stall_ms, stalls.longest_ms)
                    wrong = wrong or (answer and f"{case.name}: {answer}")
            peak = peak_mib(child)
    return Row(name, *(max(side, default="") for side in times), stall_ms, peak, wrong)


async def each_of(words):
    limits = [*(limit for group in GROUPS.values() for limit in group), tools.START_TIME]
    cases = [*bodies.PAST, *bodies.SLOW, *bodies.WITHIN]
    return [
        await attempt(one.name, [one])
        for attempt, all_of_them in ((try_limits, limits), (try_bodies, cases))
        for one in all_of_them
        if any(word in one.name for word in words)
    ]


async def each_group():
    # These two only wait, so they run beside the others.
    waiting = asyncio.gather(
        try_bodies("A request that drips", bodies.SLOW),
        try_limits("A command that never answers", [tools.START_TIME]),
    )
    rows = [await try_bodies("Requests and replies", [*bodies.PAST, *bodies.WITHIN])]
    rows += [await try_limits(name, limits) for name, limits in GROUPS.items()]
    return rows + [row._replace(stall_ms="") for row in await waiting]


async def main(words):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = await (each_of(words) if words else each_group())
    harness.table(
        HEADER, [(*row[:-1], f"NO: {row.wrong!r}" if row.wrong else "yes") for row in rows]
    )
    return any(row.wrong for row in rows)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(sys.argv[1:])))
