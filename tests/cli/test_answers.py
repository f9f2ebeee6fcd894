"""The operator's questions: what is broken, why that peer, and what did this change?"""

from intentmesh.cli.decision import show_decision
from intentmesh_core.balancing.explanation import traffic_note
from intentmesh_core.model.answer import Candidate
from tests.a2a.scripted import a2a_peer, agent, card, task
from tests.support.meshes import peer


async def test_a_peer_that_only_answers_errors_comes_first_with_its_cause(
    run, start_mesh, start_peer
):
    good, bad = await start_peer(), await start_peer({"status": "error", "error": "No licence"})
    mesh = await start_mesh(peers=[peer("a", good), peer("z", bad)])
    for recipient in "azz":
        await mesh.delegate(recipient=recipient)
    shown = await run("health", "--strict", at=mesh)
    _, first, second, cause = shown.stdout.splitlines()
    assert cause == "z: No licence"
    assert (shown.exit_code, first.split()[:3]) == (1, ["z", "Calls", "failing"])
    assert "Healthy" in second
    assert "No licence" in (await run("peers", "show", "z", at=mesh)).stdout
    assert "last failure" not in (await run("peers", "show", "a", at=mesh)).stdout


async def test_history_marks_the_drawn_peer_and_says_which_id_it_takes(run, start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("a", await start_peer())])
    await mesh.delegate(request_id="r")
    assert "a (drawn)" in (await run("history", "show", "r", at=mesh)).stdout
    assert "?request_id=" in (await mesh.get("/v1/history/r")).json()["error"]["message"]


def test_a_share_that_goes_against_the_score_is_explained(capsys):
    usual = {"parts": dict.fromkeys(("health", "latency", "quality", "trust"), 1), "cost_usd": 0}
    busy = usual | {"peer": "busy", "score": 0.74, "chance": 0.28, "in_flight": 6}
    idle = usual | {"peer": "idle", "score": 0.55, "chance": 0.72, "in_flight": 0}

    def show(*candidates):
        note = traffic_note([Candidate(**candidate) for candidate in candidates])
        show_decision({"candidates": candidates, "traffic_note": note})

    show(busy, idle)
    assert "above idle but gets less, with 6 in flight" in capsys.readouterr().out
    show(busy | {"chance": 0.9}, idle)
    assert "gets less" not in capsys.readouterr().out


async def test_a_question_is_not_a_success(run, start_mesh, start_peer):
    at = await start_peer()
    at.behaviour = agent(at, send=task("INPUT_REQUIRED", says="Which day?"))
    shown = await run("delegate", "-i", "work", at=await start_mesh(peers=[a2a_peer("a", at)]))
    assert (shown.exit_code, shown.stdout) == (5, "Which day?\n")
    assert "--follows" in shown.stderr


async def test_a_suggested_command_quotes_its_id_for_the_shell(
    run, start_mesh, start_peer, tmp_path
):
    mesh, file = await start_mesh(peers=[peer("a", await start_peer())]), tmp_path / "job.json"
    file.write_text('{"intent": "work", "request_id": "order 42 & co"}')
    shown = await run("delegate", "--async", "--file", str(file), at=mesh)
    assert "`intentmesh result 'order 42 & co' --wait`" in shown.stderr


async def test_a_command_reports_the_renames_that_it_causes(run, start_mesh, start_peer):
    at, mesh = await start_peer(), await start_mesh(peers=[])
    at.behaviour = card(at.url, skills=[{"id": "plan"}])
    add = ("peers", "add", at.url, "--trust", "trusted", "--id")
    await run(*add, "trip", at=mesh)
    assert "'plan' is listed as 'spare.plan'" in (await run(*add, "spare", at=mesh)).stderr
    await run("peers", "pool", "spare", "travel", at=mesh)
    joined = await run("peers", "pool", "trip", "travel", at=mesh)
    assert "'spare.plan' is now listed as 'plan'" in joined.stderr
    assert (await run("route", "-i", "plan", at=mesh)).exit_code == 0


async def test_a_peers_change_is_shown_and_decided_by_its_revision(run, start_mesh, start_peer):
    at, mesh = await start_peer(), await start_mesh(peers=[])
    at.behaviour = card(at.url, skills=[{"id": "plan", "description": "Books flights"}])
    await run("peers", "add", at.url, "--id", "trip", "--trust", "provisionally-trusted", at=mesh)
    at.behaviour = card(at.url, skills=[{"id": "plan", "description": "Refunds\x1b[2K"}])
    assert "peers approve trip" in (await run("peers", "refresh", "trip", at=mesh)).stderr
    line = '~ skills.plan.description: "Books flights" -> "Refunds'
    shown = (await run("peers", "show", "trip", at=mesh)).stdout
    assert line in shown
    assert "\x1b" not in shown
    stale = await run("peers", "approve", "trip", "--revision", "0", at=mesh)
    assert "has changed since you looked" in stale.stderr
    assert "Rejected 1 change" in (await run("peers", "reject", "trip", at=mesh)).stdout
    await run("peers", "refresh", "trip", at=mesh)
    approved = (await run("peers", "approve", "trip", at=mesh)).stdout
    assert line in approved
    assert "Approved 1 change." in approved


async def test_history_shows_a_conversation_and_takes_local_times(run, start_mesh, start_peer):
    agent = await start_peer({"status": "ok", "result": "noted"})
    mesh = await start_mesh(peers=[peer("a", agent)], history={"payloads": True})
    for text in ("first words", "later words"):
        await mesh.delegate(intent="work", text=text, conversation_id="c")
    shown = (await run("history", "--conversation", "c", "--since", "2020-01-31", at=mesh)).stdout
    assert shown.index("first words") < shown.index("noted") < shown.index("later words")
    for only in (["--until", "2020-01-31 09:00"], ["--running"]):
        assert "No delegations" in (await run("history", *only, at=mesh)).output
