"""A floor for accuracy on a small sample. `benchmarks.matching` measures it on public data."""

import json

from intentmesh.admin.evaluating.cases import read_cases
from intentmesh.admin.evaluating.evaluation import evaluate
from tests.support.helpdesk import CASES, SKILLS

FLOORS = {"top1": 0.9, "accuracy": 0.85, "out_of_scope_recall": 0.85}


async def test_default_settings_without_a_model(bench):
    await bench.apply(SKILLS)
    cases = read_cases("\n".join(map(json.dumps, CASES)).encode(), "helpdesk", bench.catalogue)
    report = await evaluate(bench.matcher, bench.catalogue, cases, lambda done, total: None)
    for measure, floor in FLOORS.items():
        assert getattr(report, measure) >= floor
