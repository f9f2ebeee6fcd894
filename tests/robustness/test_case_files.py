"""Files of cases as people paste and type them."""

import pytest

from intentmesh.admin.evaluating.cases import Case, read_cases
from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.model.errors import MeshError
from tests.support.meshes import peer

CATALOGUE = Catalogue.model_validate({"peers": [peer("a", "http://a.example/", skill="1.1")]})
CASE = '{"text": "hi", "skill": "1.1"}'


@pytest.mark.parametrize(
    "saved",
    [
        "```csv\r\ntext,skill\r\nhi,1.1\r\n```\r\n",
        f"```json\n[\n{CASE}\n]\n```",
        "[draft] My cases\ntext,skill\nhi,1.1\n",
        "| text | skill |\n|---|:---:|\n| hi | 1.1 |\n",
        'text,skill,notes\nhi,1.1,"it gave\n{""a"": 1}"\n',
    ],
)
def test_what_surrounds_the_cases_is_not_a_case(saved):
    assert read_cases(saved.encode(), "f", CATALOGUE) == [Case("hi", "1.1")]


@pytest.mark.parametrize(
    ("saved", "told"),
    [
        (f'[\n\n\n{CASE},\n{{"text": "a"}}]', "f: case 2: a case must be"),
        (f"[\n{CASE},\n]", "f:3: .*trailing comma at column 1"),
        (f"```\n{CASE}\n{CASE},\n```", "f:3: .*trailing characters at column 31"),
        (f"// mine\n[\n {CASE}]", "f:1: it is not JSON"),
        ('{"text": "hi", "skill": 1.10}', "f:1: the skill is a number"),
        ("[]", "no cases"),
    ],
)
def test_a_fault_is_placed_where_it_is(saved, told):
    with pytest.raises(MeshError, match=told):
        read_cases(saved.encode(), "f", CATALOGUE)
