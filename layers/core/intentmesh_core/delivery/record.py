"""The life of one delegation, and what a repeat of its key gets.

Invariants:
- A record is `running`, under one owner, before anything is sent. Only that owner sends.
- Work that is not repeatable leaves `running` for `queued` or `freed` only when its owner knows
  that no attempt can have started.
- A `queued` record that is held for approval is never taken.
- An owner renews its lease. Once that lapses, the record is taken over or ends (`ends_at`).
- `done` and `freed` are final. The one exception is `unknown`, which a late result or an operator
  can replace, once.
"""

from operator import not_
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from intentmesh_core.model.answer import Answer, Decision, Problem
from intentmesh_core.model.conversation import PeerIds, ReplyDetails, RequestDetails
from intentmesh_core.model.digests import short_digest
from intentmesh_core.model.envelope import rounded
from intentmesh_core.model.errors import HTTP_STATUS, MeshError, Status
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.outcomes import OUTCOME_TRAITS
from intentmesh_core.model.tracing import TRACE_HEADERS

LEASE_S = 30  # how long an owner holds a record without renewing it
LISTEN_S = 600  # past its deadline, for the result of work that may have run
LATE_S = 30  # a call that takes longer is filed in history under its end, not its start
REPLAY_S = DAY_S  # how long a key replays its answer
PEERS_NAMED = 5  # in the message of an unknown outcome
UNKNOWN_KEPT_S = 30 * DAY_S
TEXT_KEPT_CHARS = 1000
PAYLOAD_KEPT_BYTES = 4000

State = Literal["queued", "running", "awaiting", "done", "freed"]
Event = Literal[
    "take", "wait", "accept", "store", "free", "refuse", "heal", "settle_done", "settle_not_done"
]

TRANSITIONS: dict[tuple[State, Event], State] = {
    ("queued", "take"): "running",
    ("queued", "store"): "done",  # cancelled, after an earlier worker may have started it
    ("queued", "free"): "freed",
    ("queued", "refuse"): "done",  # an operator refused a held call
    ("running", "take"): "running",  # a takeover
    ("running", "wait"): "queued",  # a job with no peer available for now
    ("running", "accept"): "awaiting",  # the peer will post its result
    ("running", "store"): "done",
    ("running", "free"): "freed",
    ("awaiting", "store"): "done",
    ("awaiting", "free"): "freed",
    ("done", "heal"): "done",  # a late result replaces `unknown`
    ("done", "settle_done"): "done",
    ("done", "settle_not_done"): "freed",
}

UNKNOWN_ADVICE = (
    "It may have run. Check with the peer before sending it under a new key, or have an operator "
    "settle it."
)


class IllegalMove(Exception):
    pass


class RequestOrigin(BaseModel):
    """What the peer's call takes from the caller's request, beside the envelope."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    traceparent: str | None = None
    tracestate: str | None = None
    baggage: str | None = None
    public_url: str | None = None  # where a peer reaches the mesh to post a result
    details: RequestDetails = Field(default=RequestDetails(), alias="conversation")

    def trace_headers(self) -> dict[str, str]:
        return {name: value for name in TRACE_HEADERS if (value := getattr(self, name))}


class Job(RequestOrigin):
    """What is stored for the worker that will run a queued request."""

    sealed_token: str | None = None  # `auth.token`, encrypted, until the outcome
    rounds: int = 0  # how often it has found no peer available
    due_at: float = 0
    listed_caller: bool = False  # so the job ends if its caller is removed from the config


class PeerTask(RequestOrigin):
    """A peer's task for running work, and what another instance needs to follow it."""

    peer: str
    ids: PeerIds
    sealed_token: str | None = None  # `auth.token`, encrypted, until the outcome


class Callback(BaseModel):
    url: str
    state: Literal["pending", "sent", "failed"] = "pending"
    tries: int = 0
    due_at: float = 0


class Approval(BaseModel):
    """The hold on a job whose skill has `approval: true`."""

    token: str  # random, so that a decision cannot apply to a later use of the key
    sent_by: str  # who signed in, which is not the caller if an operator named a `sender`
    names_deadline: bool  # if not, the job's time starts when it is approved
    decided_by: str | None = None


class Unsettled(BaseModel):
    """How a delegation had ended, before an operator settled it."""

    error: Problem | None = None
    duration_ms: int | None = None


