"""`peers add` and `doctor` with an OpenAI-compatible server."""

from tests.cli.test_doctor import findings
from tests.support.chat import model_peer, says
from tests.support.peers import status


def model_server(seen):
    if seen.path == "/v1/models":
        return {"object": "list", "data": [{"id": "small"}, {"id": "large"}]}
    return (says("Hi.") if seen.path == "/v1/chat/completions" else status(404))(seen)


async def test_a_model_is_added_by_its_address_and_name(run, start_mesh, start_peer):
    mesh, url = await start_mesh(peers=[]), f"{(await start_peer(model_server)).url}v1"
    refused = await run("peers", "add", url, at=mesh)
    assert refused.exit_code and "OpenAI-compatible" in refused.output
    options = ("--model", "small", "--id", "llm", "--trust", "trusted")
    assert "1 skill: llm" in (await run("peers", "add", url, *options, at=mesh)).output
    assert (await mesh.delegate(recipient="llm", text="Hello")).json()["result"] == "Hi."


async def test_doctor_looks_for_the_model_and_spends_no_token(run, start_mesh, start_peer):
    server, locked = await start_peer(model_server), await start_peer(status(401))
    peers = [model_peer("right", server), model_peer("slip", server, model="smal")]
    _, found = await findings(run, at=await start_mesh(peers=[*peers, model_peer("bare", locked)]))
    assert found["peer right"][0] == "ok"
    assert found["peer slip"][0] == "warning" and "'small'" in found["peer slip"][1]
    assert found["peer bare"][0] == "problem" and "wants a credential" in found["peer bare"][1]
    assert not any(seen.raw for seen in server.calls)
