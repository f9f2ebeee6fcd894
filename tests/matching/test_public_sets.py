"""Accuracy on public data, where it is at hand beside the checkout."""

import json
from pathlib import Path

import pytest

from intentmesh.admin.cases import read_cases
from intentmesh.admin.evaluation import evaluate

DATA = Path(__file__).parents[3] / "shared/data/routing"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the routing data is not here")


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("clinc150", {"top1": 0.755, "accuracy": 0.67, "out_of_scope_recall": 0.85}),
        ("banking77", {"top1": 0.75}),
        ("metatool", {"top1": 0.725}),
    ],
)
async def test_default_settings_without_a_model(bench, name, least):
    await bench.apply(map(json.loads, (DATA / name / "skills.jsonl").read_bytes().splitlines()))
    cases = read_cases((DATA / name / "cases.jsonl").read_bytes(), name, bench.catalogue)
    report = await evaluate(bench.matcher, bench.catalogue, cases, lambda done, total: None)
    for measure, floor in least.items():
        assert getattr(report, measure) >= floor
