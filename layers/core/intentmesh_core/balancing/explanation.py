"""Why the candidates' chances are not what their scores alone would suggest."""

from collections.abc import Sequence
from itertools import pairwise

from intentmesh_core.model.answer import Candidate

NAMED = 5  # peers in a list
NOTICEABLE = 0.01  # a smaller difference in chance needs no explanation


def traffic_note(candidates: Sequence[Candidate]) -> str | None:
    """One or two sentences, or None if the scores explain it. `candidates` come best first."""
    if len(candidates) < 2:
        return None
    if tested := next((one for one in candidates if one.role and one.chance == 1), None):
        since = "its breaker opened" if tested.role == "probe" else "it last had a call"
        return f"{tested.peer} gets the next call, to test how it has done since {since}."
    if waiting := next((one for one in candidates if one.role), None):
        return f"{waiting.peer} gets no traffic until a probe has closed its breaker."
    if len({one.weight for one in candidates}) > 1:
        weights = ", ".join(f"{one.peer} {one.weight:g}" for one in candidates[:NAMED])
        rest = ", and others" if len(candidates) > NAMED else ""
        return f"An operator has weighted the traffic: {weights}{rest}."
    return _tie(candidates) or _overtaking(candidates)


def _tie(candidates: Sequence[Candidate]) -> str | None:
    """Scores are shown to two places, so those that are equal that far count as tied."""
    tied = [one for one in candidates if round(one.score, 2) == round(candidates[0].score, 2)]
    if len(tied) < 2:
        return None
    best = f"{tied[0].peer} and {tied[1].peer}" if len(tied) == 2 else f"The first {len(tied)}"
    is_exact = tied[0].score == tied[1].score
    tie = f"{best} {'tie' if tied[0].score == tied[-1].score else 'almost tie'} on score"
    chances = [one.chance for one in tied]
    if max(chances) - min(chances) <= NOTICEABLE:
        return f"{tie}, so they have equal chances."
    if tied[0].chance == 1:
        lead = f"{tied[0].peer} leads by {tied[0].score - tied[1].score:.2g}, and"
        winner = "the first by id" if is_exact else lead
        return f"{tie}. With `router.selection: best`, {winner} gets every call."
    return f"{tie}. Their load, recent speed and recent failures divide the traffic."


def _overtaking(candidates: Sequence[Candidate]) -> str | None:
    for better, worse in pairwise(candidates):
        if better.score > worse.score and better.chance + NOTICEABLE < worse.chance:
            is_busier = better.in_flight > worse.in_flight
            return (
                "Traffic follows load, recent speed and recent failures as well as score: "
                f"{better.peer} scores above {worse.peer} but gets less"
                + (f", with {better.in_flight} in flight." if is_busier else ".")
            )
    return None
