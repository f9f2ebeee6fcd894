"""Whole messages in the form that Hercules writes them."""

import pytest

from tests.hercules.agents import call, dotnet_time
from tests.hercules.samples import SAMPLES
from tests.support.meshes import caller, peer, token_of

KEY = {"X-Api-Key": token_of("agent-a")}


@pytest.fixture
async def agent(start_peer):
    return await start_peer(lambda seen: SAMPLES["response-ok" if seen.raw else "manifest"])


@pytest.fixture
async def mesh(start_mesh, agent):
    entry = peer("agent-b", agent, protocol="hercules", skills=[])
    return await start_mesh(peers=[entry], callers=[caller("agent-a")])


@pytest.mark.parametrize("name", ["envelope-minimal", "envelope-full"])
async def test_a_sample_goes_from_hercules_to_hercules_unchanged(mesh, agent, name):
    given = SAMPLES[name] | {"deadline": dotnet_time(30)}
    answer, expected = await call(mesh, given, KEY), SAMPLES["response-ok"]
    assert list(answer) == list(expected)
    assert all(answer[key] == expected[key] for key in ("status", "agent", "skill", "result"))
    sent = agent.calls[-1].json
    assert [*sent, "isExpired"] == list(given)
    assert all(sent[key] == given[key] for key in ("request_id", "payload", "response_schema"))


async def test_the_sample_mismatch_stays_a_mismatch(mesh, agent):
    agent.behaviour = SAMPLES["response-schema-mismatch"]
    assert (await call(mesh, SAMPLES["envelope-minimal"], KEY))["status"] == "schema_mismatch"


async def test_the_meshs_manifest_has_the_samples_keys(mesh):
    own, expected = (
        (await mesh.get("/agent.manifest.json", headers=KEY)).json(),
        SAMPLES["manifest"],
    )
    assert list(own) == list(expected)
    assert own["capabilities"][0] == expected["capabilities"][0]
    assert len(own["generatedAt"]) == len(expected["generatedAt"])
