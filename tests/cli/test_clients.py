"""Commands that talk to a mesh."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.meshes import caller, peer, run_jobs, token_of
from tests.support.peers import HANG, RESET, echo, status

HOSTILE = "[red]x[/bold] :smile: \x1b]0;owned\x07\x9b2J\r\u202e"


@pytest.fixture
async def mesh(start_mesh, start_peer):
    agent = await start_peer()
    skills = [{"id": "work", "keywords": ["chore"], "cost_usd": 0.25}]
    client = await start_mesh(peers=[peer("a", agent, skills=skills)])
    client.agent = agent
    return client


@pytest.mark.parametrize(
    "args", [["--help"], ["peers", "--json"], ["delegate", "-i", "work"]], ids=" ".join
)
async def test_help_and_client_commands_load_nothing_heavy(mesh, args):
    ran = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-X", "importtime", "-m", "intentmesh.cli", *args],
        env=os.environ | {"INTENTMESH_URL": mesh.url},
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = set(re.findall(r"\| +([a-z]\w+)", ran.stderr))
    assert "typer" in loaded
    assert loaded & {"rich", "yaml", "numpy", "aiohttp", "uvicorn", "boto3", "asyncio"} == set()


async def test_route_explains_and_sends_nothing(run, mesh):
    routed = await run("route", "a", "small", "chore", at=mesh)
    assert (routed.exit_code, mesh.agent.calls) == (0, [])
    assert "work: best is a" in routed.stdout
    priced = await run("route", "-", "--max-cost", "0.1", at=mesh, stdin="a chore\n")
    assert (priced.exit_code, "Excluded" in priced.stdout) == (4, True)


async def test_delegate_prints_only_the_result_and_runs_a_key_once(run, mesh):
    args = ("delegate", "-i", "work", "--payload", "-", "--key", "k")
    first, again = [await run(*args, at=mesh, stdin='\ufeff{"n": 1}') for _ in range(2)]
    assert json.loads(first.stdout) == json.loads(again.stdout) == {"n": 1}
    assert ("$0.25" in first.stderr, "replayed" in again.stderr) == (True, True)
    assert len(mesh.agent.calls) == 1
    assert (await run(*args, at=mesh, stdin="2")).exit_code == 5


async def test_delegate_follows_an_earlier_request(run, mesh):
    first = json.loads((await run("delegate", "-i", "work", "--json", at=mesh)).stdout)
    await run("delegate", "and again", "--follows", first["request_id"], at=mesh)
    assert mesh.agent.calls[1].json["follows"] == first["request_id"]


async def test_options_override_an_envelope_from_a_file(run, mesh):
    Path("e.json").write_text('{"intent": "gone", "payload": "hi", "requestId": "r/1"}')
    answer = json.loads(
        (await run("delegate", "-f", "e.json", "-i", "work", "--json", at=mesh)).stdout
    )
    assert (answer["request_id"], answer["result"]) == ("r/1", "hi")
    assert (await run("result", "r/1", at=mesh)).stdout == "hi\n"
    assert (await run("feedback", "r/1", "0.5", at=mesh)).exit_code == 0


async def test_queued_work_is_fetched_or_cancelled(run, mesh):
    args = ("delegate", "-i", "work", "-p", "7", "--async")
    kept, dropped = [(await run(*args, at=mesh)).stdout.strip() for _ in range(2)]
    assert (await run("cancel", dropped, at=mesh)).exit_code == 0
    assert (await run("result", kept, at=mesh)).exit_code == 5
    waiting = asyncio.create_task(run("result", kept, "--wait", at=mesh))
    await run_jobs(mesh.mesh)
    assert ((await waiting).stdout, len(mesh.agent.calls)) == ("7\n", 1)


@pytest.mark.parametrize(
    ("behaviour", "args", "code"),
    [
        (status(500), ["-i", "work"], 1),
        (echo, [], 2),
        (echo, ["-i", "work", "-p", "{nope"], 2),
        (echo, ["-f", "gone.json"], 2),
        (echo, ["-i", "work", "--url", "localhost"], 2),
        (echo, ["-i", "work", "--url", "http://127.0.0.1:port"], 2),
        (echo, ["-i", "work", "--url", "http://127.0.0.1:99999"], 2),
        (echo, ["-i", "work", "--url", "http://a..invalid"], 2),
        (echo, ["-i", "work", "--key", ""], 2),
        (echo, ["caf\udce9"], 2),
        (echo, ["-i", "work", "--token", "a\nb"], 2),
        (echo, ["-i", "gone"], 4),
        (HANG, ["-i", "work", "--retry-safe", "--timeout-ms", "300"], 6),
        (RESET, ["-i", "work"], 7),
    ],
)
async def test_the_exit_code_says_how_it_ended(run, mesh, behaviour, args, code):
    mesh.agent.behaviour = behaviour
    ended = await run("delegate", *args, "--json", at=mesh)
    assert (ended.exit_code, bool(json.loads(ended.stdout)["error"]["message"])) == (code, True)


async def test_a_mesh_that_is_down_differs_from_one_that_may_have_run_it(run, start_peer):
    broken = await start_peer(RESET)
    lost = await run("delegate", "-i", "work", at=broken)
    assert lost.exit_code == 7
    assert f"--key {broken.calls[0].json['idempotency_key']}" in lost.stderr
    await broken.stop()
    assert (await run("delegate", "-i", "work", at=broken)).exit_code == 8


@pytest.mark.parametrize("reply", [{"state": "up"}, status(403, '{"status":"error","error":{}}')])
@pytest.mark.parametrize(
    "command", ["peers", "health", "history", "spend", "route x", "delegate x"]
)
async def test_json_from_something_else_than_a_mesh_says_so(run, start_peer, command, reply):
    shown = await run(*command.split(), at=await start_peer(reply))
    assert (shown.exit_code > 0, "not as a mesh does" in shown.stderr) == (True, True)


async def test_an_argument_that_is_not_utf_8_is_no_crash(run, mesh):
    assert (await run("history", "--peer", "caf\udce9", at=mesh)).exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("form", [[], ["--json"]], ids=["plain", "json"])
async def test_a_result_is_the_same_json_in_any_encoding(mesh, encoding, form):
    mesh.agent.behaviour = {"status": "ok", "result": (result := ["é😀\x7f", HOSTILE, 10**30])}
    printed = await asyncio.to_thread(
        subprocess.check_output,
        [sys.executable, "-m", "intentmesh.cli", "delegate", "-i", "work", *form],
        env=os.environ | {"INTENTMESH_URL": mesh.url, "PYTHONIOENCODING": encoding},
    )
    assert (json.loads(printed)["result"] if form else json.loads(printed)) == result
    assert printed.decode().replace("\n", "").isprintable()


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["plain", "json"])
async def test_a_long_decimal_keeps_its_digits_both_ways(run, mesh, form):
    mesh.agent.behaviour = status(200, '{"status": "ok", "result": 12345678901234567.89}')
    shown = await run("delegate", "-i", "work", "-p", "1.000000000000000001", *form, at=mesh)
    assert b"1.000000000000000001" in mesh.agent.calls[0].raw
    assert "12345678901234567.89" in shown.stdout


async def test_a_user_without_a_name_applies_to_a_state_file(run, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}[os.getuid()])
    assert (await run("apply", "-", "--state", "m.db", stdin="peers: []")).exit_code == 0


async def test_a_token_does_not_follow_a_redirect(run, start_peer):
    elsewhere = await start_peer({})
    moved = await start_peer(status(302, Location=elsewhere.url))
    assert (await run("peers", "--token", "t", at=moved)).exit_code == 1
    assert elsewhere.calls == []


async def test_a_token_comes_from_an_option_on_either_side_or_the_environment(run, start_mesh):
    mesh = await start_mesh(callers=[caller("admin", role="operator")])
    token = token_of("admin")
    assert (await run("peers", at=mesh)).exit_code == 3
    assert (await run("peers", at=mesh, INTENTMESH_TOKEN=token)).exit_code == 0
    assert (await run("peers", "list", "--token", token, at=mesh)).exit_code == 0
    before = await run("peers", "--token", token, "--json", "list", at=mesh, INTENTMESH_TOKEN="no")
    assert json.loads(before.stdout)["peers"] == []


async def test_an_operator_steers_a_peer_through_its_life(run, mesh):
    async def peers(*args):
        return json.loads((await run("peers", *args, "--json", at=mesh)).stdout)

    add = ("add", mesh.agent.url, "--id", "b", "--skill", "paint=Paint a wall")
    assert (await peers(*add))["trust"] == "unverified"
    assert (await peers(*add))["error"]["code"] == "exists"
    assert (await peers("approve", "b"))["trust"] == "provisionally-trusted"
    assert (await peers("trust", "b", "Verified"))["trust"] == "verified"
    assert (await peers("drain", "b"))["drained"]
    assert (await run("delegate", "-i", "paint", at=mesh)).exit_code == 4
    assert not (await peers("resume", "b"))["drained"]
    assert (await run("delegate", "-i", "paint", at=mesh)).exit_code == 0
    assert await peers("remove", "b") == {"removed": "b", "notes": []}
    assert (await run("peers", "show", "b", at=mesh)).exit_code == 4


async def test_health_shows_an_open_breaker_until_it_is_reset(run, mesh):
    mesh.agent.behaviour = status(500)
    for _ in range(5):
        await mesh.delegate()
    shown = await run("health", "--strict", at=mesh)
    assert (shown.exit_code, "open" in shown.stdout) == (1, True)
    await run("peers", "reset", "a", at=mesh)
    assert "open" not in (await run("health", at=mesh)).stdout
    mesh.agent.behaviour = echo
    for _ in range(5):
        await mesh.delegate()
    assert (await run("health", "--strict", at=mesh)).exit_code == 0


async def test_a_watch_goes_on_until_interrupted(mesh):
    watch = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "intentmesh.cli", "health", "--watch", "--every", "0.1", "--json"),
        *("--url", mesh.url),
        stdout=asyncio.subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    reports = [json.loads(await watch.stdout.readline()) for _ in range(2)]
    watch.send_signal(signal.SIGINT)
    assert (await watch.wait(), [r["peers"][0]["peer"] for r in reports]) == (0, ["a", "a"])


@pytest.mark.parametrize(
    "reply",
    [
        {"status": "ok", "result": HOSTILE},
        {"status": "ok", "result": [HOSTILE]},
        {"status": "error", "error": HOSTILE},
    ],
)
async def test_a_peers_text_stays_text(run, mesh, reply):
    mesh.agent.behaviour = reply
    patch = {"name": HOSTILE, "skills": [{"id": "work", "description": HOSTILE}]}
    await mesh.patch("/v1/peers/a", json=patch)
    for args in (("peers", "show", "a"), ("delegate", "-i", "work")):
        shown = (await run(*args, at=mesh)).output
        assert "[red]x[/bold] :smile:" in shown
        assert all(line.isprintable() for line in shown.split("\n"))


async def test_apply_switches_a_running_mesh(run, mesh):
    config = json.dumps({"peers": [peer("b", mesh.agent, cost_usd="0.123456789")]})
    applied = await run("apply", "-", at=mesh, stdin=config)
    assert [line[:9] for line in applied.stdout.splitlines()] == [
        "+ peers.b",
        "- peers.a",
        "Applied 2",
    ]
    assert (await mesh.delegate()).json()["cost_usd"] == 0.123456789
