"""Commands that need no mesh."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from intentmesh.admin.config.configfile import parse_config
from intentmesh.cli import COMMANDS
from tests.support.meshes import caller, peer

ROOT = Path(__file__).parents[2]
URL = "http://127.0.0.1:1/"


@pytest.mark.parametrize("name", COMMANDS)
async def test_every_command_takes_json(run, name):
    assert name == "mcp" or "--json" in (await run(name, "--help")).stdout  # it speaks only JSON


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("he", "health"),
        ("peers dr", "drain"),
        ("peers trust a ve", "verified"),
        ("apply --dr", "--dry-run"),
    ],
)
def test_the_shell_completes_commands_options_and_levels(typed, offered):
    env = {"_INTENTMESH_COMPLETE": "complete_bash", "COMP_WORDS": f"intentmesh {typed}"}
    env["COMP_CWORD"] = str(len(typed.split()))
    command = [sys.executable, "-B", "-m", "intentmesh.cli"]
    assert subprocess.check_output(command, env=env, text=True).split() == [offered]


async def test_init_writes_a_clean_config_and_never_overwrites(run):
    assert (await run("init")).exit_code == 0
    assert (await run("check", "--strict")).exit_code == 0
    Path("mesh.yaml").write_text("mine")
    assert (await run("init")).exit_code == 2
    assert Path("mesh.yaml").read_text() == "mine"


async def test_a_token_comes_with_an_entry_that_can_be_pasted(run):
    made = json.loads((await run("token", "--json")).stdout)
    assert hashlib.sha256(made["token"].encode()).hexdigest() == made["token_sha256"]
    shown = (await run("token", "admin", "--operator")).stdout
    (admin,) = parse_config(f"callers:\n{shown[shown.index('  - id') :]}".encode(), "f").callers
    digest = hashlib.sha256(re.search(r"im_\S+", shown)[0].encode()).hexdigest()
    assert (admin.id, admin.role, admin.token_sha256) == ("admin", "operator", digest)


async def test_the_published_schema_is_current(run):
    """To update it: make docs"""
    published = json.loads((ROOT / "mesh.schema.json").read_text())
    assert json.loads((await run("schema")).stdout) == published
    editor = jsonschema_rs.validator_for(published)
    assert editor.is_valid(yaml.safe_load((ROOT / "examples" / "mesh.yaml").read_text()))
    assert not editor.is_valid({"peers": [{"id": "a", "url": URL, "trust": "high"}]})


async def test_the_example_has_no_warning(run):
    assert (await run("check", "--strict", ROOT / "examples" / "mesh.yaml")).exit_code == 0


async def test_a_bad_config_exits_2_with_its_line(run):
    checked = await run("check", "-", "--json", stdin="peers: []\nroutr: {}")
    assert checked.exit_code == 2
    assert "stdin:2: routr" in checked.stderr
    assert json.loads(checked.stdout)["error"]["code"] == "bad_config"


def described(id, skill, description):
    return peer(id, URL) | {"skills": [{"id": skill, "description": description}]}


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({"peers": [peer("a", URL, trust="unverified")]}, "never_chosen"),
        ({"peers": [peer("a", URL, cost_usd=6)]}, "never_chosen"),
        ({"peers": [peer("a", URL, skills=[])]}, "never_chosen"),
        ({"peers": [peer("a", URL)], "router": {"min_confidence_threshold": 1}}, "never_chosen"),
        ({"matching": {"overrides": [{"phrase": "x", "intent": "gone"}]}}, "unknown_intent"),
        ({"callers": [caller("a")]}, "no_operator"),
        ({"callers": [{"id": "a", "role": "operator"}]}, "no_credential"),
        (
            {"peers": [described("a", "x", "Refund an order"), described("b", "x", "Draw cats")]},
            "shared_id",
        ),
        (
            {"peers": [described(id, f"{id}1", "Refund a customer's order") for id in "ab"]},
            "confusable",
        ),
        ({"peers": [peer("a", "https://a.example/", effect=None)]}, "no_effect"),
    ],
)
async def test_check_warns_of_a_likely_mistake(run, config, code):
    checked = await run("check", "-", "--json", "--strict", stdin=json.dumps(config))
    assert [warning["code"] for warning in json.loads(checked.stdout)["warnings"]] == [code]
    assert checked.exit_code == 1


async def test_apply_to_a_state_file_shows_the_diff_once(run):
    await run("init")
    added = "+ peers.translator"
    assert added in (await run("apply", "--state", "s.db", "--dry-run")).stdout
    assert added in (await run("apply", "--state", "s.db", INTENTMESH_URL=URL)).stdout
    assert "No changes" in (await run("apply", "--state", "s.db")).stdout
    assert (await run("apply", "--state", "s.db", "--url", URL)).exit_code == 2
