"""Whether the turns of a conversation reach the right skill. Exits 1 if a target is missed.

    python -m benchmarks.matching_dialogues DATA [--write]

DATA holds the sets sgd-a and multiwoz, whose cases have "dialogue" and "reply". Each is scored as
`intentmesh eval` scores it, with the weights for staying or moving fitted on the other.
`--write` fits them on both, and writes subject_weights.py.
"""

import argparse
import asyncio
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import quantiles
from typing import NamedTuple

import numpy as np

from benchmarks import matching_sets as sets
from benchmarks.harness import table
from benchmarks.matching_fit import fit_logistic
from intentmesh.admin.evaluating.cases import read_cases
from intentmesh.admin.evaluating.dialogues import match_dialogues, score_dialogues
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.matching import subject_weights
from intentmesh_core.matching.subject import choose_subject, contest
from intentmesh_core.matching.turn_wording import read_turn

MODES = {"no model": None, "model": {}}
TARGETS = {"sgd-a": (85, 88), "multiwoz": (88, 94)}  # in percent, for each mode


class Run(NamedTuple):
    catalogue: Catalogue
    dialogues: list


async def matched_run(folder, encoder):
    catalogue = sets.catalogue_of(sets.read_set(folder).skills, encoder)
    cases = read_cases((folder / "cases.jsonl").read_bytes(), folder.name, catalogue)
    dialogues = await match_dialogues(sets.new_matcher(), catalogue, cases, lambda *_: None)
    if degraded := dialogues[0][0].matched.degraded:
        sys.exit(degraded)
    return Run(catalogue, dialogues)


def later_turns(run):
    """Each turn but the first, with the state that it meets if all before it went right."""
    for turns in run.dialogues:
        used = set()
        for (last, _), (case, matched) in pairwise(turns):
            used.add(last.skill)
            yield case, (matched, last.skill, used - {last.skill}, last.reply)


def fit(runs):
    """Logistic regression over the turns where either the present skill or its rival is right."""
    rows, moves = [], []
    for run in runs:
        for case, (matched, present, *rest) in later_turns(run):
            found = contest(run.catalogue, read_turn(case.text), matched, present, *rest)
            right = {case.skill, *case.accept}
            if found and (present in right) != (found.rival in right):
                rows.append(found.signals)
                moves.append(found.rival in right)
    inputs = np.array([list(row.values()) for row in rows], float)
    return dict(
        zip(rows[0], fit_logistic(inputs, np.array(moves), np.ones(len(rows))), strict=True)
    )


def choice_times_ms(run):
    for case, state in later_turns(run):
        start = time.process_time()
        choose_subject(run.catalogue, case.text, *state)
        yield 1000 * (time.process_time() - start)


def write(weights):
    path = Path(subject_weights.__file__)
    lines = "".join(f'    "{name}": {weight},\n' for name, weight in weights.items())
    path.write_text(f"{path.read_text().partition('WEIGHTS')[0]}WEIGHTS = {{\n{lines}}}\n")


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    args = parser.parse_args()
    runs = {
        name: [await matched_run(args.data / name, encoder) for encoder in MODES.values()]
        for name in TARGETS
    }
    if args.write:
        write(fit([run for own in runs.values() for run in own]))
        return
    rows, checks = [], sets.Checks()
    for name, targets in TARGETS.items():
        weights = fit([run for other in runs if other != name for run in runs[other]])
        for mode, run, target in zip(MODES, runs[name], targets, strict=True):
            report = score_dialogues(*run, weights)
            shares = [score.accuracy for score in (report, *report.kinds.values())]
            shares += [report.wrong_skill, score_dialogues(*run).accuracy]
            rows.append([f"{name}, {mode}", *(f"{100 * share:.1f}" for share in shares)])
            checks.at_least(f"{name}, {mode}", 100 * report.accuracy, target)
    heads = ["All turns", "First", "Follow-ups", "Switches", "Wrong skill", "All, as shipped"]
    table(["%, held out", *heads], rows)
    times = quantiles([ms for own in runs.values() for ms in choice_times_ms(own[0])], n=100)
    checks.show("One choice, p50 µs of CPU", 1000 * times[49])
    checks.at_most("One choice, p99 µs of CPU", 1000 * times[98], 1000)
    sys.exit(checks.report())


if __name__ == "__main__":
    asyncio.run(main())
