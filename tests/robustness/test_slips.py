"""Honest mistakes either work or are explained."""

import pytest

from intentmesh_core.errors import MeshError
from intentmesh_core.jsontext import read_json
from tests.support.meshes import peer


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"é": 1,\n "é": NaN}', "JSON has no NaN"),
        ("[-Infinity]", "JSON has no NaN"),
        ('"cut \\ud83d"', "half of a surrogate pair"),
        ('"\\ude00 cut"', "half of a surrogate pair"),
        ('["NaN", None]', r"column 9\.$"),
    ],
)
def test_what_other_languages_write_as_json_is_refused_with_its_cause(text, cause):
    with pytest.raises(MeshError, match=cause):
        read_json(text.encode())


async def test_the_mcp_address_may_end_in_a_slash(start_mesh):
    mesh = await start_mesh(peers=[])
    answer = await mesh.post("/mcp/", json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert answer.json()["result"] == {}


async def test_the_price_limit_of_hercules_routes_holds_in_any_letter_case(start_mesh):
    mesh = await start_mesh(peers=[peer("dear", "http://127.0.0.1:1/", cost_usd=2)])
    asked = "/api/mesh/router/routes?Capability=work&maxcostusd="
    assert [(await mesh.get(asked + most)).json()["count"] for most in "12"] == [0, 1]
