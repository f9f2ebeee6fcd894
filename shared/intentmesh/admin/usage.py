"""Spend, calls and share of traffic over a window of time, by caller and by peer."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from intentmesh.admin.rollup import Bucket, Totals, buckets
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import Usd, to_usd

Window = Literal["15m", "1h", "24h", "7d", "30d"]
# A step's seconds and the number of steps. The last step is the one now under way.
STEPS: dict[Window, tuple[int, int]] = {
    "15m": (60, 15),
    "1h": (300, 12),
    "24h": (3600, 24),
    "7d": (DAY_S, 7),
    "30d": (DAY_S, 30),
}
_ZEROS = [0, 0, 0, 0]


class CallerUsage(BaseModel, defer_build=True):
    caller: str
    calls: int
    failed: int
    share: float = Field(description="Of all calls, from 0 to 1.")
    spend_usd: Usd
    budget_usd_per_day: Usd | None
    spent_today_usd: Usd | None = Field(description="Against the budget, running calls included.")


class PeerSeries(BaseModel, defer_build=True):
    calls: Sequence[int]
    failed: Sequence[int]
    latency_ms: Sequence[int | None]


class PeerUsage(BaseModel, defer_build=True):
    peer: str
    calls: int = Field(description="Attempts sent to it.")
    failed: int
    share: float = Field(description="Of all attempts, from 0 to 1.")
    spend_usd: Usd
    latency_ms: int | None = Field(description="The mean of the attempts that did not fail.")
    series: PeerSeries


class Series(BaseModel, defer_build=True):
    calls: list[int]
    failed: list[int]
    spend_usd: list[Usd]


class Usage(BaseModel, defer_build=True):
    window: Window
    since: datetime
    step_s: int = Field(description="Between the points of a series, the first being at `since`.")
    calls: int
    failed: int = Field(description="Calls that ended in any status but `ok`.")
    spend_usd: Usd
    unattributed_usd: Usd = Field(description="Charged for attempts lost in a crash.")
    series: Series
    callers: list[CallerUsage] = Field(description="The biggest spender first.")
    peers: list[PeerUsage]


def _sums(figures: Sequence[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(_ZEROS, *figures, strict=True)))


def _mean_ms(calls: int, failed: int, ms: int) -> int | None:
    return ms // (calls - failed) if calls > failed else None


def _peers(steps: Sequence[Totals]) -> list[PeerUsage]:
    attempts = sum(figures[0] for step in steps for figures in step.values())
    peers = []
    for name in set().union(*steps):
        calls, failed, nanos, ms = zip(*[step.get(name, _ZEROS) for step in steps], strict=True)
        peers.append(
            PeerUsage(
                peer=name,
                calls=sum(calls),
                failed=sum(failed),
                share=sum(calls) / attempts,
                spend_usd=to_usd(sum(nanos)),
                latency_ms=_mean_ms(sum(calls), sum(failed), sum(ms)),
                series=PeerSeries(
                    calls=calls, failed=failed, latency_ms=list(map(_mean_ms, calls, failed, ms))
                ),
            )
        )
    return sorted(peers, key=lambda peer: (-peer.spend_usd, -peer.calls, peer.peer))


async def _callers(
    mesh: Mesh, catalogue: Catalogue, steps: Sequence[Totals], all_calls: int
) -> list[CallerUsage]:
    budgets = {
        caller.id: caller.budget_usd_per_day
        for caller in catalogue.callers
        # A rule's budget is not its own: each of its users has one.
        if caller.budget_usd_per_day is not None and not caller.oidc_claims
    }
    spent = await asyncio.gather(*map(mesh.budgets.spent_today, budgets))
    today = dict(zip(budgets, map(to_usd, spent), strict=True))
    callers = []
    for name in set(budgets).union(*steps):
        calls, failed, nanos, _ = _sums([step[name] for step in steps if name in step])
        callers.append(
            CallerUsage(
                caller=name,
                calls=calls,
                failed=failed,
                share=calls / (all_calls or 1),
                spend_usd=to_usd(nanos),
                budget_usd_per_day=budgets.get(name),
                spent_today_usd=today.get(name),
            )
        )
    return sorted(callers, key=lambda caller: (-caller.spend_usd, -caller.calls, caller.caller))


async def usage(mesh: Mesh, catalogue: Catalogue, window: Window) -> Usage:
    step_s, count = STEPS[window]
    since = (int(mesh.clock.now() // step_s) - count + 1) * step_s
    found = await buckets(mesh, step_s, since)
    starts = range(since, since + count * step_s, step_s)
    steps = [found.get(start) or Bucket(start) for start in starts]
    totals = [_sums(list(step.callers.values())) for step in steps]
    calls, failed, nanos, _ = _sums(totals)
    peers = _peers([step.peers for step in steps])
    return Usage(
        window=window,
        since=datetime.fromtimestamp(since, UTC),
        step_s=step_s,
        calls=calls,
        failed=failed,
        spend_usd=to_usd(nanos),
        unattributed_usd=to_usd(nanos) - sum(peer.spend_usd for peer in peers),
        series=Series(
            calls=[total[0] for total in totals],
            failed=[total[1] for total in totals],
            spend_usd=[to_usd(total[2]) for total in totals],
        ),
        callers=await _callers(mesh, catalogue, [step.callers for step in steps], calls),
        peers=peers,
    )
