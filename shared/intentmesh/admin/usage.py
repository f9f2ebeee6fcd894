"""Spend, calls and share of traffic over a window of time, by caller and by peer."""

import asyncio
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from intentmesh.admin.rollup import Bucket, Totals, Traffic
from intentmesh.mesh import Mesh
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import Usd, to_usd

Window = Literal["today", "15m", "1h", "24h", "7d", "30d"]
# A step's seconds and the number of steps. The last step is the one now under way.
STEPS: dict[Window, tuple[int, int]] = {
    "today": (3600, 24),  # as many of them as have begun in this UTC day
    "15m": (60, 15),
    "1h": (300, 12),
    "24h": (3600, 24),
    "7d": (DAY_S, 7),
    "30d": (DAY_S, 30),
}
_ZEROS = [0, 0, 0, 0]
_NEAR_BUDGET = 0.8

BudgetState = Literal["within", "near", "spent"]


class CallerUsage(BaseModel, defer_build=True):
    caller: str
    calls: int
    failed: int
    share: float = Field(description="Of all calls, from 0 to 1.")
    spend_usd: Usd
    budget_usd_per_day: Usd | None
    spent_today_usd: Usd | None = Field(description="Against the budget, running calls included.")
    budget_used: float | None = Field(description="The share of today's budget.")
    budget_state: BudgetState | None = Field(description=f"`near` is from {_NEAR_BUDGET:.0%}.")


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
    callers: list[CallerUsage] = Field(
        description="The biggest spender first. For `today`, those near their budget come before."
    )
    top_spender: str | None
    peers: list[PeerUsage]


def _sums(figures: Sequence[Sequence[int]]) -> list[int]:
    return list(map(sum, zip(_ZEROS, *figures, strict=True)))


def _mean_ms(calls: int, failed: int, ms: int) -> int | None:
    return ms // (calls - failed) if calls > failed else None


def _peers(steps: Sequence[Totals], names: Iterable[str]) -> list[PeerUsage]:
    attempts = sum(figures[0] for step in steps for figures in step.values())
    peers = []
    for name in names:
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


def _budget_state(used: float | None) -> BudgetState | None:
    if used is None:
        return None
    return "spent" if used >= 1 else "near" if used >= _NEAR_BUDGET else "within"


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
    used = {name: float(today[name] / limit) if limit else 1 for name, limit in budgets.items()}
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
                budget_used=used.get(name),
                budget_state=_budget_state(used.get(name)),
            )
        )
    return sorted(callers, key=lambda caller: (-caller.spend_usd, -caller.calls, caller.caller))


async def _steps(traffic: Traffic, window: Window) -> list[Bucket]:
    (step_s, count), now = STEPS[window], int(traffic.mesh.clock.now())
    since = now - now % DAY_S if window == "today" else (now // step_s - count + 1) * step_s
    found = await traffic.buckets(step_s, since)
    return [found.get(start) or Bucket(start) for start in range(since, now + 1, step_s)]


class UsageOfPeers(NamedTuple):
    since: datetime
    step_s: int
    peers: dict[str, PeerUsage]  # those that had an attempt


async def peer_usage(traffic: Traffic, window: Window, peer_ids: Iterable[str]) -> UsageOfPeers:
    steps = await _steps(traffic, window)
    totals = [step.peers for step in steps]
    found = _peers(totals, set(peer_ids) & set().union(*totals))
    since = datetime.fromtimestamp(steps[0].start, UTC)
    return UsageOfPeers(since, STEPS[window][0], {one.peer: one for one in found})


def _nearest_budget_first(caller: CallerUsage) -> float:
    return -(caller.budget_used or 0) if caller.budget_state in ("near", "spent") else 0


async def usage(mesh: Mesh, catalogue: Catalogue, window: Window) -> Usage:
    steps = await _steps(await Traffic.read(mesh), window)
    totals = [_sums(list(step.callers.values())) for step in steps]
    calls, failed, nanos, _ = _sums(totals)
    by_peer = [step.peers for step in steps]
    peers = _peers(by_peer, set().union(*by_peer))
    callers = await _callers(mesh, catalogue, [step.callers for step in steps], calls)
    return Usage(
        window=window,
        since=datetime.fromtimestamp(steps[0].start, UTC),
        step_s=STEPS[window][0],
        calls=calls,
        failed=failed,
        spend_usd=to_usd(nanos),
        unattributed_usd=to_usd(nanos) - sum(peer.spend_usd for peer in peers),
        series=Series(
            calls=[total[0] for total in totals],
            failed=[total[1] for total in totals],
            spend_usd=[to_usd(total[2]) for total in totals],
        ),
        callers=sorted(callers, key=_nearest_budget_first) if window == "today" else callers,
        top_spender=callers[0].caller if nanos else None,
        peers=peers,
    )
