"""Fits the weights in intentmesh_core/matching/learned/confidence.py, and prints them.

    python -m benchmarks.matching_fit DATA [--foreign DATA]

Both hold routing sets (see matching_sets.py) whose cases are not among those that are reported.
Sets under --foreign are not in English, and bear only on the weights for no model. Catalogues of
every size are sampled from each. A request is a negative if it is another skill's, or unrelated.
"""

import argparse
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from benchmarks import matching_sets as sets
from intentmesh.encoders.onnx import OnnxEncoder
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.corpus import skill_texts
from intentmesh_core.matching.learned.embeddings import CALIBRATION_TEXTS, Calibration
from intentmesh_core.matching.learned.index import Index, Rows
from intentmesh_core.matching.learned.matcher import LearnedMatcher

SKILLS = (1, 2, 5, 15, 50)
EXAMPLES = ((0,), (1,), (2,), (10,), (0, 1, 2, 5, 10))
# The odds that a request is in scope are taken as `odds * skills ** growth`: a larger catalogue
# covers more of what is asked. This sets where 0.5 falls between the two kinds of mistake.
PRIORS = {"LEXICAL": (1.4, 0.135), "SEMANTIC": (1.0, 0.07)}

encoder = OnnxEncoder(EncoderSettings(), download=True)
embed = cache(lambda text: encoder.encode_now([text])[0])
calibration = Calibration.measure(encoder.encode_now(CALIBRATION_TEXTS))


def observations(task, semantic):
    """The inputs of each case's best skill, and whether the case is in scope."""
    skills = skill_texts(sets.catalogue_of(task.skills))
    rows = Rows.of(skills)
    embedded = (
        (calibration, calibration.quantise(np.array(list(map(embed, rows.texts)))))
        if semantic
        else None
    )
    learned = LearnedMatcher(skills, Index.build(rows, embedded))
    for case in task.cases:
        vector = embed(case["text"]) if semantic else None
        found, relied = learned.score(learned.query(case["text"], None), vector)
        if not (found and found[0].grounded and relied == semantic):
            continue
        # A wrong skill for a request in scope is the ranking's mistake, not the confidence's.
        if case["skill"] in (None, skills[found[0].ranked.skill].id):
            yield found[0].evidence.inputs(), bool(case["skill"])


def samples(whole, unrelated, rng, english):
    """Tasks, each with its weight. Every size and kind of catalogue weighs the same in all."""
    size = len(whole.skills)
    if english:
        inside = sets.some(rng, [case for case in whole.cases if case["skill"]], 1500)
        yield sets.Task(whole.skills, inside + unrelated), 4
    for skills in (count for count in SKILLS if count < size):
        repeats, cases = (20, 12) if skills < 15 else (5, 50)
        near = round(0.7 * cases * (1 - skills / size)) if english else cases
        for counts in EXAMPLES if english else EXAMPLES[1:]:
            for _ in range(repeats if english else 3):
                task = sets.small(whole, rng, skills, lambda c=counts: rng.choice(c), cases, near)
                task.cases.extend(sets.some(rng, unrelated, cases - near))
                yield task, 1 / repeats


def fit(inputs, wanted, weights):
    """Logistic regression by Newton's method, with a slight pull towards zero."""
    found = np.zeros(inputs.shape[1])
    weights = weights / weights.mean()
    for _ in range(30):
        chance = 1 / (1 + np.exp(-inputs @ found))
        slope = inputs.T @ (weights * (wanted - chance)) - 0.01 * found
        curve = (inputs.T * (weights * chance * (1 - chance))) @ inputs + 0.01 * np.eye(len(found))
        found += np.linalg.solve(curve, slope)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--foreign", type=Path)
    given = parser.parse_args()
    english = list(sets.read_sets(given.data).values())
    foreign = list(sets.read_sets(given.foreign).values()) if given.foreign else []
    unrelated = [case for task in english for case in task.cases if not case["skill"]]
    for name, (odds, growth) in PRIORS.items():
        semantic, rng, found = name == "SEMANTIC", Random(0), []
        for whole in english if semantic else english + foreign:
            for task, weight in samples(whole, unrelated, rng, whole in english):
                inside = sum(bool(case["skill"]) for case in task.cases)
                prior = odds * len(task.skills) ** growth
                each = {True: prior / inside, False: 1 / max(1, len(task.cases) - inside)}
                found += [(*seen, weight * each[seen[1]]) for seen in observations(task, semantic)]
        weights = fit(*map(np.array, zip(*found, strict=True)))
        print(f"{name} = {tuple(round(float(weight), 3) + 0.0 for weight in weights)}")


if __name__ == "__main__":
    main()
