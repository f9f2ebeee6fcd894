"""The `router`, `policy` and `history` sections of mesh.yaml."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    FailFast,
    Field,
)

from intentmesh_core.catalogue.config.section import Section
from intentmesh_core.model import limits
from intentmesh_core.model.config_values import (
    Origin,
    Weight,
)
from intentmesh_core.model.values import Trust, Unit, Usd, any_spelling

SelectionMode = Literal["weighted", "best"]


class ScoreWeights(Section):
    """How much each part counts in a peer's score."""

    health: Weight = Field(
        default=0.30, description="The weight of the peer's recent success rate."
    )
    latency: Weight = Field(default=0.20, description="The weight of the peer's recent speed.")
    quality: Weight = Field(
        default=0.25,
        description="The weight of the skill's declared quality and of callers' feedback.",
    )
    trust: Weight = Field(default=0.25, description="The weight of the peer's trust level.")


class BreakerSettings(Section):
    """When a failing peer stops getting traffic."""

    failures: int = Field(
        default=5,
        ge=1,
        le=20,
        description="The number of failures in a row that opens the breaker.",
    )
    open_s: float = Field(
        default=60,
        gt=0,
        le=limits.DAY_S,
        description="The longest wait, in seconds, before an open breaker lets a trial call "
        "through. The first wait is 1 second.",
    )


class Router(Section):
    """How a peer is chosen and tried."""

    enabled: bool = Field(default=True, description="If false, the mesh delegates nothing.")
    fallback_to_peer: bool = Field(
        default=True,
        description="If false, only a request that names a `recipient` goes to a peer.",
    )
    default_intent: str | None = Field(
        default=None,
        min_length=1,
        max_length=limits.ID_CHARS,
        description="The skill that gets text which no other skill fits. Its effect still applies.",
    )
    max_peer_candidates: int = Field(
        default=10, ge=1, description="How many of the best peers are considered for a request."
    )
    default_timeout_ms: int = Field(
        default=600_000,
        ge=1,
        le=limits.TIMEOUT_S * 1000,
        description="How long work may take, in milliseconds, if the request names no deadline.",
    )
    min_confidence_threshold: Unit = Field(
        default=0.2, description="The lowest score at which a peer can be chosen."
    )
    local_confidence_threshold: Unit = Field(
        default=0.5,
        description="The match confidence at which a dry run tells the sender to use its own "
        "skill.",
    )
    weights: ScoreWeights = Field(
        default_factory=ScoreWeights, description="How much each part counts in a peer's score."
    )
    max_attempts: int = Field(
        default=3, ge=1, le=20, description="The most attempts that the mesh makes for one request."
    )
    breaker: BreakerSettings = Field(
        default_factory=BreakerSettings, description="When a failing peer stops getting traffic."
    )
    selection: Annotated[SelectionMode, BeforeValidator(any_spelling(SelectionMode))] = Field(
        default="weighted",
        description="`weighted` shares traffic between peers by score. `best` always tries the "
        "best one first.",
    )


class Policy(Section):
    """Rules that hold for every request."""

    min_trust: Trust = Field(
        default="provisionally-trusted",
        description="The lowest trust level at which a peer gets work.",
    )
    max_depth: int = Field(
        default=3,
        ge=1,
        le=32,
        description="How deep agents may delegate to each other. A request that arrives at this "
        "depth is rejected.",
    )
    max_root_cost_usd: Usd = Field(
        default=Decimal(5),
        description="The most that a request and all the delegations under it may cost, in US "
        "dollars.",
    )
    max_root_calls: int = Field(
        default=100, ge=1, description="The most delegations that one request may lead to."
    )
    allow_origins: Annotated[list[Origin], FailFast()] = Field(
        default=[],
        description="Private origins that agent cards and self-registered peers may name, as in "
        "`http://10.0.0.5:8000`.",
    )


class History(Section):
    """What operators can look back on."""

    retention_days: int = Field(
        default=1, ge=1, le=30, description="The number of days for which history is kept."
    )
    payloads: bool = Field(
        default=False, description="If true, history shows payloads and results to operators."
    )
