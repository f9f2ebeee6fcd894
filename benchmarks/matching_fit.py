"""Fits the weights of the learned matcher, and writes them to its weights.py.

    python -m benchmarks.matching_fit DATA

DATA holds routing sets (see matching_sets.py). Catalogues of every size are sampled from each, and
each set weighs the same. `benchmarks.matching_confidence` and `benchmarks.matching_tools` use this
module to score each set with weights that were fitted on the others.
"""

import argparse
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from benchmarks import matching_sets as sets
from intentmesh.encoders.onnx import OnnxEncoder
from intentmesh_core.catalogue.matching_settings import EncoderSettings
from intentmesh_core.matching.corpus import skill_texts
from intentmesh_core.matching.learned import weights as weights_module
from intentmesh_core.matching.learned.confidence import Weights
from intentmesh_core.matching.learned.embeddings import CALIBRATION_TEXTS, Calibration, unit
from intentmesh_core.matching.learned.index import Index, Rows
from intentmesh_core.matching.learned.matcher import Candidates, LearnedMatcher
from intentmesh_core.matching.learned.ranking import CANDIDATES
from intentmesh_core.matching.learned.view import IndexView
from intentmesh_core.matching.request import REQUEST_CHARS

SMALL_SKILLS = (1, 2, 3, 5, 8, 15)
SMALL_EXAMPLES = ((0,), (1,), (2, 3), (10,), (0, 1, 2, 5))
LARGE_SAMPLES = 6
SIBLINGS = 2
# The shares of traffic. The rest is in scope.
NEAR_MISSES = 0.18
OFF_TOPIC = {False: 0.04, True: 0.08}  # with the model, words in common are no longer required
SMALL_OFF_TOPIC = 0.35  # more is off topic where there are few skills
SMALL_WEIGHT = 0.25  # of all small catalogues together; the large ones have 1
RIDGE = 1e-4


class Observation(NamedTuple):
    learned: LearnedMatcher
    candidates: Candidates
    right: set[int]  # the skills that would be right, by number
    weight: float
    near_miss: bool
    off_topic: bool


@cache
def _encoder():
    return OnnxEncoder(EncoderSettings(), download=True)


@cache
def embed(text):
    return _encoder().encode_now([text])[0]


def learned_matcher(task, semantic):
    """The matcher for a task's skills, and their ids in its order."""
    skills = skill_texts(sets.catalogue_of(task.skills))
    rows, embedded = Rows.of(skills), None
    if semantic:
        calibration = Calibration.measure(np.array(list(map(embed, CALIBRATION_TEXTS))))
        embedded = calibration, calibration.quantise(np.array(list(map(embed, rows.texts))))
    view = IndexView.of(skills, Index.build(skills, embedded))
    return LearnedMatcher(skills, view), [skill.id for skill in skills]


def siblings(whole):
    """For each skill's id, the ids of the other skills, the most alike first."""
    ids = [skill["id"] for skill in whole.skills]
    texts = [[skill["description"] or skill["id"], *skill["examples"]] for skill in whole.skills]
    means = unit(np.array([unit(np.array(list(map(embed, own)))).mean(axis=0) for own in texts]))
    orders = (-means @ means.T).argsort(axis=1)
    return {name: [ids[at] for at in order[1:]] for name, order in zip(ids, orders, strict=True)}


