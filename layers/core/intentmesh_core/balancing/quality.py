"""The quality of one skill at one peer: the declared value, adjusted by callers' votes.

Each caller has one opinion, however often it votes. An opinion weighs less than 1, and the declared
value weighs `PRIOR_WEIGHT`. So one caller moves quality less than a fifth of the way to its own
view, and it takes several to lower a peer far. Opinions fade with age, so a peer can recover.
"""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from intentmesh_core.model.limits import DAY_S

UNDECLARED_QUALITY = 0.5  # the middle of the range, since nothing is known
PRIOR_WEIGHT = 4.0  # the declared value counts for as much as four callers who vote often
HALF_LIFE_S = 7 * DAY_S  # long enough to keep the opinion of a caller that runs weekly
VOTES_KEPT = 10  # an opinion is the running mean of about this many votes, so it follows a change
CALLERS_KEPT = 20  # bounds the size of the stored item
# A vote this close to a settled opinion, and this soon after the last, is not worth a write.
SAME_SCORE, SAME_VOTE_S = 0.02, 3600


class Opinion(NamedTuple):
    """One caller's votes. It is stored as a JSON array, so the order of fields is fixed."""

    mean: float
    votes: int
    voted_at: int


Opinions = Mapping[str, Opinion]  # by a hash of the caller's id


class VoteTally(NamedTuple):
    """All opinions of a skill, each weighted by its age and its number of votes."""

    weight: float = 0
    weighted_sum: float = 0

    def quality(self, declared: float | None) -> float:
        prior = UNDECLARED_QUALITY if declared is None else declared
        return (PRIOR_WEIGHT * prior + self.weighted_sum) / (PRIOR_WEIGHT + self.weight)


def tally(opinions: Opinions, now: float) -> VoteTally:
    total_weight = weighted_sum = 0.0
    for mean, votes, voted_at in opinions.values():
        weight = votes / (votes + 1) * 0.5 ** (max(0, now - voted_at) / HALF_LIFE_S)
        total_weight += weight
        weighted_sum += weight * mean
    return VoteTally(total_weight, weighted_sum)


def with_vote(opinions: Opinions, caller: str, score: float, now: float) -> Opinions | None:
    """The opinions after a vote, or None if it changes too little to be worth a write."""
    voter = hashlib.blake2s(caller.encode(errors="replace"), digest_size=5).hexdigest()
    old = opinions.get(voter, Opinion(score, 0, 0))
    is_repeat = abs(score - old.mean) < SAME_SCORE and now - old.voted_at < SAME_VOTE_S
    if old.votes == VOTES_KEPT and is_repeat:
        return None
    votes = min(old.votes + 1, VOTES_KEPT)
    new = Opinion(round(old.mean + (score - old.mean) / votes, 3), votes, int(now))
    others = [(name, opinion) for name, opinion in opinions.items() if name != voter]
    others.sort(key=lambda pair: -pair[1].voted_at)
    return {voter: new, **dict(others[: CALLERS_KEPT - 1])}


def mismatch_score(declared: float | None, schema_match_rate: float) -> float:
    """The vote that a schema mismatch casts: the declared quality times the rate of matches.

    Results that match their schema cast no vote, so a vote of 0 would overstate a rare mismatch.
    """
    return VoteTally().quality(declared) * schema_match_rate
