"""`serve --stack` and `doctor`, against the built template on MiniStack. `make test-stack`."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from tests.aws.emulator import Stack, ministack
from tests.support.aws import client
from tests.support.meshes import Client, caller, eventually, peer, token_of

pytestmark = [pytest.mark.stack, pytest.mark.timeout(300)]

INTENTMESH = Path(sys.executable).with_name("intentmesh")
CALLERS = [caller("planner"), caller("ops", role="operator")]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ministack(tmp_path_factory.mktemp("stack")) as url:
        yield Stack(url)


async def apply(stack, folder, **config):
    await asyncio.to_thread(stack.apply, {"callers": CALLERS} | config, folder)
    await asyncio.sleep(1.1)  # running instances read the catalogue once a second


async def doctor(stack, *options):
    command = ["doctor", "--json", "--stack", stack.name, "--url", stack.url, *options]
    process = await asyncio.create_subprocess_exec(
        INTENTMESH, *command, "--token", token_of("ops"), stdout=asyncio.subprocess.PIPE
    )
    findings = json.loads((await process.communicate())[0])["findings"]
    return process.returncode, findings


def set_trigger(stack, *, enabled):
    functions = client("lambda")
    found = functions.list_event_source_mappings(FunctionName=stack.resource("WorkerFunction"))
    [trigger] = found["EventSourceMappings"]
    functions.update_event_source_mapping(UUID=trigger["UUID"], Enabled=enabled)


async def test_doctor_passes_a_sound_stack_and_finds_each_misconfiguration(
    stack, start_peer, tmp_path, cleanup
):
    agent, away = await start_peer({"status": "ok"}), await start_peer()
    await away.stop()
    await apply(stack, tmp_path, peers=[peer("sound", agent)])
    code, findings = await doctor(stack, "--probe")
    passed = {row["subject"] for row in findings if row["level"] == "ok"}
    assert code == 0 and {"quota", "worker", "peer sound", "replay", "job"} <= passed, str(findings)

    set_trigger(stack, enabled=False)
    cleanup.callback(set_trigger, stack, enabled=True)
    await apply(
        stack,
        tmp_path,
        peers=[
            peer("sound", agent),
            peer("away", away),
            peer("unlisted", "summariser", protocol="lambda"),
            peer("prefix", agent, auth={"type": "bearer", "token_secret": "other/token"}),
            peer("absent", agent, auth={"type": "bearer", "token_secret": "intentmesh/absent"}),
            peer("variable", agent, auth={"type": "bearer", "token_env": "PEER_TOKEN"}),
            peer("cardless", agent, protocol="a2a"),
        ],
    )
    code, findings = await doctor(stack)
    problems = [
        f"{row['subject']}: {row['message']}" for row in findings if row["level"] == "problem"
    ]
    assert code == 1 and not any(line.startswith("peer sound") for line in problems)
    for subject, words in {
        "worker": "does not read the job queue",
        "peer away": "No connection",
        "peer unlisted": "function:summariser to PeerArns",
        "peer prefix": "SecretPrefix",
        "peer absent": "intentmesh/absent could not be read",
        "peer variable": "cannot read its `token_env`",
        "peer cardless": "agent card",
    }.items():
        assert any(line.startswith(subject) and words in line for line in problems), str(problems)


async def test_a_container_shares_keys_and_jobs_with_the_functions(
    stack, start_peer, tmp_path, cleanup
):
    agent = await start_peer()
    await apply(stack, tmp_path, peers=[peer("shared", agent)])
    (tmp_path / "mesh.yaml").write_text("peers: []")  # a stray file, which must not be applied
    process = await asyncio.create_subprocess_exec(
        *(INTENTMESH, "serve", "--stack", stack.name, "--port", "0", "--json"),
        stdout=asyncio.subprocess.PIPE,
        cwd=tmp_path,
    )
    cleanup.push_async_callback(process.wait)
    cleanup.callback(process.terminate)
    url = json.loads(await process.stdout.readline())["url"]
    container = await cleanup.enter_async_context(Client(url))
    functions = await cleanup.enter_async_context(Client(stack.url))
    assert (await container.get("/readyz")).status_code == 200
    assert (await container.delegate()).status_code == 401

    first = (await container.delegate("planner", idempotency_key="k", payload=1)).json()
    again = (await functions.delegate("planner", idempotency_key="k", payload=1)).json()
    assert (first["result"], again["replayed"], len(agent.calls)) == (1, True, 1)

    set_trigger(stack, enabled=False)
    cleanup.callback(set_trigger, stack, enabled=True)
    await functions.delegate("planner", request_id="job", respond_async=True, payload=2)

    async def has_run():
        return (await functions.outcome("job", "planner"))["result"] == 2

    await eventually(has_run)
    assert len(agent.calls) == 2 and not (tmp_path / "mesh.db").exists()
