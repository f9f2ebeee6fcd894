from statistics import mean

from intentmesh.delegation.route import route
from intentmesh_core.model.envelope import Envelope
from tests.support.helpdesk import CASES, SKILLS
from tests.support.meshes import caller, peer

EVERY = 4  # every case is routed, but moto is too slow to deliver them all


async def test_plain_words_reach_the_right_skill_through_the_ingest_handler(fresh, start_peer):
    peers = []
    for n in range(3):
        agent = await start_peer(lambda seen: {"status": "ok", "result": seen.json["intent"]})
        peers.append(peer(f"agent-{n}", agent, skills=SKILLS[n::3]))
    await fresh.apply({"peers": peers, "callers": [caller("planner")]})

    mesh, cases = fresh.settings.open_mesh(), [dict(case) for case in CASES]
    planner = (await mesh.registry.current()).catalogue.caller_by_id["planner"]
    for case in cases:
        case["routed"] = (await route(mesh, planner, Envelope(text=case["text"]))).intent
    await mesh.close()

    for case in cases[::EVERY]:
        answer = (await fresh.delegate(intent=None, text=case["text"])).json()
        expected = ("ok" if case["routed"] else "no_route", case["routed"])
        assert (answer["status"], answer["result"]) == expected
    assert mean(case["routed"] == case["skill"] for case in cases if case["skill"]) >= 0.67
    assert mean(case["routed"] is None for case in cases if not case["skill"]) >= 0.85
