"""Whether a confidence means what it says. Exits 1 if a required figure is missed.

    python -m benchmarks.matching_confidence DATA

Each set is scored with weights fitted on the others. A quarter of its skills is left out, ten
times over, and their requests are a quarter of the traffic. A set with near misses of its own is
used whole, with those.
"""

import argparse
import asyncio
import sys
from pathlib import Path
from random import Random
from statistics import mean

from benchmarks import matching_sets as sets
from benchmarks.harness import table
from benchmarks.matching_fit import held_out_weights, small_samples
from intentmesh_core.matching.calibration import bands, calibration_error

DRAWS, INSIDE, NEAR_MISSES = 10, 240, 80
SURE = 0.95
MODES = {"No model": None, "Model": {}}
# Limits in percent, without and with the model.
WRONG_WHEN_SURE, REACH_SURE, CALIBRATION_ERROR = (5, 5), (15, 15), (6, 6)
DELIVERED, REACHED, OFF_TOPIC_DELIVERED = (66, 79), (85, 93), (14.2, 8.9)


async def answers(task, encoder, weights):
    match, _ = await sets.prepared(sets.new_matcher(), task.skills, encoder, weights)
    return [(sets.accepted(case), await match(case["text"])) for case in task.cases]


def traffic(whole):
    """A set's catalogues, each with three requests in scope for every near miss."""
    rng = Random(1)
    for _ in range(DRAWS):
        task = sets.with_near_misses(whole, rng, INSIDE, NEAR_MISSES)
        inside = [case for case in task.cases if case["skill"]]
        near = [case for case in task.cases if not case["skill"]][: len(inside) // 3]
        yield sets.Task(task.skills, inside[: 3 * len(near)] + near)


def small_traffic(whole):
    return small_samples(whole, Random(1), 2)


def honesty(found):
    """Matches at 0.95 and those wrong, requests in scope and those right at 0.95, and the error."""
    best = [(m.matches[0].confidence, m.matches[0].intent in ok) for ok, m in found if m.matches]
    sure = [right for confidence, right in best if confidence >= SURE]
    inside = sum(bool(ok) for ok, _ in found)
    return len(sure), sure.count(False), 100 * sum(sure) / inside, calibration_error(bands(best))


async def calibration(tasks, weights, mode, encoder, catalogues):
    rows, figures = [], []
    for name, whole in tasks.items():
        found = []
        for task in catalogues(whole):
            found += await answers(task, encoder, weights[name])
        sure, wrong, reach, error = honesty(found)
        figures.append((sure / len(found), wrong / len(found), reach, 100 * error))
        rows.append([name, len(found), f"{wrong} of {sure}", f"{reach:.1f}", f"{100 * error:.1f}"])
    sure, wrong, reach, error = map(mean, zip(*figures, strict=True))
    table([mode, "Requests", "Wrong at 0.95", "In scope, right at 0.95, %", "Error, %"], rows)
    return 100 * wrong / sure, reach, error


async def clinc(task, weights, encoder):
    found = await answers(task, encoder, weights)
    inside = [(ok[0], matched) for ok, matched in found if ok]
    return (
        100 * mean(matched.intent == skill for skill, matched in inside),
        100 * mean(skill in (matched.intent, *matched.shortlist) for skill, matched in inside),
        100 * mean(bool(matched.intent) for ok, matched in found if not ok),
        100 * mean(bool(matched.shortlist) for ok, matched in found if not ok),
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    tasks = sets.read_sets(parser.parse_args().data)
    weights, checks = held_out_weights(tasks, tasks), sets.Checks()
    for at, (mode, encoder) in enumerate(MODES.items()):
        wrong, reach, error = await calibration(tasks, weights, mode, encoder, traffic)
        checks.at_most(f"{mode}: wrong at 0.95", wrong, WRONG_WHEN_SURE[at])
        checks.at_least(f"{mode}: in scope, right at 0.95", reach, REACH_SURE[at])
        checks.at_most(f"{mode}: calibration error", error, CALIBRATION_ERROR[at])
        small = await calibration(tasks, weights, f"{mode}, small", encoder, small_traffic)
        for what, figure in zip(("wrong at 0.95", "right at 0.95", "error"), small, strict=True):
            checks.show(f"{mode}: 1 to 15 skills, {what}", figure)
        right, reached, stray, asked = await clinc(tasks["clinc150"], weights["clinc150"], encoder)
        checks.at_least(f"{mode}: CLINC150 delivered right", right, DELIVERED[at])
        checks.at_least(f"{mode}: CLINC150 right or among choices", reached, REACHED[at])
        checks.at_most(f"{mode}: CLINC150 off topic, delivered", stray, OFF_TOPIC_DELIVERED[at])
        checks.show(f"{mode}: CLINC150 off topic, offered choices", asked)
        shipped = await clinc(tasks["clinc150"], None, encoder)
        for what, figure in zip(("right", "or choice", "off topic"), shipped, strict=False):
            checks.show(f"{mode}: CLINC150 with the shipped weights, {what}", figure)
    sys.exit(checks.report())


if __name__ == "__main__":
    asyncio.run(main())
