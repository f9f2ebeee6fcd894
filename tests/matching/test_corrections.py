import asyncio

import pytest

from intentmesh.delegation.learning import corrections
from tests.matching.helpers import SKILLS, offering
from tests.support.meshes import as_caller, caller

OPERATOR = as_caller("boss")
MISREAD = "rain cheque for my order"


@pytest.fixture
async def config(start_peer):
    callers = [caller("boss", role="operator"), caller("ann"), caller("bob")]
    return {"peers": [offering(SKILLS, url=(await start_peer()).url)], "callers": callers}


@pytest.fixture
async def mesh(start_mesh, config):
    return await start_mesh(**config)


async def correct(mesh, who, text, intent):
    request_id = (await mesh.delegate(who, text=text)).json()["request_id"]
    path, body = f"/v1/delegations/{request_id}/feedback", {"score": 0, "intent": intent}
    (await mesh.post(path, json=body, headers=as_caller(who))).raise_for_status()


async def listed(mesh, **params):
    return (await mesh.get("/v1/corrections", params=params, headers=OPERATOR)).json()


async def decide(mesh, how, proposals):
    body = {"ids": [proposal["id"] for proposal in proposals]}
    return await mesh.post(f"/v1/corrections/{how}", json=body, headers=OPERATOR)


async def intent(mesh, text):
    return (await mesh.route("bob", text=text)).json()["intent"]


async def test_a_correction_changes_nothing_until_it_is_accepted(mesh, start_mesh, config):
    await correct(mesh, "ann", MISREAD, "billing")
    assert await intent(mesh, MISREAD) == "weather"
    (proposal,) = (await listed(mesh))["proposals"]
    assert [proposal[key] for key in ("caller", "intent", "text")] == ["ann", "billing", MISREAD]
    accepted = (await decide(mesh, "accept", [proposal])).json()
    assert accepted == {"proposals": [proposal], "warnings": []}
    assert await intent(mesh, "a rain cheque on this order") == "billing"
    assert await listed(mesh) == {"proposals": [], "total": 0}
    restarted = await start_mesh(**config, router={"max_attempts": 2})
    assert await intent(restarted, MISREAD) == "billing"


@pytest.mark.parametrize("claim", [{"keywords": ["cheque"]}, {"examples": [MISREAD]}], ids=str)
async def test_an_accepted_correction_beats_the_rule_that_misled(bench, claim):
    await bench.apply([{"id": "bank", **claim}, *SKILLS], learned={"billing": [MISREAD]})
    matched = await bench.match(f"{MISREAD.upper()}!")
    assert (matched.intent, matched.matches[0].confidence, matched.reason) == ("billing", 1, None)
    assert await bench.intent(MISREAD, allowed=["bank"]) == "bank"


async def test_an_override_beats_an_accepted_correction(bench):
    overrides = [{"phrase": "cheque", "intent": "translate"}]
    await bench.apply(SKILLS, learned={"billing": [MISREAD]}, overrides=overrides)
    assert await bench.intent(MISREAD) == "translate"


async def test_a_dismissed_correction_is_gone_and_audited(mesh):
    await correct(mesh, "ann", MISREAD, "billing")
    await decide(mesh, "dismiss", (await listed(mesh))["proposals"])
    assert ((await listed(mesh))["total"], await intent(mesh, MISREAD)) == (0, "weather")
    entry = (await mesh.get("/v1/audit", headers=OPERATOR)).json()["entries"][0]
    assert (entry["actor"], entry["action"]) == ("boss", "corrections.dismiss")


async def test_an_accepted_example_can_be_moved_and_taken_back(mesh):
    for skill in ("billing", "translate"):
        await correct(mesh, "ann", MISREAD, skill)
        await decide(mesh, "accept", (await listed(mesh))["proposals"])
    learned = await mesh.get("/v1/corrections/learned", headers=OPERATOR)
    assert learned.json() == {"learned": {"translate": [MISREAD]}, "overridden": {}}
    for code in (200, 404):
        body = {"intent": "translate", "text": MISREAD}
        reply = await mesh.post("/v1/corrections/forget", json=body, headers=OPERATOR)
        assert reply.status_code == code
    assert await intent(mesh, MISREAD) == "weather"


async def test_a_bulk_accept_is_all_or_nothing(mesh):
    await correct(mesh, "ann", MISREAD, "billing")
    await correct(mesh, "bob", MISREAD.upper(), "translate")
    await correct(mesh, "bob", "forecast my invoices", "translate")
    proposals = (await listed(mesh))["proposals"]
    for chosen, code in [
        (proposals, "proposals_disagree"),
        ([proposals[0], {"id": "x"}], "no_proposal"),
    ]:
        assert (await decide(mesh, "accept", chosen)).json()["error"]["code"] == code
    assert (await mesh.mesh.registry.current()).catalogue.learned == {}
    await decide(mesh, "accept", (await listed(mesh, caller="bob"))["proposals"])
    assert len((await mesh.mesh.registry.current()).catalogue.learned["translate"]) == 2
    assert (await listed(mesh))["total"] == 1


async def test_a_correction_for_a_skill_that_has_gone_is_refused(mesh, start_mesh, config):
    await correct(mesh, "ann", MISREAD, "billing")
    mesh = await start_mesh(**config | {"peers": [offering(SKILLS[:1])]})
    reply = await decide(mesh, "accept", (await listed(mesh))["proposals"])
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "no_such_intent")


async def test_one_caller_cannot_crowd_out_another(mesh, monkeypatch, movable_clock):
    monkeypatch.setattr(corrections, "PER_CALLER", 5)
    await correct(mesh, "ann", MISREAD, "billing")
    flood = {"caller": "bob", "intent": "billing", "request_id": "r"}
    await asyncio.gather(
        *(corrections.propose(mesh.mesh, text=f"{n} {'x' * 9_000}", **flood) for n in range(12))
    )
    assert (await listed(mesh, caller="ann"))["total"] == 1
    page = await listed(mesh, caller="bob", limit=2)
    assert (page["total"], len(page["proposals"])) == (5, 2)
    assert len(page["proposals"][0]["text"]) == 600
    movable_clock.advance(corrections.RETENTION_S)
    assert (await listed(mesh))["total"] == 0


@pytest.mark.parametrize("path", ["", "/learned", "/accept", "/dismiss", "/forget"])
async def test_only_an_operator_sees_or_decides(mesh, path):
    method = "GET" if path in ("", "/learned") else "POST"
    reply = await mesh.request(method, f"/v1/corrections{path}", headers=as_caller("ann"))
    assert reply.status_code == 403
