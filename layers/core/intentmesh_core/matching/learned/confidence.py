"""How likely it is that a request is meant for a skill, on one scale for every catalogue.

A cosine alone does not carry over: it rises with the number of examples, with how alike they are,
with the number of skills to choose from, and with how narrow the catalogue's subject is. A logistic
model corrects for each, from figures measured on the catalogue at hand. Its weights come from
benchmarks/matching_fit.py, and must be fitted again whenever the features or the ranking change.
"""

import math
from functools import lru_cache
from operator import mul
from typing import NamedTuple

# The model was fitted on catalogues up to these sizes, and is not stretched past them.
_MOST_TEXTS = 32
_MOST_SKILLS = 200


class Evidence(NamedTuple):
    centroid: float  # the request's cosine with the mean of the skill's texts
    nearest: float  # and with the closest of them
    background: float  # its mean cosine with the other skills, the runner-up aside
    cohesion: float  # the mean cosine between the skill's own texts
    # With the model, the centroid by it alone. Without, log(1 + the content words in common).
    support: float
    texts: int
    skills: int

    def inputs(self) -> tuple[float, ...]:
        return self[:5] + _size_inputs(self.texts, self.skills)


@lru_cache(1024)
def _size_inputs(texts: int, skills: int) -> tuple[float, ...]:
    by_texts, by_skills = math.log(min(texts, _MOST_TEXTS)), math.log(min(skills, _MOST_SKILLS))
    return by_texts, by_skills, by_texts * by_skills, 1.0


LEXICAL = (9.501, 4.023, -7.26, -1.487, 2.025, -0.956, -0.71, 0.176, -0.723)
SEMANTIC = (5.731, 5.063, -9.112, -2.772, 5.4, -0.455, -0.371, 0.071, -3.045)


def confidence(evidence: Evidence, *, semantic: bool) -> float:
    weights = SEMANTIC if semantic else LEXICAL
    odds = sum(map(mul, weights, evidence.inputs()))
    return 1 / (1 + math.exp(-odds))
