"""`intentmesh doctor` against a running mesh."""

import asyncio
import json
import sys

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.meshes import as_caller, caller, eventually, peer, token_of
from tests.support.peers import RESET, status


async def findings(run, *args, **options):
    ran = await run("doctor", "--json", *args, **options)
    found = json.loads(ran.stdout)["findings"]
    return ran.exit_code, {row["subject"]: (row["level"], row["message"]) for row in found}


async def test_each_fault_of_a_peer_is_named_and_no_skill_runs(
    run, start_mesh, start_peer, monkeypatch
):
    monkeypatch.setattr("intentmesh.admin.diagnosis.PAGE", 3)
    monkeypatch.setenv("STALE_TOKEN", "stale-value")
    well, away = await start_peer(status(405)), await start_peer()
    locked, moved = await start_peer(status(401)), await start_peer(status(308))
    await away.stop()
    mesh = await start_mesh(
        peers=[
            peer("well", well),
            peer("away", away),
            peer("unset", well, auth={"type": "bearer", "token_env": "UNSET_TOKEN"}),
            peer("stale", locked, auth={"type": "bearer", "token_env": "STALE_TOKEN"}),
            peer("moved", moved),
            peer("cardless", well, protocol="a2a"),
            peer("barred", await start_peer(status(403))),
            peer("doctor-1", well.url.rstrip("/") + "/healthz/nonce"),
            peer("new", well, trust="unverified"),
        ]
    )
    code, found = await findings(run, at=mesh)
    assert code == 1
    assert found["mesh"][0] == found["peer well"][0] == "ok"
    for name, words in {
        "away": "No connection",
        "unset": "UNSET_TOKEN is empty or not set",
        "stale": "refuses the credential",
        "moved": "final address",
        "cardless": "agent card",
    }.items():
        assert found[f"peer {name}"][0] == "problem" and words in found[f"peer {name}"][1]
    assert found["peer new"][0] == "warning" and "peers approve new" in found["peer new"][1]
    assert found["peer barred"][0] == "warning" and "`auth`" in found["peer barred"][1]
    assert "peers remove doctor-1" in found["peer doctor-1"][1]
    assert not any(call.raw for call in well.calls + locked.calls)
    assert "stale-value" not in str(found)


async def test_the_probe_proves_a_replay_and_a_job_and_leaves_no_peer(run, start_process):
    mesh = (await start_process(callers=[caller("ops", role="operator")])).client
    code, found = await findings(run, "--probe", "--token", token_of("ops"), at=mesh)
    assert (code, found["replay"][0], found["job"][0]) == (0, "ok", "ok")
    assert (await mesh.get("/v1/peers", headers=as_caller("ops"))).json()["peers"] == []

    code, found = await findings(run, at=mesh)
    assert code == 1 and "operator's token" in found["peers"][1]


async def test_the_probe_finds_a_mesh_with_no_worker(run, start_mesh, monkeypatch):
    monkeypatch.setattr("intentmesh.cli.probe.JOB_WAIT_S", 1)
    mesh = await start_mesh()
    code, found = await findings(run, "--probe", at=mesh)
    assert (code, found["replay"][0], found["job"][0]) == (1, "ok", "problem")


async def test_a_mesh_that_is_not_there_is_a_problem(run, start_peer):
    gone = await start_peer()
    await gone.stop()
    code, found = await findings(run, at=gone)
    assert code == 1 and "Cannot reach the mesh" in found["mesh"][1]


async def test_commands_sign_for_a_custom_domain_only_when_asked(run, start_peer):
    gateway = await start_peer(status(403, '{"message": "Missing Authentication Token"}'))
    assert "INTENTMESH_SIGV4=1" in (await run("peers", at=gateway)).stderr
    await run("peers", at=gateway, INTENTMESH_SIGV4="1")
    unsigned, signed = (call.headers.get("Authorization") for call in gateway.calls)
    assert unsigned is None and "/execute-api/aws4_request" in signed


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (None, "keys can be read"),
        ("down", "jwks_url. No connection"),
        ("no keys", "no signing key"),
        ("final slash", "Set identity.oidc.issuer"),
    ],
)
async def test_the_issuer_is_checked(run, start_mesh, start_peer, fault, words):
    key = ec.generate_private_key(ec.SECP256R1()).public_key()
    keys = [jwt.get_algorithm_by_name("ES256").to_jwk(key, as_dict=True)]
    issuer = await start_peer(lambda _: {"issuer": url, "keys": [] if fault == "no keys" else keys})
    url = issuer.url.rstrip("/")
    if fault == "down":
        await issuer.stop()
    named = f"{url}/" if fault == "final slash" else url
    mesh = await start_mesh(
        identity={"oidc": {"issuer": named, "audience": "mesh", "jwks_url": f"{url}/keys"}},
        callers=[caller("ops", role="operator")],
    )
    code, found = await findings(run, "--token", token_of("ops"), at=mesh)
    assert code == bool(fault) and words in found["issuer"][1]


async def test_the_probe_says_that_an_allow_list_is_in_its_way(run, start_mesh):
    mesh = await start_mesh(callers=[caller("ops", role="operator", allow=[])])
    _, found = await findings(run, "--probe", "--token", token_of("ops"), at=mesh)
    assert "no `allow` list" in found["probe"][1] and "job" not in found


async def test_a_probe_that_is_terminated_removes_its_peer(start_mesh):
    mesh = await start_mesh()  # it has no worker, so the probe waits for its job
    command = ("-m", "intentmesh.cli", "doctor", "--probe", "--url", mesh.url)
    process = await asyncio.create_subprocess_exec(sys.executable, *command)

    async def peers():
        return (await mesh.get("/v1/peers")).json()["peers"]

    await eventually(peers)
    process.terminate()
    assert (await process.wait(), await peers()) == (143, [])


async def test_a_refused_edit_of_the_config_is_a_problem_until_it_is_mended(run, start_process):
    mesh = await start_process(peers=[])

    async def config_finding():
        return (await findings(run, at=mesh))[1].get("config")

    async def is_mended():
        return not await config_finding()

    mesh.config.write_text("routr: {}")
    level, message = await eventually(config_finding)
    assert (level, "routr" in message) == ("problem", True)
    mesh.config.write_text("router: {}")
    await eventually(is_mended)


async def test_an_unknown_outcome_is_a_warning_until_it_is_settled(run, start_mesh, start_peer):
    mesh = await start_mesh(peers=[peer("a", await start_peer(RESET))])
    assert (await mesh.delegate(request_id="r")).json()["status"] == "unknown"
    assert (await findings(run, at=mesh))[1]["outcomes"][0] == "warning"
    assert (await run("history", "settle", "r", "--done", at=mesh)).exit_code == 0
    assert "outcomes" not in (await findings(run, at=mesh))[1]
