"""What goes into `execute`, and what comes out of it."""

import math
from collections.abc import Awaitable, Callable
from typing import Self

from intentmesh.components.budgets.budgets import Reservation
from intentmesh.components.ledger.ledger import StoredDelegation
from intentmesh.delegation.steps.plan import Plan
from intentmesh.ports.immutable import immutable
from intentmesh.ports.storage import UntilDurable
from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.catalogue.config import Caller
from intentmesh_core.delivery.record import LISTEN_S, RequestOrigin
from intentmesh_core.delivery.token_costs import Quote
from intentmesh_core.model.answer import Answer, Decision
from intentmesh_core.model.envelope import Envelope


@immutable
class Work:
    """A delegation that this instance owns: one that it has claimed, or a job that it has taken."""

    catalogue: Catalogue
    caller: Caller
    envelope: Envelope
    plan: Plan
    stored: StoredDelegation
    origin: RequestOrigin
    until: float  # the deadline, or the end of the host's time if that is sooner
    short_deadline: bool  # the caller allowed less time than the default
    host_until: float | None  # the end of the host's time, if it has a limit
    until_durable: UntilDurable | None = None  # its claim; nothing may be sent before that

    @classmethod
    def of_job(
        cls,
        catalogue: Catalogue,
        caller: Caller,
        envelope: Envelope,
        plan: Plan,
        taken: StoredDelegation,
        *,
        now: float,
        host_until: float | None = None,
    ) -> Self:
        deadline = taken.record.deadline
        return cls(
            catalogue=catalogue,
            caller=caller,
            envelope=envelope,
            plan=plan,
            stored=taken,
            origin=taken.record.job or RequestOrigin(),
            until=min(deadline, host_until or deadline),
            short_deadline=(deadline - now) * 1000 < catalogue.router.default_timeout_ms,
            host_until=host_until,
        )

    @property
    def listen_until(self) -> float:
        """Until when a late result is waited for."""
        return min(self.until + LISTEN_S, self.host_until or math.inf)

    @property
    def has_budget(self) -> bool:
        return not (self.envelope.max_cost_usd is None and self.caller.budget_usd_per_day is None)

    def quote(self, offer: Offer) -> Quote | None:
        """What the call may cost at a peer that is paid by the token. None for any other."""
        return Quote.of(offer, self.envelope, self.origin.details.earlier_turns)

    def is_repeatable_at(self, offer: Offer) -> bool:
        return self.envelope.retry_safe or offer.skill.idempotent


# Waits for an attempt that runs on past its deadline. Gives None if the outcome stays unknown.
LateResult = Callable[[], Awaitable["Execution | None"]]


@immutable
class Execution:
    """How the work went. Nothing in it has been stored yet."""

    work: Work
    stored: StoredDelegation  # as its owner last wrote it
    answer: Answer
    decision: Decision | None = None  # why the first peer was chosen
    # What the last attempt that may have started was charged. None: no attempt can have started.
    charge: Reservation | None = None
    binds_key: bool = False  # a repeat of the key must get this answer, and not run the work again
    postponed: bool = False  # a job could not begin because the store failed
    late: LateResult | None = None
    refund: int = 0  # with a late result: how much less it cost than was charged, in nano-dollars
