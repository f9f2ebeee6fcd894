"""A backlog: one caller's waiting jobs for one skill, which may all go to the same peers."""

from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel
from pydantic_core import to_json

from intentmesh_core.catalogue.catalogue import Catalogue, Offer
from intentmesh_core.delivery.record import Record
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import Envelope
from intentmesh_core.policy import trust

# What an operator did that keeps a backlog's jobs waiting, until it is undone or they expire.
HoldReason = Literal["drained", "caller_removed", "peer_removed", "router_disabled"]

TURN = "turn "  # starts the message that hands a job to a worker: "turn BACKLOG POSITION"
_SCREENED = {"intent", "recipient", "candidates", "classification", "max_cost_usd"}


class Screened(NamedTuple):
    """Where a backlog's jobs may go now. With no offers and no hold, policy refuses them."""

    offers: list[Offer]
    hold: HoldReason | None = None


class Backlog(BaseModel, defer_build=True):
    caller: str
    listed_caller: bool
    rule: str | None = None  # the entry of `callers` that admitted the caller by its claims
    peers: list[str]  # those that policy permitted when the job was last planned
    request: Envelope  # only the fields that policy screens peers by, from one of its jobs

    @classmethod
    def of(cls, record: Record, envelope: Envelope) -> Self:
        # Policy asks only whether there is a token to forward, so the token itself is not stored.
        auth = {"chain": envelope.auth.chain, "token": "-" if envelope.auth.token else None}
        fields = envelope.model_dump(include=_SCREENED) | {"auth": auth}
        return cls(
            caller=record.caller,
            rule=record.rule,
            listed_caller=bool(record.job and record.job.listed_caller),
            peers=record.peers,
            request=Envelope.model_validate(fields),
        )

    @cached_property
    def id(self) -> str:
        return _backlog_id(self.caller, self.request.intent, self.peers)

    def screen(self, catalogue: Catalogue) -> Screened:
        if self.listed_caller and (self.rule or self.caller) not in catalogue.caller_by_id:
            return Screened([], "caller_removed")
        if not catalogue.router.enabled:
            return Screened([], "router_disabled")
        offers = catalogue.offers.get(self.request.intent or "", [])
        permitted, excluded = trust.screen(catalogue, self.caller, self.request, offers)
        if permitted:
            return Screened(permitted)
        if any(exclusion.code == "drained" for exclusion in excluded):
            return Screened([], "drained")
        is_gone = not offers or set(self.peers) - {peer.id for peer, _ in offers}
        return Screened([], "peer_removed" if is_gone else None)

    def competes_with(self, other: "Backlog") -> bool:
        return self.waits_for(other.peers)

    def waits_for(self, peers: list[str]) -> bool:
        return not set(self.peers).isdisjoint(peers)


class Place(NamedTuple):
    """A job's place in its backlog. Places sort oldest first."""

    backlog: str
    position: str

    @classmethod
    def of(cls, record: Record) -> Self:
        backlog = _backlog_id(record.caller, record.answer.intent, record.peers)
        return cls(backlog, f"{int(record.created_at * 1e6):016d}#{record.id}")

    @classmethod
    def in_message(cls, body: str) -> Self:
        return cls(*body.removeprefix(TURN).split(" "))

    @property
    def message(self) -> str:
        return f"{TURN}{self.backlog} {self.position}"

    @property
    def record_id(self) -> str:
        return self.position.partition("#")[2]

    @property
    def created_at(self) -> float:
        return int(self.position.partition("#")[0]) / 1e6


def _backlog_id(caller: str, intent: str | None, peers: list[str]) -> str:
    return short_digest(to_json([caller, intent, sorted(peers)]))
