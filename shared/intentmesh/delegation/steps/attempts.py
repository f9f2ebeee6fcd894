"""The failover loop: choose a peer, reserve its price, send, and try another while that is safe."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NamedTuple

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.budgets.charges import charge_for, may_cost_more
from intentmesh.components.health.health import Pick
from intentmesh.delegation.steps.lease import Lease
from intentmesh.delegation.steps.plan import REASONS_KEPT, contenders
from intentmesh.delegation.steps.send import check_result, send
from intentmesh.delegation.steps.work import Execution, Work
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable
from intentmesh.ports.transport import Reply
from intentmesh_core.balancing.selection import PeerRanking
from intentmesh_core.catalogue.catalogue import Offer
from intentmesh_core.delivery.failures import (
    Failure,
    budget_used_up,
    none_available,
    out_of_time,
    store_down,
)
from intentmesh_core.model.answer import Attempt, Decision, Exclusion, Problem
from intentmesh_core.model.errors import HTTP_STATUS, MeshError, Status
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.values import to_nanos, to_usd

ATTEMPTS_KEPT = 40  # in an answer; a job that waits many times can make more


class _Started(NamedTuple):
    """An attempt whose peer may have done the work."""

    peer: str
    reply: Reply
    charge: Reservation


class Attempts:
    """The attempts that one owner makes for one delegation. Call `run` once."""

    def __init__(self, mesh: Mesh, work: Work, lease: Lease) -> None:
        self._mesh, self._work, self._lease = mesh, work, lease
        self._spent = to_nanos(work.stored.record.answer.cost_usd)
        self._attempts: list[Attempt] = []
        self._failures: list[Failure] = []
        self._last_started: _Started | None = None
        self._decision: Decision | None = None
        self._excluded: list[Exclusion] = []  # why no peer could be chosen, if none could
        self._retry_after: list[float] = []  # the waits that peers and breakers have asked for
        # Writes that follow an attempt. The next attempt waits for them; the answer does not.
        self._writes: list[asyncio.Task[None]] = []

    async def run(self) -> Execution:
        offers = self._usable(self._work.plan.offers)
        refusal = None if offers else budget_used_up()
        while offers and self._may_go_on() and (pick := await self._choose(offers)):
            offer = next(offer for offer in offers if offer.peer.id == pick.peer)
            try:
                reservation = await self._reserve(offer)
            except MeshError as error:
                await self._mesh.health.abandon(pick)
                refusal = error  # a cheaper peer may still fit
                offers = [o for o in offers if o.skill.cost_usd < offer.skill.cost_usd]
                continue
            if not self._may_go_on():
                await self._mesh.budgets.settle(reservation, 0)
                await self._mesh.health.abandon(pick)
                break
            reply = await self._attempt(offer, pick, reservation)
            if reply.outcome in ("ok", "accepted"):
                return self._succeeded(reply)
            if self._add_failure(offer, reply).ends_call:
                break
            await asyncio.gather(*self._writes)  # the next choice and reservation depend on them
            offers = self._usable([other for other in offers if other is not offer])
        return self._failed(refusal)

    def _may_go_on(self) -> bool:
        return (
            len(self._attempts) < self._work.catalogue.router.max_attempts
            and not self._lease.is_lost
            and self._mesh.clock.now() < self._work.until
        )

    def _is_repeatable(self, offer: Offer) -> bool:
        return self._work.envelope.retry_safe or offer.skill.idempotent

    def _usable(self, offers: list[Offer]) -> list[Offer]:
        """The offers that are still safe to try, and that fit what is left of `max_cost_usd`."""
        if self._last_started:
            offers = list(filter(self._is_repeatable, offers))
        if self._work.envelope.max_cost_usd is None:
            return offers
        budget = to_nanos(self._work.envelope.max_cost_usd) - self._spent
        return [offer for offer in offers if to_nanos(offer.skill.cost_usd) <= budget]

    async def _choose(self, offers: list[Offer]) -> Pick | None:
        work, router, number = self._work, self._work.catalogue.router, len(self._attempts)
        ranking, pick = await self._mesh.health.draw(
            contenders(offers),
            router,
            caller=work.caller.id,
            deadline=work.until,
            attempt=number,
            can_repeat=number + 1 < router.max_attempts and all(map(self._is_repeatable, offers)),
            after_timeout=any(failure.outcome == "timeout" for failure in self._failures),
            short_deadline=work.short_deadline,
        )
        self._decision = self._decision or self._explain(ranking, found=pick is not None)
        if pick is None:
            self._excluded = ranking.excluded
            if ranking.retry_after_s is not None:
                self._retry_after.append(ranking.retry_after_s)
        return pick

    def _explain(self, ranking: PeerRanking, *, found: bool) -> Decision:
        plan = self._work.plan
        return plan.decision(
            decision="peer" if found else "none",
            candidates=ranking.candidates[:REASONS_KEPT],
            weights=vars(self._work.catalogue.router.weights),
            excluded=[*ranking.excluded, *plan.excluded][:REASONS_KEPT],
        )

    async def _reserve(self, offer: Offer) -> Reservation:
        work, record, nanos = self._work, self._lease.stored.record, to_nanos(offer.skill.cost_usd)
        try:
            if nanos and work.envelope.max_cost_usd and self._lease.can_be_taken_over:
                # Store the cost first, so that a new owner counts it against `max_cost_usd`.
                answer = record.answer.model_copy(update={"cost_usd": to_usd(self._spent + nanos)})
                await self._lease.update(answer=answer)
            return await self._mesh.budgets.reserve(
                work.caller,
                record,
                work.catalogue.policy,
                nanos,
                first=self._spent == 0,
                may_cost_more=may_cost_more(offer.peer),
            )
        except StoreUnavailable as error:
            raise store_down() from error

    async def _attempt(self, offer: Offer, pick: Pick, reservation: Reservation) -> Reply:
        """Send to one peer, and account for the attempt in its health and in the budgets."""
        mesh, work, began = self._mesh, self._work, self._mesh.clock.now()
        reply = await send(mesh, work, offer, min(pick.timeout_s, work.until - began))
        seconds = max(0.0, mesh.clock.now() - began)
        schema, left_s = work.envelope.response_schema, work.until - began - seconds
        reply = await check_result(mesh, work.caller.id, schema, reply, left_s)
        self._write_in_background(
            mesh.health.finish(
                pick,
                reply.outcome,
                seconds=seconds,
                caller=work.caller.id,
                retry_after_s=reply.retry_after_s,
            )
        )
        charge = charge_for(mesh.telemetry, offer.peer, reply, reservation.nanos)
        self._spent += charge
        if reservation.day or charge != reservation.nanos:
            self._write_in_background(mesh.budgets.settle(reservation, charge))
        self._attempts.append(
            Attempt(
                peer=offer.peer.id,
                outcome=reply.outcome,
                latency_ms=round(seconds * 1000),
                offset_ms=round((began - work.stored.record.created_at) * 1000),
                cost_usd=to_usd(charge),
            )
        )
        if OUTCOME_TRAITS[reply.outcome].started:
            self._last_started = _Started(offer.peer.id, reply, reservation._replace(nanos=charge))
        return reply

    def _write_in_background(self, write: Coroutine[Any, Any, None]) -> None:
        self._writes.append(self._mesh.background.spawn(write))

    def _add_failure(self, offer: Offer, reply: Reply) -> Failure:
        failure = Failure(offer.peer.id, reply.outcome, reply.message, self._is_repeatable(offer))
        self._failures.append(failure)
        if reply.retry_after_s is not None and not failure.ends_call:
            self._retry_after.append(reply.retry_after_s)
        return failure

    def _succeeded(self, reply: Reply) -> Execution:
        status: Status = "ok" if reply.outcome == "ok" else "accepted"
        return self._execution(status, http=HTTP_STATUS[status], result=reply.result)

    def _failed(self, refusal: MeshError | None) -> Execution:
        """Answer with the last failure that may have started, or else with why nothing ran."""
        if started := [failure for failure in self._failures if failure.started]:
            error = started[-1].error()
        elif self._mesh.clock.now() >= self._work.until:
            error = out_of_time()
        else:
            intent, wait_s = self._work.plan.matched.intent, min(self._retry_after, default=None)
            error = refusal or none_available(intent or "", self._failures, self._excluded, wait_s)
        return self._execution(
            error.status,
            http=error.http,
            error=Problem(code=error.code, message=error.message),
            retry_after_s=error.retry_after_s,
        )

    def _execution(self, status: Status, **fields: Any) -> Execution:
        stored, started = self._lease.stored, self._last_started
        earlier = stored.record.answer
        answer = earlier.model_copy(
            update={
                "status": status,
                "peer": started and started.peer,
                "cost_usd": to_usd(self._spent),
                "attempts": [*earlier.attempts, *self._attempts][-ATTEMPTS_KEPT:],
                "reply_details": started and started.reply.details,
                **fields,
            }
        )
        binds_key = status == "ok" or any(failure.binds_key for failure in self._failures)
        charge = started.charge if started else None
        return Execution(self._work, stored, answer, self._decision, charge, binds_key)
