"""Budgets and limits: a caller's rate and daily spend, and spend and calls under one root."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from intentmesh.components.budgets.charges import may_cost_more
from intentmesh.components.budgets.meters import Hold, Meters
from intentmesh.components.budgets.pacing import BodyPacer
from intentmesh.ports import store_deadline
from intentmesh.ports.runtime import Clock
from intentmesh.ports.storage import Key, StoreUnavailable, Table
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.catalogue.config import Caller, Policy
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.errors import MeshError, forbidden, over_budget, rate_limited
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import dollars, to_nanos
from intentmesh_core.policy.trust import show_chain

ROOT_IDLE_S = 3600  # a root's counts last this long past its last deadline, to catch late calls


class Reservation(NamedTuple):
    """An attempt's cost in nano-dollars, held against the daily budget and the root's budget."""

    nanos: int
    day: Hold | None = None
    root: Hold | None = None

    @property
    def holds(self) -> list[Hold]:
        return [hold for hold in (self.day, self.root) if hold]


def _passing(nanos: int) -> str:
    return f"{dollars(nanos)} more would pass" if nanos else "What peers reported has passed"


def _past_rate(caller: Caller, now: float) -> MeshError:
    return rate_limited(
        f"{caller.id!r} is past its rate limit of {caller.rate_per_minute} calls a minute. "
        "Wait for Retry-After, or raise `rate_per_minute`.",
        now,
    )


def _past_daily_budget(caller: Caller, nanos: int, budget: int, now: float) -> MeshError:
    return over_budget(
        "daily_budget",
        f"{_passing(nanos)} the daily budget of {caller.id!r} "
        f"({dollars(budget)}). Wait for midnight UTC, or raise `budget_usd_per_day`.",
        DAY_S - now % DAY_S,
    )


def _is_nested(record: Record) -> bool:
    return record.depth > 0 or record.root != record.answer.request_id


def _root_pk(root: str, depth: int, chain: list[str]) -> str:
    """The item that counts a root's calls and spend.

    Callers choose their own request ids, so a root is named by its caller too: the first agent of
    the chain. A chain that an agent failed to pass on is too short, and leaves only the id.
    """
    return f"root#{chain[0]}\n{root}" if len(chain) > depth else f"root#{root}"


class Budgets:
    def __init__(self, table: Table, clock: Clock, rng: Random) -> None:
        self._table, self._clock = table, clock
        self.meters = Meters(table, rng)
        self.pacer = BodyPacer()

    async def admit(self, caller: Caller) -> Hold | None:
        """Count a call against its caller's rate limit for this clock minute, or raise."""
        if caller.rate_per_minute is None:
            return None
        now = self._clock.now()
        minute = int(now // 60)
        try:
            with store_deadline.within(0):
                hold = await self.meters.take(
                    f"rate#{caller.id}#{minute}", 1, caller.rate_per_minute, now + 120, money=False
                )
        except StoreUnavailable:
            # Let the call through. Only keyed and budgeted calls fail while the store is down.
            return None
        if hold is None:
            raise _past_rate(caller, now)
        return hold

    async def count_nested(self, record: Record, policy: Policy) -> None:
        """Count a nested call against its root's limit, and store its caller and depth."""
        if not _is_nested(record):
            return
        applied, _ = await self._table.add(
            Key(_root_pk(record.root, record.depth, record.chain)),
            {"calls": 1, f"by:{record.depth}:{record.caller}": 1},
            ceilings={"calls": policy.max_root_calls},
            expires_at=record.deadline + ROOT_IDLE_S,
        )
        if not applied:
            raise forbidden(
                "too_many_calls",
                f"The root request {record.root!r} has had its {policy.max_root_calls} nested "
                f"calls (policy.max_root_calls). Chain: {await self._chain_of(record)}. Stop the "
                "fan-out, or raise the limit.",
            )

    async def _chain_of(self, record: Record) -> str:
        return await self.chain(record.root, record.depth, record.chain)

    async def chain(self, root: str | None, depth: int, declared: list[str]) -> str:
        """The chain of callers, as text for an error message.

        If the agents did not pass the chain on, it is rebuilt from the calls under the root.
        """
        if len(declared) > 1 or not root:
            return show_chain(declared)
        callers_by_depth = defaultdict(list)
        with suppress(StoreUnavailable):
            item = await self._table.get(Key(_root_pk(root, depth, declared)))
            for name in item.counters if item else ():
                if name.startswith("by:"):
                    _, level, agent = name.split(":", 2)
                    callers_by_depth[int(level)].append(agent)
        above = [
            " | ".join(sorted(callers_by_depth[d])[:5])
            for d in sorted(callers_by_depth)
            if d < depth
        ]
        return show_chain([*above, *declared])

    async def reserve(
        self,
        caller: Caller,
        record: Record,
        policy: Policy,
        nanos: int,
        *,
        first: bool,
        may_cost_more: bool,
    ) -> Reservation:
        """Set aside an attempt's listed price, or raise.

        Args:
            first: This call has spent nothing yet.
            may_cost_more: The peer may report a higher cost. Even with no listed price, the attempt
                is then refused once a budget has been passed.
        """
        if nanos == 0 and not may_cost_more:
            return Reservation(0)
        await self.meters.catch_up()
        day = await self._reserve_day(caller, nanos)
        try:
            return Reservation(nanos, day, await self._reserve_root(record, policy, nanos, first))
        except (MeshError, StoreUnavailable):
            await self.settle(Reservation(nanos, day), 0)
            raise

    async def _reserve_day(self, caller: Caller, nanos: int) -> Hold | None:
        if caller.budget_usd_per_day is None:
            return None
        now = self._clock.now()
        day, budget = int(now // DAY_S), to_nanos(caller.budget_usd_per_day)
        name = f"spend#{caller.id}#{day}"
        if hold := await self.meters.take(name, nanos, budget, (day + 2) * DAY_S, money=True):
            return hold
        raise _past_daily_budget(caller, nanos, budget, now)

    async def _reserve_root(
        self, record: Record, policy: Policy, nanos: int, first: bool
    ) -> Hold | None:
        budget = to_nanos(policy.max_root_cost_usd)
        pk, until = _root_pk(record.root, record.depth, record.chain), record.deadline + ROOT_IDLE_S
        if first and not _is_nested(record) and nanos <= budget:
            if nanos == 0:  # nothing is written unless the peer reports a cost
                return Hold(pk, None, until)
            # Count the cost without checking the ceiling, and go on if the store is down. This call
            # starts its root, so any spend stored under that id is from a request that reused it.
            with suppress(StoreUnavailable), store_deadline.within(0):
                return await self.meters.take_at(pk, nanos, None, until, money=True)
            return None
        if hold := await self.meters.take_at(pk, nanos, budget, until, money=True):
            return hold
        raise over_budget(
            "root_budget",
            f"{_passing(nanos)} the budget of {dollars(budget)} for the root "
            f"request {record.root!r}. Chain: {await self._chain_of(record)}. Delegate less, or "
            "raise policy.max_root_cost_usd.",
        )

    async def settle(self, reservation: Reservation, spent: int) -> None:
        """Charge `spent` nano-dollars in place of the reservation, whether that is less or more."""
        refund = reservation.nanos - spent
        if reservation.day:
            await self.meters.settle(reservation.day, refund)
        # Skip a write that would only remove the marker, because a root's item soon expires.
        if reservation.root and refund:
            await self.meters.settle(reservation.root, refund)

    async def foresee_rate(self, caller: Caller) -> MeshError | None:
        """What `admit` would refuse the caller's next call with. Nothing is counted."""
        if caller.rate_per_minute is None:
            return None
        now = self._clock.now()
        calls = await self.meters.used(f"rate#{caller.id}#{int(now // 60)}")
        return _past_rate(caller, now) if calls >= caller.rate_per_minute else None

    async def foresee_spend(
        self, caller: Caller, policy: Policy, offers: Sequence[Offer]
    ) -> dict[str, MeshError]:
        """What `reserve` would refuse a root request with, by peer. Nothing is reserved."""
        daily, now, refusals = caller.budget_usd_per_day, self._clock.now(), {}
        spent = 0 if daily is None else await self.spent_today(caller.id)
        for peer, skill in offers:
            nanos = to_nanos(skill.cost_usd)
            is_checked = nanos or may_cost_more(peer)
            if is_checked and daily is not None and spent + nanos > to_nanos(daily):
                refusals[peer.id] = _past_daily_budget(caller, nanos, to_nanos(daily), now)
            elif skill.cost_usd > policy.max_root_cost_usd:
                refusals[peer.id] = over_budget(
                    "root_budget",
                    f"{dollars(nanos)} is over the budget for one request. Raise "
                    f"policy.max_root_cost_usd ({dollars(to_nanos(policy.max_root_cost_usd))}).",
                )
        return refusals

    async def spent_today(self, caller_id: str) -> int:
        """In nano-dollars, reservations included. Kept only for callers with a daily budget."""
        return await self.meters.used(f"spend#{caller_id}#{int(self._clock.now() // DAY_S)}")
