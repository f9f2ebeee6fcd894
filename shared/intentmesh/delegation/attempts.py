"""Draw a peer, reserve, send, check the reply, and go on to another while that is safe."""

import asyncio
import math
from collections.abc import Coroutine
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.conversations import asked_to_stop
from intentmesh.delegation.route import Plan, contenders
from intentmesh.mesh import Mesh
from intentmesh.ports.storage import StoreUnavailable, new_token
from intentmesh.ports.transport import Call, Reply
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.failures import Failure, none_available, out_of_time, store_down
from intentmesh_core.delivery.record import Job
from intentmesh_core.model.answer import Answer, Attempt, Decision, Exclusion
from intentmesh_core.model.envelope import Envelope, ResponseSchema
from intentmesh_core.model.errors import HTTP_STATUS, MeshError, Status, over_budget
from intentmesh_core.model.jsontext import read_json
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.tracing import context_headers, next_traceparent
from intentmesh_core.model.values import to_nanos, to_usd

ATTEMPTS_KEPT = 40
REASONS_KEPT = 20


def charge_for(reply: Reply, reserved: int) -> int:
    if not OUTCOME_TRAITS[reply.outcome].started:
        return 0
    return reserved if reply.cost_usd is None else min(reserved, to_nanos(reply.cost_usd))


async def checked(
    mesh: Mesh, caller: str, schema: ResponseSchema | None, reply: Reply, left_s: float = math.inf
) -> Reply:
    """Hold a result to its schema. A peer that asks a question has given no result yet."""
    if reply.outcome != "ok" or schema is None or (reply.conversation or {}).get("interrupted"):
        return reply
    # A result marked `embedded` is JSON that is kept as the very text that the peer wrote.
    result = read_json(reply.result) if (reply.conversation or {}).get("embedded") else reply.result
    mismatch = await mesh.checker.check(schema, result, caller, left_s)
    return replace(reply, outcome="schema_mismatch", message=mismatch) if mismatch else reply


