"""MCP servers that the mesh starts as commands."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from intentmesh.cli.commands.setup.apply import on_a_stack
from intentmesh.hosts.serve.mcp_servers import ToolListWatch, allow_commands, retry_failed_commands
from intentmesh.protocols.mcp import handshake, servers
from intentmesh_core.catalogue.catalogue import MeshFile
from tests.support.deadlines import skip_ahead
from tests.support.meshes import as_caller, caller, eventually

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("stdio_server.py"))]
ABOUT = [{"id": "about"}]


def entry(*words, id="child", **fields):
    return {"id": id, "protocol": "mcp", "command": [*words], "trust": "trusted", **fields}


def python(code):
    return [sys.executable, "-S", "-c", code]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def ends(*pids):
    async def ended():
        return not any(map(is_running, pids))

    await eventually(ended)


@pytest.fixture
def serve(start_mesh, tmp_path):
    """A mesh in this process that is given its file as `serve` gives it."""

    async def start(*peers, **config):
        client = await start_mesh()
        file = MeshFile.model_validate({"peers": peers, **config})
        allow_commands(client.mesh, file, tmp_path / "mesh.yaml")
        await client.mesh.registry.apply(file, actor="test")
        return client

    return start


async def call(mesh, tool, who=None, **envelope):
    answer = (await mesh.delegate(who, intent=tool, **envelope)).json()
    assert answer["status"] == "ok", answer
    return answer["result"]


async def failure(mesh, tool="about", **envelope):
    answer = (await mesh.delegate(intent=tool, **envelope)).json()
    return answer["status"], answer["error"]["message"]


async def test_serve_starts_a_command_follows_its_tools_and_ends_it(start_process):
    served = await start_process(peers=[entry(*SERVER)])
    mesh = served.client
    about = await call(mesh, "about", payload={"helper": True})
    await call(mesh, "grow")

    async def offers_the_new_tool():
        return (await mesh.delegate(intent="grown")).json()["status"] == "ok"

    await eventually(offers_the_new_tool)
    assert [child.pid for child in psutil.Process(served.process.pid).children()] == [about["pid"]]
    served.process.terminate()
    await served.process.wait()
    await ends(about["pid"], about["helper"])


async def test_a_changed_file_restarts_the_command_with_its_new_environment(start_process):
    served = await start_process(peers=[entry(*SERVER, env={"MODE": "old"})])
    old = await call(served.client, "about")
    served.config.write_text(json.dumps({"peers": [entry(*SERVER, env={"MODE": "newer"})]}))

    async def is_new():
        answer = (await served.client.delegate(intent="about")).json()
        return answer["result"] and answer["result"]["env"]["MODE"] == "newer"

    await eventually(is_new)
    await ends(old["pid"])


async def test_a_command_that_lacked_a_variable_works_at_once_on_the_next_start(start_process):
    first = await start_process(peers=[entry(*SERVER, env_from=["NOT_SET_HERE"])])
    assert "needs NOT_SET_HERE" in (await first.client.get("/v1/peers/child")).json()["notes"][0]
    await first.kill()
    await call((await start_process(env={"NOT_SET_HERE": "now"})).client, "about")


async def test_a_child_gets_only_what_it_was_given(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("GIVEN", "sk-given")
    monkeypatch.setenv("WITHHELD", "sk-withheld")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "/etc/ssl/work.pem")
    words = "--key=${GIVEN}", "${WITHHELD}", "$(id); *"
    env = {"PLAIN": "1", "RENAMED": "${GIVEN}"}
    mesh = await serve(entry(*SERVER, *words, env=env, env_from=["GIVEN"], skills=ABOUT))
    about = await call(mesh, "about")
    assert (
        about["env"].items() >= {"PLAIN": "1", "GIVEN": "sk-given", "RENAMED": "sk-given"}.items()
    )
    assert about["env"]["PATH"] == os.environ["PATH"]
    assert about["env"]["NODE_EXTRA_CA_CERTS"] == "/etc/ssl/work.pem"
    assert "WITHHELD" not in about["env"]
    assert about["arguments"] == ["--key=sk-given", "${WITHHELD}", "$(id); *"]
    assert about["cwd"] == str(tmp_path)


async def test_each_caller_keeps_a_process_of_its_own(serve, monkeypatch):
    monkeypatch.setattr(servers, "MAX_PROCESSES", 2)
    mesh = await serve(entry(*SERVER, skills=ABOUT), callers=[caller(name) for name in "xyz"])
    x, y, x_again = [await call(mesh, "about", who) for who in "xyx"]
    assert (x["calls"], y["calls"], x_again["calls"]) == (1, 1, 2)
    await call(mesh, "about", "z")
    await ends(y["pid"])
    assert is_running(x["pid"])


async def test_users_of_one_caller_share_a_process_only_if_the_operator_says_so(serve):
    shared = entry(*SERVER, id="shared", skills=ABOUT, shared_session=True)
    mesh = await serve(entry(*SERVER, skills=ABOUT), shared)
    calls = [
        (await call(mesh, "about", recipient=peer, auth={"token": user}))["calls"]
        for peer in ("child", "shared")
        for user in ("ann", "bob", "ann")
    ]
    assert calls == [1, 1, 2, 1, 2, 3]


async def test_a_shared_id_goes_to_the_first_listed_and_not_the_quickest(
    serve, monkeypatch, tmp_path
):
    monkeypatch.setattr("intentmesh.protocols.mcp.peer.START_WAIT_S", 0.05)
    monkeypatch.setattr("intentmesh.components.registry.card_reader.FIRST_START_S", 0)
    once_it_exists = ("sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"')
    mesh = await serve(
        entry(*once_it_exists, "go", *SERVER, id="slow"), entry(*once_it_exists, ".", *SERVER)
    )

    async def served_by(intent):
        for peer in "child", "slow":
            await mesh.mesh.registry.refresh_peer(peer)
        return (await mesh.delegate(intent=intent)).json()["peer"]

    assert await eventually(lambda: served_by("child.about")) == "child"
    assert await served_by("about") is None
    (tmp_path / "go").touch()
    assert await eventually(lambda: served_by("about")) == "slow"
    assert await served_by("child.about") == "child"


async def test_a_crash_in_a_call_is_unknown_and_the_next_call_gets_a_new_process(serve):
    mesh = await serve(entry(*SERVER, skills=[*ABOUT, {"id": "crash"}]))
    before = await call(mesh, "about", payload={"helper": True})
    status, message = await failure(mesh, "crash", idempotency_key="k")
    assert status == "unknown"
    assert "exited with code 3" in message
    await ends(before["helper"])
    after = await call(mesh, "about")
    assert (await failure(mesh, "crash", idempotency_key="k"))[0] == "unknown"
    assert (await call(mesh, "about"))["pid"] == after["pid"] != before["pid"]


async def test_a_child_that_died_between_calls_costs_no_call(serve):
    mesh = await serve(entry(*SERVER, skills=ABOUT))
    pid = (await call(mesh, "about"))["pid"]
    os.kill(pid, signal.SIGKILL)
    await ends(pid)
    assert (await call(mesh, "about"))["pid"] != pid


@pytest.mark.parametrize("habit", ["noisy", "strict"])
async def test_a_server_with_a_bad_habit_works(serve, habit):
    mesh = await serve(entry(*SERVER, habit, skills=ABOUT))
    assert (await call(mesh, "about"))["arguments"] == [habit]
    [warning] = [line for line in mesh.mesh.telemetry.logs if line["event"] == "command_fault"]
    assert Path(sys.executable).name in warning["cause"]


async def test_a_large_reply_and_a_loud_stderr_harm_no_other_call(serve):
    mesh = await serve(entry(*SERVER, skills=[*ABOUT, {"id": "large"}, {"id": "shout"}]))
    assert "limit of 5 MiB" in (await failure(mesh, "large"))[1]
    assert await call(mesh, "shout") == "shout"
    assert (await call(mesh, "about"))["calls"] == 3


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"command": ["no-such-program", "--name=hidden"]}, "`no-such-program` was not found"),
        ({"command": ["./mesh.db"]}, "is not executable"),
        ({"command": SERVER, "cwd": "nowhere"}, "is not a folder"),
        ({"command": SERVER, "env_from": ["NOT_SET_HERE"]}, "needs NOT_SET_HERE"),
        (
            {"command": python("import os; raise SystemExit('bad key ' + os.environ['KEY'])")},
            "exited with code 1. Its stderr ends: bad key [redacted]",
        ),
        ({"command": python("print('usage: x')")}, "On stdout it printed: usage: x"),
        ({"command": ["yes"]}, "`yes` floods stdout"),
        ({"command": ["cat", "/dev/zero"]}, "`cat` wrote a line of over 64 MiB"),
    ],
)
async def test_a_failed_start_names_its_cause_and_fails_over(serve, monkeypatch, fields, said):
    monkeypatch.setenv("KEY", "sk-hidden")
    broken = entry(id="broken", skills=ABOUT, **{"env_from": ["KEY"], **fields})
    mesh = await serve(broken, entry(*SERVER, skills=ABOUT))
    status, message = await failure(mesh, recipient="broken")
    assert status == "no_route"
    assert said in message
    assert "hidden" not in message
    await call(mesh, "about")


async def test_a_command_that_hangs_is_named_and_then_stopped(
    serve, movable_clock, tmp_path, monkeypatch
):
    monkeypatch.setattr("intentmesh.protocols.mcp.peer.START_WAIT_S", 0.05)
    monkeypatch.setattr(handshake, "PROBE_S", 0)
    monkeypatch.setattr("intentmesh.components.registry.card_reader.FIRST_START_S", 0)
    code = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
    mesh = await serve(entry(*python(code)))
    watch = ToolListWatch(mesh.mesh)

    async def notes():
        return " ".join((await mesh.get("/v1/peers/child")).json()["notes"])

    assert f"`{Path(sys.executable).name}` has not answered" in await notes()

    async def its_pid():
        return (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()

    first = int(await eventually(its_pid))
    skip_ahead(movable_clock, 61)

    async def gives_up():
        await watch.poll()
        return "within 60 s" in await notes()

    await eventually(gives_up)
    await watch.stop()
    await ends(first)


async def test_a_command_that_hung_is_not_waited_for_on_the_next_start(serve, monkeypatch):
    first_start = "intentmesh.components.registry.card_reader.FIRST_START_S"
    monkeypatch.setattr("intentmesh.protocols.mcp.peer.START_WAIT_S", 0.05)
    monkeypatch.setattr(first_start, 0)
    mesh = await serve(entry(*python("import time; time.sleep(600)")))
    monkeypatch.setattr(first_start, 600)
    await asyncio.wait_for(retry_failed_commands(mesh.mesh), 30)
    assert "has not answered" in (await mesh.get("/v1/peers/child")).json()["notes"][0]


async def test_restarts_back_off(serve, movable_clock, monkeypatch, tmp_path):
    monkeypatch.setattr(servers, "RESTART_WAITS_S", (0, 30))
    code = "open('starts', 'a').write('.')"
    mesh = await serve(entry(*python(code), skills=ABOUT), router={"breaker": {"failures": 20}})
    starts = []
    for wait_s in (0, 0, 0, 0, 30):
        movable_clock.advance(wait_s)
        assert "exited with code 0" in (await failure(mesh))[1]
        starts.append(len((tmp_path / "starts").read_text()))
    assert starts == [2, 4, 4, 4, 6]  # each try starts it with the probe, and then without


async def test_only_the_served_file_can_name_a_command(serve, tmp_path):
    operator = caller("op", role="operator")
    mesh = await serve(entry(*SERVER, skills=ABOUT), callers=[operator, caller("child")])
    touch = entry("touch", str(tmp_path / "ran"), skills=ABOUT)
    for who, method, path, body in [
        ("op", "PUT", "/v1/peers/child", touch),
        ("op", "PUT", "/v1/peers/new", touch | {"id": "new"}),
        ("op", "PATCH", "/v1/peers/child", {"command": touch["command"]}),
        ("op", "PATCH", "/v1/peers/child", {"env": {"LD_PRELOAD": "x"}}),
        ("child", "PUT", "/v1/peers/child", touch),
        ("op", "PUT", "/v1/config", {"peers": [touch], "callers": [operator]}),
    ]:
        reply = await mesh.request(method, path, json=body, headers=as_caller(who))
        assert reply.json()["error"]["code"] == "command_not_allowed"
    stored = [touch, touch | {"id": "new", "skills": [{"id": "other"}]}]
    await mesh.mesh.registry.apply(MeshFile(peers=stored, callers=[operator]), actor="store")
    assert (await call(mesh, "about", "op"))["arguments"] == []
    assert "only from the config file" in (await failure(mesh, "other", who="op"))[1]
    assert not (tmp_path / "ran").exists()


def test_apply_says_why_a_stack_cannot_run_a_command():
    warnings = on_a_stack(MeshFile(peers=[entry(*SERVER)], callers=[caller("x")]))
    assert "Lambda keeps no process" in next(warnings)


async def test_a_question_over_stdio_gets_its_answer(serve):
    mesh = await serve(entry(*SERVER, skills=[{"id": "ask"}]))
    asked = await call(mesh, "ask", request_id="first", idempotency_key="k")
    assert asked["question"] == "How old?"
    answered = await call(mesh, "ask", follows="first", text="41")
    assert answered == {"action": "accept", "content": {"age": 41}}


async def test_a_call_streams_its_progress_and_can_be_cancelled(serve):
    mesh = await serve(entry(*SERVER, skills=[{"id": "hang"}, {"id": "cancelled"}]))
    body, events = {"intent": "hang", "request_id": "r"}, {"Accept": "text/event-stream"}
    async with mesh.stream("POST", "/v1/delegate", json=body, headers=events) as stream:
        async with asyncio.timeout(30):
            line = await anext(line async for line in stream.aiter_lines() if "begun" in line)
        assert json.loads(line.removeprefix("data:")) == {"message": "begun", "fraction": 0.25}
        assert (await mesh.post("/v1/delegations/r/cancel")).json()["status"] == "cancelled"
    assert len(await call(mesh, "cancelled")) == 1
