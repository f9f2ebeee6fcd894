"""The life of one delegation, and what a repeat of its key gets.

Invariants:
- A record is `running`, under one owner, before anything is sent. Only that owner sends.
- Work that is not repeatable leaves `running` for `queued` or `freed` only when its owner knows
  that no attempt can have started.
- `done` and `freed` are final. The one exception is an operator settling an `unknown`.
"""

from typing import Any, Literal, Self

from pydantic import BaseModel

from intentmesh_core.model.answer import Answer, Decision, Problem
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import rounded
from intentmesh_core.model.errors import HTTP_STATUS, Status
from intentmesh_core.model.limits import DAY_S

LEASE_S = 30
LATE_S = 30  # a call that takes longer is filed in history under its end, not its start
REPLAY_S = DAY_S
PEERS_NAMED = 5
UNKNOWN_KEPT_S = 30 * DAY_S

State = Literal["queued", "running", "awaiting", "done", "freed"]
Event = Literal["take", "wait", "accept", "store", "free", "settle_done", "settle_not_done"]

TRANSITIONS: dict[tuple[State, Event], State] = {
    ("queued", "take"): "running",
    ("queued", "free"): "freed",
    ("running", "take"): "running",  # a takeover
    ("running", "wait"): "queued",  # a job with no peer available for now
    ("running", "accept"): "awaiting",  # the peer will post its result
    ("running", "store"): "done",
    ("running", "free"): "freed",
    ("awaiting", "store"): "done",
    ("awaiting", "free"): "freed",
    ("done", "settle_done"): "done",
    ("done", "settle_not_done"): "freed",
}

UNKNOWN_ADVICE = (
    "It may have run. Check with the peer before sending it under a new key, or have an operator "
    "settle it."
)


class IllegalMove(Exception):
    pass


class Job(BaseModel):
    """What a worker needs beside the envelope."""

    traceparent: str | None = None
    tracestate: str | None = None
    public_url: str | None = None
    conversation: dict[str, Any] = {}
    sealed_token: str | None = None  # `auth.token`, encrypted, until the outcome
    rounds: int = 0  # how often it has found no peer available
    due_at: float = 0
    listed_caller: bool = False  # so the job ends if its caller is removed from the config


class Callback(BaseModel):
    url: str
    state: Literal["pending", "sent", "failed"] = "pending"
    tries: int = 0
    due_at: float = 0


