"""Quality of one skill at one peer: the declared value, moved by what callers have seen.

A caller holds one opinion, however often it votes, and an opinion weighs less than 1 against
`PRIOR_WEIGHT` for the declared value. So one caller moves quality less than a fifth of the way to
its own view, and it takes several to sink a peer. Opinions fade, so a peer can mend.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from intentmesh_core.model.limits import DAY_S

UNDECLARED = 0.5
PRIOR_WEIGHT = 4.0
HALF_LIFE_S = 7 * DAY_S
VOTES_KEPT = 10  # an opinion is the running mean of about this many votes
CALLERS_KEPT = 20


class Opinion(NamedTuple):
    mean: float
    votes: int
    at: int


Opinions = Mapping[str, Opinion]


class Evidence(NamedTuple):
    weight: float = 0
    total: float = 0

    def quality(self, declared: float | None) -> float:
        prior = UNDECLARED if declared is None else declared
        return (PRIOR_WEIGHT * prior + self.total) / (PRIOR_WEIGHT + self.weight)


def weigh(opinions: Opinions, now: float) -> Evidence:
    weight = total = 0.0
    for mean, votes, at in opinions.values():
        share = votes / (votes + 1) * 0.5 ** (max(0, now - at) / HALF_LIFE_S)
        weight += share
        total += share * mean
    return Evidence(weight, total)


def voted(opinions: Opinions, caller: str, score: float, now: float) -> Opinions | None:
    """The opinions after a vote, or None if it changes nothing worth a write."""
    name = hashlib.blake2s(caller.encode(errors="replace"), digest_size=5).hexdigest()
    old = opinions.get(name, Opinion(score, 0, 0))
    if old.votes == VOTES_KEPT and abs(score - old.mean) < 0.02 and now - old.at < 3600:
        return None
    votes = min(old.votes + 1, VOTES_KEPT)
    new = Opinion(round(old.mean + (score - old.mean) / votes, 3), votes, int(now))
    others = sorted((pair for pair in opinions.items() if pair[0] != name), key=lambda p: -p[1].at)
    return {name: new, **dict(others[: CALLERS_KEPT - 1])}


def mismatch_score(declared: float | None, fit: float) -> float:
    """The vote that a schema mismatch casts.

    Results that fit cast none, so it is scaled by their share: a rare mismatch costs little.
    """
    return Evidence().quality(declared) * fit
