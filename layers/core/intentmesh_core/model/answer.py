"""What the mesh says back: the answer to a delegation, and the decision that explains a route."""

from decimal import Decimal
from operator import not_
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from intentmesh_core.model.conversation import ReplyDetails
from intentmesh_core.model.decimals import allow_raw_json
from intentmesh_core.model.errors import MeshError, Status
from intentmesh_core.model.outcomes import Outcome
from intentmesh_core.model.values import EffectName, Usd


class Match(BaseModel):
    intent: str
    confidence: float
    methods: list[str]


class Choice(BaseModel):
    """A skill that a caller may pick, by sending its id as `intent`."""

    intent: str
    confidence: float
    description: str = ""
    effect: EffectName
    input_schema: dict[str, Any] = {}  # empty if the skill declares none


class Found(BaseModel):
    """The result of a search."""

    skills: list[Choice]  # best first


Move = Literal["started", "stayed", "moved", "returned"]


class TurnReport(BaseModel):
    """Where a turn of a conversation went, and why."""

    conversation_id: str
    number: int  # from 1
    move: Move  # `returned` is a move to a skill that the conversation was with before
    reason: str  # a whole sentence


class Unhandled(BaseModel):
    """A part of a request's text that is for another skill than the one that got the request."""

    intent: str
    text: str


class Matched(BaseModel):
    """The skill that a request was matched to. `matches` is given even when none was chosen."""

    intent: str | None = None
    matches: list[Match] = []
    # Why no skill was chosen, or which skill was nearly as likely: a whole sentence.
    reason: str | None = None
    # Set when the semantic stage was wanted and could not run: the cause.
    degraded: str | None = None
    # The skill that fits best, if the caller may not use it. Only an operator may be told.
    barred: str | None = Field(default=None, exclude=True)
    # With no skill chosen: the best few, best first, if one of them is probably right.
    shortlist: list[str] = Field(default=[], exclude=True)
    turn: TurnReport | None = Field(default=None, exclude_if=not_)  # only in a conversation
    unhandled: tuple[Unhandled, ...] = Field(default=(), exclude_if=not_)


class Candidate(BaseModel):
    peer: str
    score: float
    parts: dict[str, float]  # health, latency, quality and trust, each 0 to 1, before weighting
    chance: float = 0  # of being drawn for a first attempt
    in_flight: int = 0  # a busy peer is drawn less than its score alone would have it
    cost_usd: Usd = Decimal(0)
    # Only for a peer that is being tested: after its breaker opened, or after a time with no calls.
    role: Literal["probe", "trial"] | None = Field(default=None, exclude_if=not_)
    weight: float = Field(default=1, exclude_if=lambda weight: weight == 1)  # the operator's


class Exclusion(BaseModel):
    peer: str
    code: str
    reason: str


class Problem(BaseModel):
    code: str
    message: str


class Decision(Matched):
    decision: Literal["local", "peer", "none"]
    candidates: list[Candidate] = []
    weights: dict[str, float] = {}  # of the candidates' parts, as they were set at the time
    excluded: list[Exclusion] = []
    confirm: bool = False  # a delegation would be answered `confirm`, with these choices
    choices: list[Choice] = Field(default=[], exclude_if=not_)
    # Why the candidates' chances do not follow their scores. It is added when a decision is shown.
    traffic_note: str | None = Field(default=None, exclude_if=not_)
    # Only in a dry run: the matched skill, what a delegation would be refused with, and whether it
    # would be held for an operator.
    skill: Choice | None = Field(default=None, exclude_if=not_)
    refusal: Problem | None = Field(default=None, exclude_if=not_)
    needs_approval: bool = Field(default=False, exclude_if=not_)


class Attempt(BaseModel):
    peer: str
    outcome: Outcome
    latency_ms: int
    offset_ms: int = 0  # from the start of the delegation
    cost_usd: Usd = Decimal(0)
    error: str | None = Field(default=None, exclude_if=not_)  # why it gave no result


class Answer(BaseModel):
    request_id: str | None = None
    trace_id: str | None = None
    status: Status
    result: Any = None
    intent: str | None = None
    peer: str | None = None
    cost_usd: Usd = Decimal(0)
    replayed: bool = False
    error: Problem | None = None
    attempts: list[Attempt] = []
    choices: list[Choice] = Field(default_factory=list, exclude_if=not_)  # only with `confirm`
    awaits_approval: bool = Field(default=False, exclude_if=not_)  # only with `accepted`
    # Only when the payload does not fit: the schema that it must fit.
    input_schema: dict[str, Any] | None = Field(default=None, exclude_if=not_)
    degraded: str | None = None
    turn: TurnReport | None = Field(default=None, exclude_if=not_)  # only in a conversation
    # What the text also asked for, and was not sent to a skill that does it.
    unhandled: tuple[Unhandled, ...] = Field(default=(), exclude_if=not_)
    # With `cancelled`: whether a peer may have begun the work.
    started: bool | None = Field(default=None, exclude_if=lambda value: value is None)

    # These three are for the endpoints, and are not part of the JSON body.
    http: int = Field(default=200, exclude=True)
    retry_after_s: float | None = Field(default=None, exclude=True)
    reply_details: ReplyDetails | None = Field(default=None, exclude=True)

    @property
    def result_to_write(self) -> Any:
        """The result for `write_json`. Unlike `result`, this leaves `RawJson` unparsed."""
        return self.__dict__["result"]

    @property
    def notice(self) -> str | None:
        """What a person must be told beside the result: that only a part was done."""
        if not self.unhandled:
            return None
        parts = " and ".join(f'"{part.text}"' for part in self.unhandled)
        return f"Only a part of this was handled. Ask for {parts} separately."

    @classmethod
    def refusal(cls, error: MeshError, **fields: Any) -> Self:
        return cls(
            status=error.status,
            error=Problem(code=error.code, message=error.message),
            http=error.http,
            retry_after_s=error.retry_after_s,
            **fields,
        )


allow_raw_json(Answer, "result")
