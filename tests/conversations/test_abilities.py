"""The list of skills that a person gets when their words fit none."""

from tests.support.meshes import peer


async def test_a_server_with_many_tools_hides_no_other_peer(start_mesh):
    url = "http://127.0.0.1:1/"
    tools = peer("files", url) | {"skills": [{"id": f"tool{n}"} for n in range(20)]}
    agent = peer("travel", url) | {"skills": [{"id": "trip", "description": "Plans journeys"}]}
    mesh = await start_mesh(peers=[tools, agent])
    reply = await mesh.post("/v1/delegate", json={"text": "hello", "conversation_id": "c"})
    lines = reply.json()["error"]["message"].splitlines()
    assert (lines[2], lines[-1]) == ("- Plans journeys", "- and 13 more")
