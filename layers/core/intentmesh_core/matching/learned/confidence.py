"""From the closest skills to the chance that each is the right one.

A weighted sum of each candidate's signals ranks them. Its softmax is the candidate's share: the
chance that it is the right one, given that one of them is. But a request may be for a skill that
nobody offers, so three logistic models look at the best candidate and at the catalogue:

- `on_topic` is the chance that the request is on the catalogue's subject at all.
- `best` is the chance that the best candidate is right, if so.
- `rest` is the chance that another candidate is right, if the best is not. They divide that by
  their shares, so the confidences of one request add up to at most 1.
"""

import math
from collections.abc import Sequence
from itertools import starmap
from operator import mul
from typing import NamedTuple

import numpy as np

from intentmesh_core.matching.learned.arrays import Array

# Larger values are capped at these, the largest that the models were fitted on.
_MAX_TEXTS, _MAX_SKILLS, _MAX_WORDS, _MAX_LEAD = 32, 200, 30, 8.0


class Weights(NamedTuple):
    ranking: Sequence[float]  # for the rows of `Candidates.signals`
    # For `Evidence.inputs`.
    on_topic: Sequence[float]
    best: Sequence[float]
    rest: Sequence[float]


class Evidence(NamedTuple):
    """What is known of the best candidate for a request."""

    # How close it is. The first four are the request's cosines.
    centroid: float  # with the mean of the skill's texts
    nearest: float  # with the closest of them
    embedded_centroid: float  # by the model alone
    lexical_nearest: float  # by words alone
    separated: float  # the score after the ridge regression
    overlap: float  # log(1 + the words in common)
    coverage: float  # the share of the request's words that the skill has
    # False if all that it shares with the request is filler, a weak word, or parts of words.
    grounded: bool
    other_action: bool  # the request says "delete" and the skill "list", for example

    # How close the others are.
    runner_up_centroid: float
    runner_up_nearest: float
    runner_up_overlap: float
    background: float  # the mean centroid cosine of all other skills
    crowd: float  # and of the four after the runner-up
    share: float

    # What the catalogue and the request are like.
    cohesion: float  # the mean cosine between the skill's own texts
    taught: float  # as in `Candidates`
    texts: int
    skills: int
    words: int

    def inputs(self) -> tuple[float, ...]:
        """The logistic models' inputs, in the order of their weights. The last is the intercept."""
        lead = min(_MAX_LEAD, math.log(self.share / (1 - self.share + 1e-9)))
        skills = math.log(min(self.skills, _MAX_SKILLS))
        texts = math.log(min(self.texts, _MAX_TEXTS))
        close = self.centroid, self.embedded_centroid, self.separated, self.background, self.crowd
        return (
            *self[: self._fields.index("crowd")],
            math.log(self.share),
            lead,
            math.log1p(min(self.words, _MAX_WORDS)),
            # Closeness is likelier by chance among many skills, or many texts that are alike.
            *(skills * value for value in (1, skills, lead, *close)),
            *(self.centroid * value for value in (texts, self.cohesion)),
            texts,
            self.cohesion,
            # With examples, a lead and words in common say more.
            *(self.taught * value for value in (1, lead, self.overlap, self.cohesion)),
            1.0,
        )


def softmax(utilities: Array) -> Array:
    odds = np.exp(utilities - utilities.max())
    shares: Array = odds / odds.sum()
    return shares


def confidences(evidence: Evidence, shares: list[float], weights: Weights) -> list[float]:
    """The chance of each candidate. `shares` is in order, best first, and so is the result."""
    inputs = evidence.inputs()
    on_topic = _logistic(weights.on_topic, inputs)
    best = min(_logistic(weights.best, inputs), shares[0])
    rest = (1 - best) * _logistic(weights.rest, inputs) / (sum(shares[1:]) + 1e-12)
    # No chance is above the candidate's share, nor above the chance of the best.
    others = (min(best, share * min(1, rest)) for share in shares[1:])
    return [on_topic * chance for chance in (best, *others)]


def _logistic(weights: Sequence[float], inputs: Sequence[float]) -> float:
    log_odds: float = sum(starmap(mul, zip(weights, inputs, strict=True)))
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
