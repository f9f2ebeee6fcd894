"""A peer's reports on its own health, and which of two reports wins."""

from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_snake

from intentmesh_core.model.config_values import AgentId
from intentmesh_core.model.errors import invalid
from intentmesh_core.model.limits import DAY_S
from intentmesh_core.model.values import any_spelling

ReportedState = Literal["up", "degraded", "draining", "down"]
SEVERITY: dict[ReportedState, int] = {
    state: rank for rank, state in enumerate(get_args(ReportedState))
}

MAX_TTL_S = DAY_S  # so that a forgotten `down` ends by itself
MAX_CLOCK_AHEAD_S = 300  # a report dated further ahead is refused: the peer's clock must be wrong
CLOCK_SKEW_S = 1.0  # the most that two correct clocks are expected to differ


class HealthReport(BaseModel, defer_build=True):
    peer: AgentId
    state: Annotated[ReportedState, BeforeValidator(any_spelling(ReportedState))]
    observed_at: AwareDatetime | None = None  # default: when it arrives
    ttl_s: float = Field(default=60, gt=0, le=MAX_TTL_S, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, data: Any) -> Any:
        """As in an envelope, camelCase is read too, and null means absent."""
        if not isinstance(data, dict):
            return data
        return {to_snake(name[:32]): value for name, value in data.items() if value is not None}


class StoredReport(NamedTuple):
    """The last report. It is kept after it expires, so that a late one is still seen to be late.

    It is stored as a JSON array, so the order of fields is fixed.
    """

    state: ReportedState = "up"
    observed_at: float = 0  # by the peer's clock
    at: float = 0  # when it takes effect: `observed_at`, but no later than its arrival
    until: float = 0
    max_observed_at: float = 0  # over this report and all before it
    cause: str = ""  # why a scheduled check failed

    def state_at(self, now: float) -> ReportedState:
        return self.state if now < self.until else "up"

    def supersedes(self, stored: "StoredReport", now: float) -> bool:
        """Whether this report is newer than `stored`, or is a worse one for the same instant."""
        if self.observed_at == stored.observed_at:
            return SEVERITY[self.state] > SEVERITY[stored.state]
        # Let a correctly dated report replace one that is dated in the future. Otherwise a peer
        # whose fast clock was put right would be ignored until that date had passed.
        stored_is_in_future = stored.max_observed_at > now + CLOCK_SKEW_S
        if stored_is_in_future and stored.at < self.observed_at <= now + CLOCK_SKEW_S:
            return True
        return self.observed_at > stored.max_observed_at


def to_stored(report: HealthReport, now: float) -> StoredReport:
    observed_at = report.observed_at.timestamp() if report.observed_at else now
    if observed_at > now + MAX_CLOCK_AHEAD_S:
        raise invalid(
            "bad_report",
            f"observed_at is more than {MAX_CLOCK_AHEAD_S} s in the future. "
            "Correct the peer's clock, or leave observed_at out.",
        )
    at = min(observed_at, now)
    return StoredReport(report.state, observed_at, at, at + report.ttl_s, observed_at)
