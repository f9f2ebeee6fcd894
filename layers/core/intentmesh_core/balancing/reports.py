"""What a peer says of itself, and which of two such reports stands."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_snake

from intentmesh_core.model.config_values import AgentId
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import any_spelling

State = Literal["up", "degraded", "draining", "down"]
SEVERITY: dict[State, int] = {state: rank for rank, state in enumerate(get_args(State))}

MAX_TTL_S = DAY_S
MAX_AHEAD_S = 300
SKEW_S = 1.0  # between two correct clocks


class HealthReport(BaseModel, defer_build=True):
    peer: AgentId
    state: Annotated[State, BeforeValidator(any_spelling(State))]
    observed_at: AwareDatetime | None = None  # default: when it arrives
    ttl_s: float = Field(default=60, gt=0, le=MAX_TTL_S, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, data: Any) -> Any:
        """As in an envelope, camelCase is read too, and null means absent."""
        if not isinstance(data, dict):
            return data
        return {to_snake(name[:32]): value for name, value in data.items() if value is not None}


class Report(NamedTuple):
    """A report as it is kept. It stays after it expires, to tell late ones from new."""

    state: State = "up"
    claimed_at: float = 0  # by the peer's clock
    at: float = 0  # the same, but no later than its arrival
    until: float = 0
    latest: float = 0  # the greatest claim of this report and all before it

    def state_at(self, now: float) -> State:
        return self.state if now < self.until else "up"

    def supersedes(self, held: "Report", now: float) -> bool:
        if self.claimed_at == held.claimed_at:
            return SEVERITY[self.state] > SEVERITY[held.state]
        # A claim that is still in the future orders only reports from the same fast clock.
        corrected = held.at < self.claimed_at <= now + SKEW_S < held.latest
        return self.claimed_at > held.latest or corrected


def received(report: HealthReport, now: float) -> Report:
    claimed_at = report.observed_at.timestamp() if report.observed_at else now
    if claimed_at > now + MAX_AHEAD_S:
        raise invalid(
            "bad_report",
            f"observed_at is more than {MAX_AHEAD_S} s in the future. "
            "Correct the peer's clock, or leave observed_at out.",
        )
    at = min(claimed_at, now)
    return Report(report.state, claimed_at, at, at + report.ttl_s, claimed_at)
