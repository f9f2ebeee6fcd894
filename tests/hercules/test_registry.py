import pytest

from tests.hercules.agents import api_key, call, manifest, response
from tests.support.meshes import as_caller, caller, peer

ROUTES, REGISTER = "/api/mesh/router/routes", "/api/mesh/agents/register"
CALLERS = [caller("boss", role="operator"), caller("scribe"), caller("planner", allow=["work"])]
BOSS = as_caller("boss")
CANDIDATE_KEYS = [
    *("agentId", "displayName", "endpoint", "healthScore", "latencyMs", "qualityScore"),
    *("trustLevel", "compositeScore", "costHintUsd", "circuitState", "lastSeen", "trustPassed"),
]


@pytest.fixture
async def agent(start_peer):
    return await start_peer(response(result="done"))


@pytest.fixture
async def mesh(start_mesh, agent):
    peers = [
        peer("cheap", agent, cost_usd=5, protocol="hercules"),
        peer("dear", agent, cost_usd=100, trust="verified"),
        peer("barred", agent, trust="denied"),
        peer("other", agent, "other-work"),
    ]
    policy = {"allow_origins": [agent.url]}
    return await start_mesh(peers=peers, callers=CALLERS, policy=policy)


async def routes(mesh, who="boss", **query):
    return (await mesh.get(ROUTES, params=query, headers=api_key(who))).json()


async def held(mesh):
    return (await mesh.get("/v1/peers/scribe", headers=BOSS)).json()


async def test_routes_lists_the_candidates_best_first(mesh, agent):
    listed = await routes(mesh, capability="work")
    assert list(listed) == ["capability", "count", "candidates"]
    assert [each["agentId"] for each in listed["candidates"]] == ["dear", "cheap"]
    best = listed["candidates"][0]
    assert list(best) == CANDIDATE_KEYS
    assert (best["endpoint"], best["costHintUsd"], best["circuitState"]) == (agent.url, 100, 0)
    ours = (await mesh.route("boss")).json()["candidates"][0]
    assert ours["peer"] == "cheap"  # the mesh's own dry run leaves out what the budget cannot pay
    assert listed["candidates"][1]["compositeScore"] == ours["score"]


@pytest.mark.parametrize(
    ("query", "count"),
    [({"maxCostUsd": 5}, 1), ({"maxCostUsd": 4.99}, 0), ({"capability": "unheard-of"}, 0)],
)
async def test_routes_leaves_out_what_does_not_fit(mesh, query, count):
    assert (await routes(mesh, **{"capability": "work"} | query))["count"] == count


@pytest.mark.parametrize(
    "query", ["", "capability=", "capability=%20", "capability=a&maxCostUsd=x"]
)
async def test_routes_needs_a_capability_and_a_number(mesh, query):
    reply = await mesh.get(f"{ROUTES}?{query}", headers=BOSS)
    assert (reply.status_code, list(reply.json())) == (400, ["error"])


async def test_an_agent_sees_only_its_skills_and_the_meshs_address(mesh):
    listed = await routes(mesh, "planner", capability="work")
    assert {each["endpoint"] for each in listed["candidates"]} == {mesh.url.rstrip("/")}
    assert (await routes(mesh, "planner", capability="other-work"))["code"] == "intent_not_allowed"
    own = (await mesh.get("/agent.manifest.json", headers=api_key("planner"))).json()
    assert [capability["name"] for capability in own["capabilities"]] == ["work"]
    assert (await mesh.get(own["health"])).status_code == 200


async def test_health_lists_every_peer_and_follows_attempts(mesh, agent):
    await mesh.delegate("boss", recipient="cheap")
    await agent.stop()
    await mesh.delegate("boss", recipient="cheap")
    listed = (await mesh.get("/api/mesh/router/health", headers=BOSS)).json()
    assert listed["count"] == len(listed["health"]) == 4
    assert listed["health"]["other"] == {"healthScore": 1.0, "avgLatencyMs": 0}
    assert listed["health"]["cheap"]["healthScore"] == 0.5
    seen = [each["lastSeen"] for each in (await routes(mesh, capability="work"))["candidates"]]
    assert [time.startswith("0001") for time in seen] == [True, False]


@pytest.mark.parametrize("path", [ROUTES, "/api/mesh/router/health", "/agent.manifest.json"])
async def test_only_liveness_is_open(mesh, path):
    assert (await mesh.get(path)).status_code == 401


@pytest.mark.parametrize("who", ["scribe", "boss"])
async def test_a_registration_starts_unverified_and_keeps_what_it_is_granted(mesh, agent, who):
    reply = await mesh.post(REGISTER, json=manifest(agent.url), headers=api_key(who))
    assert reply.json() == {"status": "registered", "agentId": "scribe"}
    assert (await held(mesh))["trust"] == "unverified"

    [skill] = [skill["id"] for skill in (await held(mesh))["skills"]]
    assert skill == ("work" if who == "boss" else "scribe.work")  # an operator may share an id
    grant = {"trust": "trusted", "skills": [{"id": skill, "cost_usd": 1, "idempotent": True}]}
    await mesh.patch("/v1/peers/scribe", json=grant, headers=BOSS)
    again = manifest(agent.url, displayName="Renamed")
    assert (await mesh.post(REGISTER, json=again, headers=api_key(who))).status_code == 200
    entry = await held(mesh)
    assert (entry["trust"], entry["name"], entry["protocol"]) == ("trusted", "Renamed", "hercules")
    assert (entry["skills"][0]["cost_usd"], entry["skills"][0]["idempotent"]) == (1, True)
    answer = await call(mesh, {"request_id": "r", "intent": "toil", "recipient": "scribe"}, BOSS)
    assert answer["result"] == "done"


async def test_a_manifest_cannot_carry_trust_to_another_origin(mesh, agent):
    entry = peer("scribe", agent, protocol="hercules", auth={"type": "forward"})
    await mesh.put("/v1/peers/scribe", json=entry, headers=BOSS)
    moved = manifest("https://elsewhere.invalid")
    assert (await mesh.post(REGISTER, json=moved, headers=api_key("scribe"))).status_code == 403
    assert (await mesh.post(REGISTER, json=moved, headers=BOSS)).status_code == 200
    entry = await held(mesh)
    assert (entry["trust"], entry["auth"]["type"]) == ("unverified", "none")


@pytest.mark.parametrize(
    ("changes", "http", "cause"),
    [
        ({"agentId": "cheap"}, 403, "own entry"),
        ({"endpoint": "http://agent.internal"}, 403, "allow_origins"),
        ({"endpoint": ""}, 400, "endpoint"),
        ({"agentId": ""}, 400, "agentId"),
        ({"transport": "grpc"}, 400, "transport"),
        ({"supported_protocol_versions": ["2.0"]}, 400, "supported_protocol_versions"),
        ({"capabilities": [{"name": ""}]}, 400, "capabilities.0.name"),
        ({"capabilities": [{"name": "a\nb"}]}, 400, "capabilities.0.name"),
        ({"capabilities": 1}, 400, "capabilities"),
    ],
)
async def test_a_bad_registration_changes_nothing(mesh, agent, changes, http, cause):
    before = (await mesh.get("/v1/peers", headers=BOSS)).json()
    reply = await mesh.post(REGISTER, json=manifest(agent.url) | changes, headers=api_key("scribe"))
    assert reply.status_code == http
    assert cause in reply.json()["error"]
    assert (await mesh.get("/v1/peers", headers=BOSS)).json() == before
