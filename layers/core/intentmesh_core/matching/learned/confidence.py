"""How likely it is that a request is meant for a skill, on one scale for every catalogue.

A cosine alone does not carry over: it rises with the number of examples, with how alike they are,
with the number of skills to choose from, and with how narrow the catalogue's subject is. A logistic
model corrects for each, from figures measured on the catalogue at hand. Its weights come from
benchmarks/matching_fit.py, and must be fitted again whenever the features or the ranking change.
"""

import math
from typing import NamedTuple

# Larger counts are capped at these, the largest that the model was fitted on.
_MAX_TEXTS = 32
_MAX_SKILLS = 200


class ConfidenceInputs(NamedTuple):
    centroid: float  # the request's cosine with the mean of the skill's texts
    nearest: float  # and with the closest of them
    background: float  # its mean cosine with the other skills, the runner-up aside
    cohesion: float  # the mean cosine between the skill's own texts
    # With embeddings, the centroid cosine by embeddings alone. Without, log(1 + word overlap).
    support: float
    texts: int
    skills: int

    def inputs(self) -> tuple[float, ...]:
        """The logistic model's inputs, in the order of its weights. The last is the intercept."""
        similarity = self.centroid, self.nearest, self.background, self.cohesion, self.support
        texts = math.log(min(self.texts, _MAX_TEXTS))
        skills = math.log(min(self.skills, _MAX_SKILLS))
        return *similarity, texts, skills, texts * skills, 1.0


LEXICAL = (9.501, 4.023, -7.26, -1.487, 2.025, -0.956, -0.71, 0.176, -0.723)
SEMANTIC = (5.731, 5.063, -9.112, -2.772, 5.4, -0.455, -0.371, 0.071, -3.045)


def confidence(evidence: ConfidenceInputs, *, semantic: bool) -> float:
    weights = SEMANTIC if semantic else LEXICAL
    log_odds = sum(w * value for w, value in zip(weights, evidence.inputs(), strict=True))
    return 1 / (1 + math.exp(-log_odds))
