import json

import pytest

from intentmesh_core.model.addresses import origin
from tests.support.meshes import as_caller, caller, peer

HOME = "http://127.0.0.1:1"
PUBLIC = "https://agent.example/run"  # never connected to
SKILLS = [{"id": "work"}]
CALLERS = [caller("admin", role="operator"), caller("guest"), caller("known"), caller("other")]
BEARER = {"type": "bearer", "token_env": "KNOWN_TOKEN"}


@pytest.fixture
async def mesh(start_mesh):
    known = peer("known", f"{HOME}/v1", idempotent=True, auth=BEARER, clearance="restricted")
    client = await start_mesh(callers=CALLERS, peers=[known])

    async def call(who, method, id, body=None):
        return await client.request(method, f"/v1/peers/{id}", json=body, headers=as_caller(who))

    async def stored(id):
        return (await client.mesh.registry.latest()).catalogue.peer_by_id.get(id)

    client.call, client.stored = call, stored
    return client


async def test_a_newcomer_gets_work_only_once_approved(start_mesh, start_peer):
    agent = await start_peer()
    client = await start_mesh(callers=CALLERS, policy={"allow_origins": [origin(agent.url)]})
    entry = {"url": agent.url, "skills": SKILLS}
    joined = await client.put("/v1/peers/guest", json=entry, headers=as_caller("guest"))
    assert joined.json()["trust"] == "unverified"
    assert (await client.delegate("other")).json()["status"] != "ok"
    assert agent.calls == []
    approved = await client.post("/v1/peers/guest/approve", headers=as_caller("admin"))
    assert approved.json()["self_registered"]
    assert (await client.delegate("other")).json()["peer"] == "guest"


@pytest.mark.parametrize(
    "claim",
    [
        {"trust": "verified"},
        {"clearance": "restricted"},
        {"pool": "banks"},
        {"headers_from": {"X-Key": {"token_env": "KNOWN_TOKEN"}}},
        {"protocol": "mcp", "url_from": {"token_env": "KNOWN_TOKEN"}},
        {"auth": BEARER},
        {"auth": {"type": "forward"}},
        {"protocol": "lambda", "url": "payments"},
        {"skills": [{"id": "work", "idempotent": True}]},
        {"url": f"{HOME}/"},
        {"url": "https://10.0.0.1/"},
        {"health_url": f"{HOME}/"},
    ],
    ids=str,
)
async def test_a_newcomer_cannot_claim_what_is_an_operators(mesh, claim):
    reply = await mesh.call("guest", "PUT", "guest", {"url": PUBLIC, "skills": SKILLS} | claim)
    assert (reply.status_code, await mesh.stored("guest")) == (403, None)


async def test_read_only_fields_in_a_body_change_nothing(mesh):
    body = {"url": PUBLIC, "self_registered": False, "discovered": {"endpoint": HOME}}
    await mesh.call("guest", "PUT", "guest", body)
    found = await mesh.stored("guest")
    assert (found.self_registered, found.discovered) == (True, {})


@pytest.mark.parametrize(
    ("who", "method", "path"),
    [
        ("guest", "PUT", "known"),
        ("guest", "DELETE", "known"),
        ("known", "PATCH", "known"),
        ("known", "POST", "known/approve"),
        ("known", "POST", "known/refresh"),
        ("known", "POST", "known/reject"),
    ],
)
async def test_an_agent_cannot_touch_anothers_entry_or_steer_its_own(mesh, who, method, path):
    before = await mesh.stored("known")
    assert (await mesh.call(who, method, path, {"url": f"{HOME}/v1"})).status_code == 403
    assert await mesh.stored("known") == before


async def test_a_peer_updates_its_skills_and_keeps_what_it_was_granted(mesh):
    body = {"url": f"{HOME}/v2", "skills": [{"id": "work", "description": "New"}, {"id": "more"}]}
    assert (await mesh.call("known", "PUT", "known", body)).status_code == 200
    await mesh.call("admin", "POST", "known/approve")
    found = await mesh.stored("known")
    assert (found.trust, found.auth.token_env, found.url) == ("trusted", "KNOWN_TOKEN", body["url"])
    assert [(skill.id, skill.idempotent) for skill in found.skills] == [
        ("work", True),
        ("more", False),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"url": PUBLIC},
        {"url": "http://127.0.0.1:2/v1"},
        {"protocol": "a2a"},
        {"protocol": "lambda", "url": "payments"},
        {"skills": [{"id": "work", "remote_id": "refund", "idempotent": True}]},
    ],
    ids=str,
)
async def test_a_trusted_peer_cannot_take_its_grants_elsewhere(mesh, change):
    reply = await mesh.call("known", "PUT", "known", {"url": f"{HOME}/v1"} | change)
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "operator_only")


@pytest.mark.parametrize(
    "restriction", [{"trust": "denied"}, {"drained": True}, {"clearance": "public"}], ids=str
)
async def test_leaving_and_returning_lifts_no_restriction(mesh, restriction):
    await mesh.call("guest", "PUT", "guest", {"url": PUBLIC})
    await mesh.call("admin", "PATCH", "guest", restriction)
    assert (await mesh.call("guest", "DELETE", "guest")).status_code == 200
    assert (await mesh.call("admin", "GET", "guest")).status_code == 404
    back = await mesh.call("guest", "PUT", "guest", {"url": "https://new.example/"})
    assert restriction.items() <= back.json().items()