class Record(BaseModel):
    id: str
    caller: str
    state: State
    owner: str  # the fencing token
    fingerprint: str
    exact: bool = False  # the fingerprint counts digits past a double's, which 0.1.0's do not
    repeatable: bool = False
    # Those that may get it. No write comes between the draw and the send, so after a crash this
    # is all that is known of where it went.
    peers: list[str] = []
    created_at: float
    deadline: float
    lease_until: float = 0
    finished_at: float | None = None
    filed_at: float | None = None  # its place in history and usage, fixed by its outcome
    root: str
    depth: int = 0
    chain: list[str] = []
    # The answer so far. Its result is kept apart, as the record's parcel.
    answer: Answer
    http: int = 202
    decision: Decision | None = None
    conversation: dict[str, Any] | None = None
    thread: str | None = None  # a front door's name for a group of delegations
    text: str | None = None  # kept for corrections
    payload: str | None = None  # kept only if `history.payloads` is on
    job: Job | None = None
    callback: Callback | None = None
    # While awaiting: what the peer's attempt was charged, in nano-dollars, and to which meters,
    # each with its expiry.
    charge: tuple[int, dict[str, float]] | None = None
    parcel_blob: str | None = None
    voted: bool = False
    settled_by: str | None = None

    @property
    def final(self) -> bool:
        return self.state in ("done", "freed")

    @property
    def peer_key(self) -> str:
        """The key that peers see: the same on every attempt, and another for another caller."""
        return self.id + self.fingerprint[:8]

    def after(self, event: Event, **changes: Any) -> Self:
        state = TRANSITIONS.get((self.state, event))
        if state is None:
            raise IllegalMove(f"A {self.state} delegation cannot {event}.")
        return self.model_copy(update={"state": state, **changes})

    def ended(self, event: Event, answer: Answer, now: float, **changes: Any) -> Self:
        return self.after(
            event,
            answer=answer if answer.result is None else answer.model_copy(update={"result": None}),
            http=answer.http,
            finished_at=now,
            filed_at=self.filed_at or (now if now - self.created_at > LATE_S else self.created_at),
            job=self.job and Job(),
            charge=None,
            parcel_blob=None,
            **changes,
        )

    def answer_with(self, status: Status, code: str, message: str) -> Answer:
        problem = Problem(code=code, message=message)
        return self.answer.model_copy(
            update={"status": status, "error": problem, "http": HTTP_STATUS[status]}
        )

    def overdue(self, now: float) -> bool:
        return not self.final and now >= self.deadline

    @property
    def safe_at_deadline(self) -> bool:
        return self.repeatable or self.state == "queued"

    def expired(self, now: float) -> Self:
        """The outcome of a record that reached its deadline without one."""
        if self.safe_at_deadline:
            message = "The deadline passed without a result. It is safe to send it again."
            return self.ended("free", self.answer_with("timeout", "deadline", message), now)
        peers = [self.answer.peer] if self.answer.peer else self.peers
        named = " or ".join(peers[:PEERS_NAMED] + ["another"] * (len(peers) > PEERS_NAMED))
        message = f"It was meant for {named}, and had no outcome by the deadline. {UNKNOWN_ADVICE}"
        answer = self.answer_with("unknown", "no_outcome", message)
        answer.peer = peers[0] if len(peers) == 1 else None
        return self.ended("store", answer, now)

    def lease_lapsed(self, now: float) -> bool:
        return self.state == "running" and self.repeatable and now >= self.lease_until

    def takeable(self, now: float) -> bool:
        """Whether a worker may start on this job."""
        if self.job is None or self.overdue(now):
            return False
        return (self.state == "queued" and now >= self.job.due_at) or self.lease_lapsed(now)

    def due_at(self) -> float | None:
        """When a worker should next look at it. None: it needs nothing more."""
        if self.final:
            callback = self.callback
            return callback.due_at if callback and callback.state == "pending" else None
        if self.job and self.state == "queued":
            return min(self.job.due_at, self.deadline)
        if self.job and self.state == "running" and self.repeatable:
            return min(self.lease_until, self.deadline)
        return self.deadline

    def binds_until(self) -> float:
        """Until when a `done` record holds its key."""
        kept_s = UNKNOWN_KEPT_S if self.answer.status == "unknown" else REPLAY_S
        return (self.finished_at or self.deadline) + kept_s

    def expires_at(self, retention_s: float) -> float:
        if not self.final:
            return self.deadline + UNKNOWN_KEPT_S
        return max(self.binds_until(), (self.finished_at or self.deadline) + retention_s)


def record_id(caller: str, key: str) -> str:
    return short_digest(f"{caller}\n{key}".encode())


Ruling = Literal["replace", "conflict", "replay", "take_over", "in_progress"]


def rule_on_repeat(held: Record, new: Record, now: float) -> Ruling:
    """What becomes of a new request whose key is already in the ledger."""
    if held.state == "freed" or (held.state == "done" and now >= held.binds_until()):
        return "replace"
    if held.fingerprint != (new.fingerprint if held.exact else rounded(new.fingerprint)):
        return "conflict"
    if held.state in ("done", "awaiting") or (held.job and (new.job or new.final)):
        return "replay"
    # A job is taken over by a worker, so that its caller still gets the outcome.
    if held.lease_lapsed(now) and new.repeatable and not held.job:
        return "take_over"
    return "in_progress"