class Record(BaseModel):
    """One delegation as it is stored: its claim on a key, its job and its entry in history."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: str  # made from the caller and the key
    caller: str
    rule: str | None = None  # the entry of `callers` that admitted it by its claims, if one did
    state: State
    owner: str  # the fencing token
    fingerprint: str
    exact: bool = False  # the fingerprint counts digits past a double's, which 0.1.0's do not
    user: str | None = None  # a digest that names the forwarded user, if there is one
    guessed: bool = Field(default=False, exclude_if=not_)  # the caller did not name the skill
    repeatable: bool = False
    # The peers that may get it. Nothing is written between choosing one and sending, so after a
    # crash this is all that is known of where it went.
    peers: list[str] = []
    created_at: float
    deadline: float
    lease_until: float = 0
    instance: str | None = None  # where its owner is, while it runs or listens for a late result
    task: PeerTask | None = None
    taken_over: bool = Field(default=False, exclude_if=not_)  # from an owner that may have sent it
    # Some of a repeatable job's output has gone out, so a worker must not run it again.
    streamed: bool = Field(default=False, exclude_if=not_)
    earlier_uses: int = Field(default=0, exclude_if=not_)  # of its key, freed or taken over since
    finished_at: float | None = None
    filed_at: float | None = None  # its place in history and usage, fixed by its outcome
    root: str
    depth: int = 0
    chain: list[str] = []
    # The answer so far. Its result is kept apart, as the record's body.
    answer: Answer
    http: int = 202
    decision: Decision | None = None
    reply_details: ReplyDetails | None = Field(default=None, alias="conversation")
    thread: str | None = None  # a protocol's name for a group of delegations
    text: str | None = None  # kept for corrections
    payload: str | None = None  # kept only if `history.payloads` is on
    job: Job | None = None
    approval: Approval | None = None
    callback: Callback | None = None
    # While awaiting or unknown: what the peer's attempt was charged, in nano-dollars, and to which
    # meters, each with its expiry.
    charge: tuple[int, dict[str, float]] | None = None
    body_blob: str | None = Field(default=None, alias="parcel_blob")  # where a large body is
    voted: bool = False
    settled_by: str | None = None
    unsettled: Unsettled | None = None
    # Once another outcome has replaced `unknown`: the labels by which usage first counts the call.
    first_labels: dict[str, str] | None = None

    @property
    def final(self) -> bool:
        return self.state in ("done", "freed")

    @property
    def is_held(self) -> bool:
        """Whether it awaits an operator's approval."""
        return self.state == "queued" and bool(self.approval and not self.approval.decided_by)

    @property
    def duration_ms(self) -> int | None:
        """How long it took. None if it has not ended, or if nobody was there to see it end."""
        if self.settled_by:
            return self.unsettled.duration_ms if self.unsettled else None
        code = self.answer.error and self.answer.error.code
        if self.finished_at is None or code in ("no_outcome", "instance_lost"):
            return None
        # A deadline may be noticed long after it has passed.
        is_overdue = code in ("deadline", "approval_expired")
        ended_at = min(self.finished_at, self.deadline) if is_overdue else self.finished_at
        return max(0, round((ended_at - self.created_at) * 1000))

    @property
    def peer_key(self) -> str:
        """The key that peers see: the same on every attempt, and another for another caller."""
        return self.id + self.fingerprint[:8]

    def after(self, event: Event, **changes: Any) -> Self:
        """The record after a move in `TRANSITIONS`. Any other move raises `IllegalMove`."""
        state = TRANSITIONS.get((self.state, event))
        if state is None:
            raise IllegalMove(f"A {self.state} delegation cannot {event}.")
        if state != "running":
            changes = {"instance": None, "task": None, **changes}
        elif self.state == "running":
            changes = {"taken_over": True, "answer": self._without_owner(), **changes}
        return self.model_copy(update={"state": state, **changes})

    def _without_owner(self) -> Answer:
        """The answer so far, once nobody is left to hear how its running attempts end."""
        ended = {"outcome": "lost", "error": "The instance that sent it stopped answering."}
        attempts = [
            attempt.model_copy(update=ended) if attempt.outcome == "running" else attempt
            for attempt in self.answer.attempts
        ]
        return self.answer.model_copy(update={"attempts": attempts})

    def abandoned(self) -> Self:
        """The record as another than its owner sees it, in order to end it."""
        return self.model_copy(update={"answer": self._without_owner()})

    @property
    def shows_a_start(self) -> bool:
        """Whether it is on record that a peer may have begun the work."""
        outcomes = (attempt.outcome for attempt in self.answer.attempts)
        return self.taken_over or any(OUTCOME_TRAITS[outcome].started for outcome in outcomes)

    @property
    def can_heal(self) -> bool:
        return self.state == "done" and self.answer.status == "unknown"

    def healed(self, answer: Answer, now: float, **changes: Any) -> Self:
        """An `unknown` with its late result. Its caller is called back again."""
        callback = self.callback and Callback(url=self.callback.url, due_at=now)
        return self.finish("heal", answer, now, callback=callback, **changes)

    def finish(self, event: Event, answer: Answer, now: float, **changes: Any) -> Self:
        """The final record, without the result or anything that only running work needs."""
        if answer.result_to_write is not None:
            answer = answer.model_copy(update={"result": None})
        return self.after(
            event,
            answer=answer,
            http=answer.http,
            finished_at=now,
            filed_at=self.filed_at or (now if now - self.created_at > LATE_S else self.created_at),
            job=self.job and Job(),
            body_blob=None,
            **{"charge": None, **changes},
        )

    def answer_with(self, status: Status, code: str, message: str) -> Answer:
        problem = Problem(code=code, message=message)
        return self.answer.model_copy(
            update={"status": status, "error": problem, "http": HTTP_STATUS[status]}
        )

    def answer_for(self, error: MeshError) -> Answer:
        """The answer so far, ended by `error`."""
        answer = self.answer_with(error.status, error.code, error.message)
        return answer.model_copy(update={"http": error.http, "retry_after_s": error.retry_after_s})

    @property
    def ends_at(self) -> float:
        """When it is given up: at its deadline, or its lease's end if no worker can go on."""
        worker_goes_on = self.task or (self.job and self.repeatable and not self.streamed)
        if self.state == "running" and not worker_goes_on:
            return min(self.deadline, self.lease_until)
        return self.deadline

    def is_overdue(self, now: float) -> bool:
        return not self.final and now >= self.ends_at

    @property
    def safe_at_deadline(self) -> bool:
        return self.repeatable or self.state == "queued"

    def after_deadline(self, now: float) -> Self:
        """The outcome of a record that reached `ends_at` without one."""
        ended, in_time = self.abandoned(), now < self.deadline
        if self.is_held:
            message = "No operator approved it by its deadline, and nothing ran."
            lapsed = self.answer_with("rejected", "approval_expired", message)
            return self.finish("free", lapsed, now)
        if self.safe_at_deadline:
            cause = "The instance that ran it stopped" if in_time else "The deadline passed"
            message = f"{cause} without a result. It is safe to send it again."
            code = "instance_lost" if in_time else "deadline"
            return self.finish("free", ended.answer_with("timeout", code, message), now)
        peers = [self.answer.peer] if self.answer.peer else self.peers
        named = " or ".join(peers[:PEERS_NAMED] + ["another"] * (len(peers) > PEERS_NAMED))
        cause = "the instance that ran it stopped" if in_time else "had no outcome by the deadline"
        message = f"It was meant for {named}, and {cause}. {UNKNOWN_ADVICE}"
        answer = ended.answer_with("unknown", "no_outcome", message)
        answer.peer = peers[0] if len(peers) == 1 else None
        return self.finish("store", answer, now, charge=self.charge, task=self.task)

    def lease_lapsed(self, now: float) -> bool:
        """Whether the work may be sent again by a new owner."""
        can_repeat = self.repeatable and not (self.task or self.streamed)
        return self.state == "running" and can_repeat and now >= self.lease_until

    def can_be_resumed(self, now: float) -> bool:
        """Whether a worker may follow the peer's task for its owner, or read it if `unknown`."""
        return self.task is not None and now >= self.lease_until

    def is_listened_to(self, now: float) -> bool:
        """Whether it is `unknown` while the mesh still waits for the peer, which may be working."""
        return self.can_heal and bool(self.instance or self.task) and now < self.deadline + LISTEN_S

    def can_be_taken(self, now: float) -> bool:
        """Whether a worker may start on this job."""
        if self.job is None or self.is_held or self.is_overdue(now):
            return False
        return (self.state == "queued" and now >= self.job.due_at) or self.lease_lapsed(now)

    def due_at(self) -> float | None:
        """When a worker should next look at it. None: it needs nothing more."""
        if self.final:
            callback = self.callback
            times = [callback.due_at] if callback and callback.state == "pending" else []
            return min([*times, self.lease_until] if self.task else times, default=None)
        if self.job and self.state == "queued":
            return min(self.job.due_at, self.deadline)
        if self.state == "running":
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


RepeatAction = Literal["replace", "conflict", "replay", "take_over", "in_progress"]


def action_on_repeat(stored: Record, new: Record, now: float) -> RepeatAction:
    """What becomes of a new request whose key is already in the ledger."""
    if stored.state == "freed" or (stored.state == "done" and now >= stored.binds_until()):
        return "replace"
    if stored.fingerprint != (new.fingerprint if stored.exact else rounded(new.fingerprint)):
        return "conflict"
    if stored.state in ("done", "awaiting") or (stored.job and (new.job or new.final)):
        return "replay"
    # A job is taken over by a worker, so that its caller still gets the outcome.
    if stored.lease_lapsed(now) and new.repeatable and not stored.job:
        return "take_over"
    return "in_progress"
