"""What the end of an attempt does to a peer's record, and to a probe."""

from typing import NamedTuple

from intentmesh_core.balancing.breaker import Event
from intentmesh_core.balancing.peer_state import Standing
from intentmesh_core.balancing.samples import Ending, Note, skill_tag
from intentmesh_core.balancing.selection import Choice
from intentmesh_core.balancing.view import PeerView
from intentmesh_core.catalogue.config import BreakerSettings
from intentmesh_core.model.outcomes import OUTCOME_TRAITS, Outcome


class Judgement(NamedTuple):
    ending: Ending | None  # None when the attempt says nothing of the peer's health
    note: Note | None

    @property
    def failed(self) -> bool:
        return self.ending in (Ending.FAILED, Ending.SILENT)

    def settle(
        self, standing: Standing, holder: str, breaker: BreakerSettings, now: float
    ) -> Standing | None:
        """End the probe or trial that the attempt was."""
        if self.note and not self.failed:
            return standing.settled("pass", holder, now, since=self.note.stamp)
        event: Event = "fail" if self.failed else "release"
        return standing.settled(event, holder, now, wait_s=breaker.open_s)


def judge(
    choice: Choice,
    view: PeerView,
    outcome: Outcome,
    seconds: float,
    now: float,
    *,
    short_deadline: bool,
) -> Judgement:
    """`view` is the peer as it is now, and `choice` holds it as it was when the attempt began."""
    match OUTCOME_TRAITS[outcome].verdict:
        case "good":
            ending = Ending.MISMATCH if outcome == "schema_mismatch" else Ending.OK
        case "bad":
            ending = Ending.FAILED
        case "silent" if not short_deadline or seconds >= choice.pace.fair_s:
            ending = Ending.SILENT
        case _:
            return Judgement(None, None)
    restarted = view.standing.circuit.since > choice.option.view.standing.circuit.since
    if restarted and ending >= Ending.FAILED:
        return Judgement(ending, None)  # it began before the breaker closed, so it is old news
    ms, skill = round(max(0, seconds) * 1000), skill_tag(choice.option.contender.skill)
    return Judgement(ending, Note(view.record.next_stamp(now), ms, skill, ending))