def small_samples(whole, rng, repeats):
    """Small catalogues. Their near misses are requests for the skills most like their own.

    Requests for any other skill would teach that one shared word is proof.
    """
    alike = siblings(whole)
    for size in (size for size in SMALL_SKILLS if size < len(whole.skills)):
        for counts in SMALL_EXAMPLES * repeats:
            task = sets.small(whole, rng, size, lambda c=counts: rng.choice(c), 12, 0)
            ids = {skill["id"] for skill in task.skills}
            near = {name for own in ids for name in alike[own][:SIBLINGS]}
            _, others = sets.split(
                whole._replace(cases=[case for case in whole.cases if case["skill"] in near]),
                task.skills,
            )
            yield sets.Task(
                task.skills, task.cases + sets.some(rng, others, -(-len(task.cases) // 3))
            )


def samples(whole, off_topic, off_share, rng):
    """Tasks made from one set, each with off-topic cases, their share, and its weight."""
    variants = [whole]
    if any(skill.get("examples") for skill in whole.skills):
        variants += [whole, sets.with_examples(whole, lambda own: sets.some(rng, own, 3))]
    described = sum(len(skill["description"]) > 40 for skill in whole.skills)
    if len(variants) > 1 and 2 * described > len(whole.skills):
        variants.append(sets.without_examples(whole))
    variants *= LARGE_SAMPLES // len(variants)
    for variant in variants:
        task = sets.with_near_misses(variant, rng, 180, 60)
        yield task, sets.some(rng, off_topic, 30), off_share, 1 / len(variants)
    small = list(small_samples(whole, rng, 3))
    for task in small:
        yield task, sets.some(rng, off_topic, 6), SMALL_OFF_TOPIC, SMALL_WEIGHT / len(small)


def observe(task, off_topic, off_share, weight, semantic):
    learned, ids = learned_matcher(task, semantic)
    number = {name: at for at, name in enumerate(ids)}
    inside = [case for case in task.cases if case["skill"]]
    near = [case for case in task.cases if not case["skill"]]
    kinds = (inside, 1 - NEAR_MISSES - off_share), (near, NEAR_MISSES), (off_topic, off_share)
    for cases, share in kinds:
        for case in cases:
            text = case["text"].strip()[:REQUEST_CHARS]
            found = learned.candidates(learned.query(text, None), embed(text) if semantic else None)
            if found and found.closest.semantic == semantic:
                right = {number[name] for name in sets.accepted(case) if name in number}
                each = weight * share / len(cases)
                yield Observation(learned, found, right, each, cases is near, cases is off_topic)


def observations(tasks, semantic):
    """For each set, what the matcher knows of each sampled request before any weight applies."""
    off_topic = [case for case in tasks["clinc150"].cases if not case["skill"]]
    return {
        name: [
            seen
            for sample in samples(whole, off_topic, OFF_TOPIC[semantic], Random(0))
            for seen in observe(*sample, semantic)
        ]
        for name, whole in tasks.items()
    }


def newton(slope_and_curve, size):
    """Maximise a concave function, with a slight pull towards zero. The first steps are halved."""
    found = np.zeros(size)
    for step in range(16):
        slope, curve = slope_and_curve(found)
        change = np.linalg.solve(curve + RIDGE * np.eye(size), slope - RIDGE * found)
        found += change / 2 if step < 6 else change
    return tuple(round(float(weight), 3) + 0.0 for weight in found)


def fit_logistic(inputs, wanted, weights):
    weights = weights / weights.sum()

    def derivatives(found):
        chance = 1 / (1 + np.exp(-inputs @ found))
        spread = weights * chance * (1 - chance)
        return inputs.T @ (weights * (wanted - chance)), (inputs.T * spread) @ inputs

    return newton(derivatives, inputs.shape[1])


def fit_ranking(seen):
    """Softmax regression over the candidates of each request that has a right one."""
    size = len(seen[0].candidates.signals)
    signals = np.zeros((len(seen), CANDIDATES, size))
    right, absent = np.zeros(signals.shape[:2]), np.full(signals.shape[:2], -np.inf)
    for at, one in enumerate(seen):
        skills = one.candidates.closest.skills.tolist()
        signals[at, : len(skills)], absent[at, : len(skills)] = one.candidates.signals.T, 0
        right[at, : len(skills)] = [skill in one.right for skill in skills]
    kept = right.any(axis=1)
    signals, right, absent = signals[kept], right[kept], absent[kept]
    weights = np.array([one.weight for one in seen])[kept, None]
    weights /= weights.sum()

    def derivatives(found):
        utilities = signals @ found + absent
        shares = np.exp(utilities - utilities.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        wanted = right * shares / (right * shares).sum(axis=1, keepdims=True)
        centred = (signals - shares[:, None] @ signals).reshape(-1, size)
        slope = centred.T @ (weights * wanted).ravel()
        return slope, (centred.T * (weights * shares).ravel()) @ centred

    return newton(derivatives, size)


def fit(seen):
    ranking, rows = Weights(fit_ranking(seen), (), (), ()), []
    for learned, candidates, right, *more in seen:
        learned.weights = ranking, ranking
        skills, _, evidence = learned.judge(candidates)
        rows.append((evidence.inputs(), skills[0] in right, bool(right & set(skills)), *more))
    inputs, best, any_right, weights, near, off = map(np.array, zip(*rows, strict=True))

    def logistic(wanted, among):
        return fit_logistic(inputs[among], wanted[among], weights[among])

    return ranking._replace(
        on_topic=logistic(~off, ~near),
        best=logistic(best, ~off),
        rest=logistic(any_right, ~off & ~best),
    )


def fit_on(by_set, without=None):
    return fit([one for name, seen in by_set.items() if name != without for one in seen])


def held_out_weights(tasks, names):
    """For each of `names`, the weights without and with the model, fitted on the other sets."""
    found = {name: [] for name in names}
    for semantic in (False, True):
        by_set = observations(tasks, semantic)
        for name in names:
            found[name].append(fit_on(by_set, without=name))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    tasks = sets.read_sets(parser.parse_args().data)
    path = Path(weights_module.__file__)
    lines = [path.read_text().partition("\n# fmt: off")[0], "# fmt: off"]
    for name, semantic in {"LEXICAL": False, "SEMANTIC": True}.items():
        lines.append(f"{name} = Weights(")
        for field, weights in fit_on(observations(tasks, semantic))._asdict().items():
            rows = (", ".join(map(str, weights[at : at + 8])) for at in range(0, len(weights), 8))
            lines += [f"    {field}=(", *(f"        {row}," for row in rows), "    ),"]
        lines.append(")")
    path.write_text("\n".join([*lines, "# fmt: on\n"]))


if __name__ == "__main__":
    main()
