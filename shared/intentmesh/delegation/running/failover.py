"""Choosing the peer for the next attempt, and reserving its price, for as long as that is safe."""

import asyncio
from functools import partial
from typing import NamedTuple

from intentmesh.components.backlog.direct_calls import draw_between_jobs
from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.budgets.charges import may_cost_more, sets_own_cost
from intentmesh.components.health.health import Pick
from intentmesh.delegation.running.lease import Lease
from intentmesh.delegation.running.tally import Tally
from intentmesh.delegation.steps.plan import REASONS_KEPT, contenders, in_order_of_preference
from intentmesh.delegation.steps.work import Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.ports.transport import Reply
from intentmesh_core.balancing.selection import PeerRanking
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.delivery.failures import (
    budget_used_up,
    none_available,
    out_of_time,
    store_down,
)
from intentmesh_core.model.answer import Decision, Exclusion
from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.values import to_nanos, to_usd


class NextAttempt(NamedTuple):
    offer: Offer
    pick: Pick
    reservation: Reservation


class Failover:
    def __init__(self, mesh: Mesh, work: Work, lease: Lease, tally: Tally) -> None:
        self._mesh, self._work, self._lease, self._tally = mesh, work, lease, tally
        self._untried = work.plan.offers
        self._refusal = None if self._usable() else budget_used_up(has_spent=tally.spent > 0)
        self._excluded: list[Exclusion] = []  # why no peer could be chosen, if none could
        self._retry_after: list[float] = []  # the waits that peers and breakers have asked for

    def close(self) -> None:
        """Allow no further attempt."""
        self._untried = []

    def note_failure(self, reply: Reply) -> None:
        if self._tally.failures[-1].ends_call:
            self.close()
        elif reply.retry_after_s is not None:
            self._retry_after.append(reply.retry_after_s)

    def may_go_on(self) -> bool:
        return (
            bool(self._untried)
            and len(self._tally.attempts) < self._work.catalogue.router.max_attempts
            and not self._lease.is_lost
            and not self._lease.run.cancel_requested
            and self._mesh.clock.now() < self._work.until
        )

    async def next(self, *, is_hedge: bool) -> NextAttempt | None:
        """Find a peer and reserve its price. The caller must send to it, or `give_back`."""
        chosen = await self._choose_and_reserve(is_hedge)
        if chosen and self._work.until_durable:
            try:
                await self._work.until_durable()
            except StoreUnavailable as error:
                self._mesh.telemetry.log("store_unavailable", level="error", cause=str(error))
                self._refusal = store_down()
                await self.give_back(chosen)
                return None
        return chosen

    async def _choose_and_reserve(self, is_hedge: bool) -> NextAttempt | None:
        if self._tally.writes:  # the choice and the reservation depend on them
            await asyncio.gather(*self._tally.writes)
        offers = self._usable()
        while offers and self.may_go_on() and (pick := await self._choose(offers, is_hedge)):
            offer = next(offer for offer in offers if offer.peer.id == pick.peer)
            try:
                return NextAttempt(offer, pick, await self._reserve(offer))
            except MeshError as error:
                await self._mesh.health.abandon(pick)
                self._refusal = error  # a cheaper peer may still fit
                offers = [o for o in offers if self._least_price(o) < self._least_price(offer)]
        return None

    def use(self, chosen: NextAttempt) -> None:
        self._untried = [offer for offer in self._untried if offer is not chosen.offer]

    async def give_back(self, chosen: NextAttempt) -> None:
        await self._mesh.budgets.settle(chosen.reservation, 0)
        await self._mesh.health.abandon(chosen.pick)

    def error(self) -> MeshError:
        """The last failure that may have started, or else why nothing ran."""
        failures = self._tally.failures
        if started := [failure for failure in failures if failure.started]:
            return started[-1].error()
        if self._mesh.clock.now() >= self._work.until:
            return out_of_time()
        intent, wait_s = self._work.plan.matched.intent, min(self._retry_after, default=None)
        return self._refusal or none_available(intent or "", failures, self._excluded, wait_s)

    def _usable(self) -> list[Offer]:
        """The offers that are still safe to try, and that fit what is left of `max_cost_usd`."""
        offers, max_cost_usd = self._untried, self._work.envelope.max_cost_usd
        if self._tally.may_have_started:
            offers = list(filter(self._work.is_repeatable_at, offers))
        if max_cost_usd is None:
            return offers
        budget = to_nanos(max_cost_usd) - self._tally.spent
        return [offer for offer in offers if self._least_price(offer) <= budget]

    def _least_price(self, offer: Offer) -> int:
        quote = self._work.quote(offer)
        return quote.price_within(0) if quote else to_nanos(offer.skill.cost_usd)

    async def _choose(self, offers: list[Offer], is_hedge: bool) -> Pick | None:
        tally, excluded = self._tally, []
        for group in in_order_of_preference(offers, self._work.origin.details):
            ranking, pick = await self._draw(group, is_hedge)
            excluded += ranking.excluded
            if pick is None and ranking.retry_after_s is not None:
                self._retry_after.append(ranking.retry_after_s)
            # A conversation does not leave its peer, and its context, just because that is full.
            if pick or any(exclusion.code == "at_capacity" for exclusion in ranking.excluded):
                break
        tally.decision = tally.decision or self._explain(ranking, excluded, found=pick is not None)
        if pick is None:
            self._excluded = excluded
        return pick

    async def _draw(self, offers: list[Offer], is_hedge: bool) -> tuple[PeerRanking, Pick | None]:
        work, tally = self._work, self._tally
        router, number = work.catalogue.router, len(tally.attempts)
        draw = partial(
            self._mesh.health.draw,
            contenders(offers),
            router,
            caller=work.caller.id,
            deadline=work.until,
            attempt=number,
            can_repeat=number + 1 < router.max_attempts and all(map(work.is_repeatable_at, offers)),
            after_timeout=is_hedge or any(each.outcome == "timeout" for each in tally.failures),
            short_deadline=work.short_deadline,
        )
        if number or work.stored.record.job:
            return await draw()
        left_s = work.until - self._mesh.clock.now()
        return await draw_between_jobs(self._mesh.dispatcher, draw, work.caller.id, left_s)

    def _explain(self, ranking: PeerRanking, excluded: list[Exclusion], *, found: bool) -> Decision:
        plan = self._work.plan
        return plan.decision(
            decision="peer" if found else "none",
            candidates=ranking.candidates[:REASONS_KEPT],
            weights=vars(self._work.catalogue.router.weights),
            excluded=[*excluded, *plan.excluded][:REASONS_KEPT],
        )

    async def _reserve(self, offer: Offer) -> Reservation:
        work, lease, nanos = self._work, self._lease, to_nanos(offer.skill.cost_usd)
        try:
            if quote := work.quote(offer):
                nanos = quote.price_within(await self._budget_left())
            elif work.has_budget and sets_own_cost(offer.peer):
                await self._mesh.reported_costs.load((offer.peer.id, offer.skill.id))
            if nanos and work.envelope.max_cost_usd and lease.can_be_taken_over:
                # Store the cost first, so that a new owner counts it against `max_cost_usd`.
                cost = {"cost_usd": to_usd(self._tally.spent + nanos)}
                await lease.save(answer=self._tally.so_far().model_copy(update=cost))
            return await self._mesh.budgets.reserve(
                work.caller,
                lease.stored.record,
                work.catalogue.policy,
                nanos,
                first=self._tally.spent == 0,
                may_cost_more=may_cost_more(offer.peer),
            )
        except StoreUnavailable as error:
            raise store_down() from error

    async def _budget_left(self) -> int:
        """The most that the next attempt may spend, by the tightest budget."""
        work, spent = self._work, self._tally.spent
        left = [to_nanos(work.catalogue.policy.max_root_cost_usd) - spent]
        if work.envelope.max_cost_usd is not None:
            left.append(to_nanos(work.envelope.max_cost_usd) - spent)
        if (daily := work.caller.budget_usd_per_day) is not None:
            left.append(to_nanos(daily) - await self._mesh.budgets.spent_today(work.caller.id))
        return min(left)
