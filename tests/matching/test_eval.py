import json

import pytest
from typer.testing import CliRunner

from intentmesh.admin.evaluating.cases import Case, read_cases
from intentmesh.cli import app
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.errors import MeshError
from tests.matching.helpers import SKILLS, offering

CATALOGUE = Catalogue.model_validate({"peers": [offering(SKILLS)]})
CASES = """text,skill
rain in Oslo,weather
a refund please,billing
forecast my spending,billing
money back,billing
order a pizza,
translate my feelings into art,
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.csv").write_text(CASES)

    def run(*args, skills=SKILLS, **matching):
        config = {"peers": [offering(skills)], "matching": matching}
        (tmp_path / "mesh.yaml").write_text(json.dumps(config))
        return CliRunner().invoke(app, ["eval", *args], catch_exceptions=False)

    return run


def test_a_mode_that_leaves_nothing_to_match_with_is_warned_of(run):
    assert "matched only by overrides" in run("cases.csv", fallback_mode="never").stderr
    assert "warning" not in run("cases.csv").stderr


def test_the_report_has_both_measures_the_confusions_and_the_trade_off(run):
    result = run("cases.csv", "--json")
    report = json.loads(result.stdout)
    measures = [report[key] for key in ("accuracy", "wrong_skill", "out_of_scope_recall")]
    assert (result.exit_code, measures) == (0, [0.5, 0.25, 0.5])
    pairs = [(pair["expected"], pair["matched"]) for pair in report["confused"]]
    assert pairs == [("billing", "weather"), (None, "translate"), ("billing", None)]
    recalls = [row["out_of_scope_recall"] for row in report["thresholds"]]
    assert recalls == sorted(recalls) and "6 of 6" in result.stderr
    assert "forecast my spending" in run("cases.csv").stdout


def test_wrong_deliveries_and_calibration_are_reported_and_can_fail_the_run(run):
    report = json.loads(run("cases.csv", "--json").stdout)
    assert report["wrong_deliveries"] == 0.5 and 0 < report["calibration_error"] < 1
    assert sum(band["cases"] * band["right"] for band in report["calibration"]) == 2
    assert "Calibration error" in run("cases.csv").stdout
    assert [run("cases.csv", "--max-wrong", most).exit_code for most in ("0.5", "49")] == [0, 1]


@pytest.mark.parametrize(
    ("option", "least", "code"),
    [("accuracy", "0.5", 0), ("accuracy", "0.51", 1), ("accuracy", "51", 1), ("recall", "0.9", 1)],
)
def test_a_minimum_sets_the_exit_code(run, option, least, code):
    assert run("--cases", "cases.csv", f"--min-{option}", least).exit_code == code


def test_with_no_cases_it_cross_validates_without_showing_an_example_to_itself(run):
    skills = [
        {"id": "a", "examples": ["boil eggs", "boil rice", "boil pasta"]},
        {"id": "b", "examples": ["zebra", "quartz", "violin"]},
    ]
    report = json.loads(run("--json", skills=skills).stdout)
    assert (report["cross_validated"], report["in_scope"], report["accuracy"]) == (True, 6, 0.5)
    result = run(skills=[{"id": "a"}])
    assert result.exit_code == 2 and "give a file of cases" in result.stderr


@pytest.mark.parametrize(
    "saved",
    [
        '{"text": "rain, là", "skill": "weather"}\r\n\r\n{"Skill": null, "Text": "hi"}',
        '[{"query": "rain, là", "intent": "weather"},\n {"query": "hi", "intent": "oos"}]',
        '\ufefftext,skill\r\n"rain, là",weather\r\nhi,\r\n',
        "sep=;\nMy cases;;\n\nid;Skill ;Text\n1;Weather;rain, là\n;;\n2;;hi\n",
        "text\tskill\t\rrain, là\tweather\t\rhi\tnone\t\r",
        '"text", "skill"\n"rain, là", "weather"\n"text", "skill"\n"hi", ""\n',
    ],
)
def test_cases_read_the_same_however_they_were_saved(saved):
    expected = [Case("rain, là", "weather"), Case("hi", None)]
    assert read_cases(saved.encode(), "f", CATALOGUE) == expected


@pytest.mark.parametrize(
    ("saved", "told"),
    [
        (b"", "f:1: no header"),
        (b"text,skill\n", "no cases"),
        ("text,skill\nlà,weather".encode("cp1252"), "f:2: not UTF-8"),
        ("text,skill\nhi,".encode("utf-16"), "f:1: not UTF-8"),
        (b"text,skill\nrain, snow,weather", "f:2: the header has 2 cells and this row has 3"),
        (b'text,skill\n"rain,weather\nhi,\n', "f:2: not CSV"),
        (b"text,skill\nrain,wether", "f:2: .*Did you mean 'weather'"),
        (b"text,skill\n,weather", "f:2: the case has no text"),
        (b'{"text": "a", "skill": null}\n{"text": "b"}', "f:2: a case must be"),
        (b'# mine\n{"text": "a", "skill": null}', "f:1: it is not JSON"),
        (b'{"text": "a", "skill": null}\n{"text"', "f:2: it is not JSON"),
    ],
)
def test_a_bad_file_gets_its_line_and_its_cause(saved, told):
    with pytest.raises(MeshError, match=told):
        read_cases(saved, "f", CATALOGUE)


DIALOGUES = """dialogue,text,skill,reply
0,forecast for Oslo,weather,Sun.
b,refund invoice 12,billing,Done.
0,make it Tuesday,weather,Rain.
0,refund invoice 12,billing,Done.
b,ciao in German,translate,Hallo.
b,thanks,translate,
"""


def test_dialogues_are_scored_by_kind_and_a_wrong_turn_carries_on(run, tmp_path):
    (tmp_path / "turns.csv").write_text(DIALOGUES)
    report = json.loads(run("turns.csv", "--json").stdout)
    kinds = {kind: (one["turns"], one["accuracy"]) for kind, one in report["kinds"].items()}
    assert kinds == {"first": (2, 1), "follow_up": (2, 0.5), "switch": (2, 0.5)}
    assert [(one["matched"], one["count"]) for one in report["confused"]] == [("billing", 2)]
    result = run("turns.csv", "--min-accuracy", "0.7")
    assert result.exit_code == 1 and "6 turns in 2 dialogues" in result.stdout


def test_a_turn_may_accept_several_skills(run, tmp_path):
    turn = {"dialogue": 0, "text": "a refund", "skill": "weather", "accept": ["billing"]}
    (tmp_path / "turns.jsonl").write_text(json.dumps(turn))
    report = json.loads(run("turns.jsonl", "--json").stdout)
    assert (report["dialogues"], report["accuracy"]) == (1, 1)