@dataclass(slots=True)
class Delivery:
    """The attempts that one owner makes for one delegation."""

    mesh: Mesh
    catalogue: Catalogue
    caller: Caller
    envelope: Envelope
    plan: Plan
    entry: StoredDelegation
    origin: Job  # where the request came from
    until: float  # the deadline, or the end of the host's time if that is sooner
    short_deadline: bool

    attempts: list[Attempt] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    decision: Decision | None = None
    reply: Reply | None = None  # of the last attempt that may have started
    reservation: Reservation | None = None  # for that attempt
    spent: int = 0
    fenced: bool = False  # another instance owns the record now
    # Writes that follow an attempt. The next attempt waits for them; the answer does not.
    closing: list[asyncio.Task[None]] = field(default_factory=list)

    def _repeatable(self, offer: Offer) -> bool:
        return self.envelope.retry_safe or offer.skill.idempotent

    def _left(self, offers: list[Offer]) -> list[Offer]:
        if any(failure.started for failure in self.failures):
            offers = [offer for offer in offers if self._repeatable(offer)]
        if self.envelope.max_cost_usd is None:
            return offers
        budget = to_nanos(self.envelope.max_cost_usd) - self.spent
        return [offer for offer in offers if to_nanos(offer.skill.cost_usd) <= budget]

    async def run(self) -> Answer:
        self.spent = to_nanos(self.entry.record.answer.cost_usd)
        ending = await self._attempt_each()
        if isinstance(ending, Reply):
            status: Status = "ok" if ending.outcome == "ok" else "accepted"
            return self._answer(status, HTTP_STATUS[status], result=ending.result)
        started = [failure for failure in self.failures if failure.started]
        error = started[-1].error() if started else ending
        refused = Answer.refusal(error)
        return self._answer(
            error.status, error.http, error=refused.error, retry_after_s=error.retry_after_s
        )

    def _answer(self, status: str, http: int, **fields: Any) -> Answer:
        earlier = self.entry.record.answer
        started = [a.peer for a in self.attempts if OUTCOME_TRAITS[a.outcome].started]
        return earlier.model_copy(
            update={
                "status": status,
                "http": http,
                "peer": started[-1] if started else None,
                "cost_usd": to_usd(self.spent),
                "attempts": [*earlier.attempts, *self.attempts][-ATTEMPTS_KEPT:],
                "conversation": self.reply and self.reply.conversation,
                **fields,
            }
        )

    async def _attempt_each(self) -> Reply | MeshError:
        """A good reply, or else why it stopped: the answer, if no attempt can have started."""
        mesh, router = self.mesh, self.catalogue.router
        offers = self._left(self.plan.offers)
        refusal = None if offers else self._over_budget()
        excluded: list[Exclusion] = []
        waits: list[float] = []
        while offers and len(self.attempts) < router.max_attempts and not self._must_stop():
            ranking, pick = await mesh.health.draw(
                contenders(offers),
                router,
                deadline=self.until,
                attempt=len(self.attempts),
                can_repeat=len(self.attempts) + 1 < router.max_attempts
                and all(map(self._repeatable, offers)),
                after_timeout=any(failure.outcome == "timeout" for failure in self.failures),
                short_deadline=self.short_deadline,
            )
            self.decision = self.decision or self.plan.decision(
                decision="peer" if pick else "none",
                candidates=ranking.candidates[:REASONS_KEPT],
                weights=vars(router.weights),
                excluded=[*ranking.excluded, *self.plan.excluded][:REASONS_KEPT],
            )
            if pick is None:
                excluded = ranking.excluded
                waits += [] if ranking.retry_after_s is None else [ranking.retry_after_s]
                break
            offer = next(offer for offer in offers if offer.peer.id == pick.peer)
            try:
                reservation = await self._reserve(offer)
            except MeshError as error:
                await mesh.health.abandon(pick)
                refusal = error  # a cheaper peer may still fit
                offers = [o for o in offers if o.skill.cost_usd < offer.skill.cost_usd]
                continue
            if self._must_stop():
                await mesh.budgets.settle(reservation, 0)
                await mesh.health.abandon(pick)
                break
            began = mesh.clock.now()
            reply = await self._send(offer, min(pick.timeout_s, self.until - began))
            seconds = max(0.0, mesh.clock.now() - began)
            reply = await checked(
                mesh,
                self.caller.id,
                self.envelope.response_schema,
                reply,
                self.until - began - seconds,
            )
            self._close(
                mesh.health.finish(
                    pick,
                    reply.outcome,
                    seconds=seconds,
                    caller=self.caller.id,
                    retry_after_s=reply.retry_after_s,
                )
            )
            self._note(offer, reply, reservation, began, seconds)
            if reply.outcome in ("ok", "accepted"):
                return reply
            failure = Failure(offer.peer.id, reply.outcome, reply.message, self._repeatable(offer))
            self.failures.append(failure)
            if failure.ends_call:
                break
            await asyncio.gather(*self.closing)  # the next draw and reservation depend on them
            waits += [] if reply.retry_after_s is None else [reply.retry_after_s]
            offers = self._left([other for other in offers if other is not offer])
        if mesh.clock.now() >= self.until:
            return out_of_time()
        intent = self.plan.matched.intent or ""
        return refusal or none_available(intent, self.failures, excluded, min(waits, default=None))

    def _must_stop(self) -> bool:
        return self.fenced or self.mesh.clock.now() >= self.until

    def _over_budget(self) -> MeshError:
        message = "An earlier attempt has used up `max_cost_usd`. Raise it, and send it again."
        return over_budget("over_budget", message)

    def _close(self, write: Coroutine[Any, Any, None]) -> None:
        self.closing.append(self.mesh.background.spawn(write))

    def _note(
        self, offer: Offer, reply: Reply, reservation: Reservation, began: float, seconds: float
    ) -> None:
        """Account for an attempt."""
        charge = charge_for(reply, reservation.nanos)
        self.spent += charge
        if reservation.day or charge < reservation.nanos:
            self._close(self.mesh.budgets.settle(reservation, charge))
        self.attempts.append(
            Attempt(
                peer=offer.peer.id,
                outcome=reply.outcome,
                latency_ms=round(seconds * 1000),
                offset_ms=round((began - self.entry.record.created_at) * 1000),
                cost_usd=to_usd(charge),
            )
        )
        if OUTCOME_TRAITS[reply.outcome].started:
            self.reply, self.reservation = reply, reservation._replace(nanos=charge)

    async def _reserve(self, offer: Offer) -> Reservation:
        mesh, record, nanos = self.mesh, self.entry.record, to_nanos(offer.skill.cost_usd)
        try:
            if nanos and self.envelope.max_cost_usd and record.repeatable and self.entry.version:
                # Whoever takes over must count this attempt against `max_cost_usd`.
                answer = record.answer.model_copy(update={"cost_usd": to_usd(self.spent + nanos)})
                await self.amend(answer=answer)
            return await mesh.budgets.reserve(
                self.caller, record, self.catalogue.policy, nanos, first=self.spent == 0
            )
        except StoreUnavailable as error:
            raise store_down() from error

    async def amend(self, **changes: Any) -> None:
        """Change the running record, and learn whether this owner still has it."""
        self.entry = replace(self.entry, record=self.entry.record.model_copy(update=changes))
        applied, held = await self.mesh.ledger.save(self.entry)
        if applied and held:
            self.entry = replace(self.entry, version=held.version)
        else:
            self.fenced = True

    async def _send(self, offer: Offer, timeout_s: float) -> Reply:
        call = self._call(offer, timeout_s)
        transport = self.mesh.transports.get(offer.peer.protocol)
        try:
            return await transport.send(call)
        except Exception as error:  # a fault in a codec must still end in a recorded outcome
            kind = type(error).__name__
            self.mesh.telemetry.log("transport_fault", level="error", peer=offer.peer.id, kind=kind)
            return Reply("lost", message=f"its reply could not be read ({kind})")

    def _call(self, offer: Offer, timeout_s: float) -> Call:
        peer, skill = offer
        record, envelope, origin = self.entry.record, self.envelope, self.origin
        auth = envelope.auth.model_copy(
            update={
                "token": envelope.auth.token if peer.auth.type == "forward" else None,
                "delegation_depth": record.depth + 1,
                "root_request_id": record.root,
                "chain": [*record.chain, peer.id],
            }
        )
        results = origin.public_url and f"{origin.public_url}/v1/results/{record.peer_key}"
        outbound = envelope.model_copy(
            update={
                "request_id": record.answer.request_id,
                "trace_id": record.answer.trace_id,
                "idempotency_key": record.peer_key,
                "sender": record.caller,
                "recipient": peer.id,
                "intent": skill.remote_id or skill.id,
                "reply_to": results,
                "deadline": datetime.fromtimestamp(record.deadline, UTC),
                "timeout_ms": None,
                "candidates": None,
                "auth": auth,
            }
        )
        headers = context_headers(auth)
        headers["X-Idempotency-Key"] = record.peer_key
        headers["traceparent"] = next_traceparent(
            origin.traceparent, record.answer.trace_id or "", new_token()
        )
        if origin.tracestate:
            headers["tracestate"] = origin.tracestate
        stop = partial(asked_to_stop, self.mesh, record)
        return Call(
            peer, skill, outbound, headers, timeout_s, self.catalogue, origin.conversation, stop
        )