async def test_leaving_gives_up_every_grant_and_frees_no_origin(mesh):
    await mesh.call("known", "DELETE", "known")
    assert (await mesh.call("known", "PUT", "known", {"url": PUBLIC})).status_code == 403
    await mesh.call("known", "PUT", "known", {"url": f"{HOME}/v1", "skills": SKILLS})
    found = await mesh.stored("known")
    assert (found.trust, found.clearance, found.auth.type) == ("unverified", "internal", "none")
    assert not found.skills[0].idempotent


@pytest.mark.parametrize("who", ["admin", "known"])
async def test_an_entry_that_is_sent_back_unchanged_writes_nothing(mesh, who):
    entry = (await mesh.call(who, "GET", "known")).json()
    assert (await mesh.call(who, "PUT", "known", entry)).json() == entry
    assert (await mesh.mesh.registry.latest()).version == 1


async def test_an_operators_put_keeps_the_guard_and_the_drain(mesh):
    await mesh.call("guest", "PUT", "guest", {"url": PUBLIC})
    await mesh.call("admin", "PATCH", "guest", {"drained": True})
    await mesh.call("admin", "PUT", "guest", {"url": PUBLIC, "trust": "trusted"})
    found = await mesh.stored("guest")
    assert (found.trust, found.self_registered, found.drained) == ("trusted", True, True)


async def test_only_operators_see_credentials_and_others_addresses(mesh):
    async def seen_by(who):
        listed = await mesh.get("/v1/peers", headers=as_caller(who))
        text = listed.text + (await mesh.call(who, "GET", "known")).text
        return "KNOWN_TOKEN" in text, HOME in text

    assert await seen_by("admin") == (True, True)
    assert await seen_by("known") == (False, True)
    assert await seen_by("guest") == (False, False)


@pytest.mark.parametrize(
    ("method", "id", "body", "expected"),
    [
        ("PUT", "x", [], "must be a JSON object"),
        ("PUT", "x", {}, "url: is required"),
        ("PUT", "x", {"url": PUBLIC, "skils": []}, "Did you mean `skills`?"),
        ("PUT", "x", {"url": PUBLIC, "id": "y"}, "differs from the id in the path"),
        ("PUT", "a%20b", {"url": PUBLIC}, "id: must start with a letter"),
        ("PUT", "x", {"url": "http://[::1"}, "url: must be an http"),
        ("PATCH", "known", {"trust": "high"}, "trust: must be 'verified'"),
        ("PATCH", "known", {"url": PUBLIC}, "PUT the whole entry"),
        ("PATCH", "known", {"skills": [{"id": []}]}, "skills that the peer has"),
    ],
)
async def test_a_bad_entry_is_named_and_changes_nothing(mesh, method, id, body, expected):
    reply = await mesh.call("admin", method, id, body)
    assert (reply.status_code, (await mesh.mesh.registry.latest()).version) == (400, 1)
    assert expected in reply.json()["error"]["message"]


async def test_one_peer_cannot_fill_the_catalogue(mesh):
    skills = [{"id": f"s{n}"} for n in range(2001)]
    reply = await mesh.call("guest", "PUT", "guest", {"url": PUBLIC, "skills": skills})
    assert (reply.status_code, "2,000" in reply.text) == (413, True)


async def test_a_newcomers_clashing_skill_gets_its_own_id_every_time(mesh):
    described = {"skills": [{"id": "work", "description": "Refund a customer's order"}]}
    await mesh.call("admin", "PATCH", "known", described)
    body = {"url": PUBLIC, "skills": [{"id": "work", "description": "Draw cartoon portraits"}]}
    for _ in range(2):
        joined = (await mesh.call("guest", "PUT", "guest", body)).json()
        assert [(s["id"], s["remote_id"]) for s in joined["skills"]] == [("guest.work", "work")]
        assert "'guest.work'" in joined["notes"][0]


async def test_a_peer_whose_skills_cannot_be_read_is_not_added(mesh, start_peer):
    agent = await start_peer()
    await agent.stop()
    reply = await mesh.call("admin", "PUT", "x", {"url": agent.url, "protocol": "hercules"})
    assert "manifest" in reply.json()["error"]["message"]
    assert await mesh.stored("x") is None


async def apply(mesh, text, who="admin", **query):
    return await mesh.put("/v1/config", content=text, params=query, headers=as_caller(who))


async def test_an_operator_applies_a_config_and_hears_what_was_kept(mesh):
    await mesh.call("admin", "PATCH", "known", {"drained": True})
    text = json.dumps({"callers": CALLERS, "peers": [peer("known", f"{HOME}/v1")]})
    assert (await apply(mesh, text, "guest")).status_code == 403
    plan = (await apply(mesh, text, dry_run=True)).json()
    assert (plan["version"], [kept["path"] for kept in plan["kept"]]) == (
        2,
        ["peers.known.drained"],
    )
    assert plan["notes"] == ["known cannot be chosen: it is drained."]
    assert (await apply(mesh, text, if_version=1)).status_code == 409
    done = (await apply(mesh, text, if_version=2)).json()
    assert (done["version"], done["changes"]) == (3, plan["changes"])


@pytest.mark.parametrize(
    ("text", "query"),
    [("pears: []", {}), ("peers: []", {}), (json.dumps({"callers": CALLERS}), {"dryrun": 1})],
    ids=["misspelt", "locks-out", "misspelt-option"],
)
async def test_a_bad_config_never_replaces_a_good_one(mesh, text, query):
    assert (await apply(mesh, text, **query)).status_code == 400
    assert (await mesh.mesh.registry.latest()).version == 1
