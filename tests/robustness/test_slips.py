"""Honest mistakes either work or are explained."""

import pytest

from intentmesh_core.model.errors import MeshError
from intentmesh_core.model.jsontext import read_json
from tests.support.meshes import peer
from tests.support.peers import status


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


async def test_a_key_in_a_path_or_in_place_of_a_name_never_reaches_a_caller(start_mesh, start_peer):
    key = "k3Jd93hfK20dmZq7"
    hook = await start_peer(lambda seen: status(404, f"Cannot POST {seen.path}")(seen))
    pasted = peer("pasted", hook, auth={"type": "bearer", "token_env": key})
    mesh = await start_mesh(peers=[pasted, peer("hook", f"{hook.url}hooks/{key}")])
    assert key not in (await mesh.get("/v1/peers")).text
    assert "that `token_env` names is empty" in (await mesh.delegate(recipient="pasted")).text
    assert "Cannot POST /hooks/[redacted]" in (await mesh.delegate(recipient="hook")).text


async def test_a_key_in_a_path_is_masked_for_operators_and_survives_their_edits(
    start_mesh, start_peer
):
    key, hook = "k3Jd93hfK20dmZq7", await start_peer()
    mesh = await start_mesh(peers=[peer("hook", f"{hook.url}hooks/{key}")])
    shown = (await mesh.get("/v1/peers/hook")).json()["url"]
    assert shown == f"{hook.url}hooks/..."
    assert (await mesh.put("/v1/peers/hook", json=peer("hook", shown))).is_success
    assert (await mesh.put("/v1/peers/b", json=peer("b", f"{hook.url}{key}"))).is_success
    assert key not in (await mesh.get("/v1/audit")).text
    await mesh.delegate(recipient="hook")
    assert hook.calls[0].path == f"/hooks/{key}"


@pytest.mark.parametrize(
    ("field", "advice"),
    [({"deadline": 30}, "use timeout_ms"), ({"timeout_ms": True}, "must be a number")],
)
async def test_a_time_limit_in_the_wrong_form_is_refused(start_mesh, start_peer, field, advice):
    mesh = await start_mesh(peers=[peer("p", await start_peer())])
    response = await mesh.delegate(**field)
    assert (response.status_code, advice in response.text) == (400, True)


async def test_a_peer_may_give_its_reason_as_message(start_mesh, start_peer):
    agent = await start_peer(lambda seen: {"status": "error", "message": "Out of stock"})
    mesh = await start_mesh(peers=[peer("p", agent)])
    assert "Out of stock" in (await mesh.delegate()).json()["error"]["message"]
