"""Whether a turn of a conversation stays with the present skill, or moves to another."""

from collections.abc import Sequence
from typing import NamedTuple

from intentmesh_core.model.answer import Matched

MOVE_CONFIDENCE = 0.5
CLEAR_LEAD = 0.2  # over the present skill's confidence


class Subject(NamedTuple):
    # None: the turn is for none of the skills so far, and is handled as a first turn would be.
    intent: str | None
    reason: str  # a whole sentence, which the caller sees


def choose_subject(
    text: str, matched: Matched, present: str, earlier: Sequence[str], last_said: str
) -> Subject:
    """The skill for a turn that does not name one, and is not the answer to a peer's question.

    Args:
        text: The turn's text.
        matched: The match of that text alone, among all skills that the caller may use.
        present: The skill of the last turn.
        earlier: The conversation's other skills, the most recent first.
        last_said: The end of the peer's last reply, as text.
    """
    confidences = {match.intent: match.confidence for match in matched.matches}
    best, own = matched.intent, confidences.get(present, 0)
    if best == present:
        return Subject(present, f"The text is for {present!r}, as the last turn was.")
    if best and confidences[best] >= max(MOVE_CONFIDENCE, own + CLEAR_LEAD):
        lead = f"{confidences[best]:.2f}, against {own:.2f} for {present!r}"
        return Subject(best, f"The text is clearly for {best!r} ({lead}).")
    return Subject(present, f"The text is not clearly for another skill than {present!r}.")
