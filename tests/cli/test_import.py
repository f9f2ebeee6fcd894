"""`intentmesh import`, and `peers add` with no protocol."""

import json
import os
import sys
from pathlib import Path

import pytest

from intentmesh.admin.config.configfile import load_config
from intentmesh_core.catalogue.secret_signs import holds_secret
from tests.support.mcp import McpPeer
from tests.support.peers import status

SERVER = str(Path(__file__).parents[1] / "mcp_protocol" / "stdio_server.py")
TIME = {"command": "uvx", "args": ["mcp-server-time"]}
SECRET = "Zq81mXv0Lk3Pw7Ty5Nb2"


@pytest.fixture
def bring(run):
    """Import a host's file, given as its text or its servers, and return what was reported."""

    async def start(content, name="host.json", **env):
        text = content if isinstance(content, str) else json.dumps({"mcpServers": content})
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
        done = await run("import", name, "--config", "mesh.yaml", "--json", **env)
        assert SECRET not in done.output
        return json.loads(done.stdout)

    return start


def peers():
    assert SECRET not in Path("mesh.yaml").read_text()
    return {peer.id: peer for peer in load_config("mesh.yaml").peers}


@pytest.mark.parametrize(
    "text",
    [
        '{"globalShortcut": "", "mcpServers": {"time": SERVER}}',
        '\ufeff{\r\n\t"mcpServers": {"time": SERVER}\r\n}',
        '// mine\n{"servers": { /* a, } */ "time": SERVER, // "off": {}\n}, "inputs": [],}',
        '{"editor.fontSize": 12, "url": "http://x//y,]", "mcp": {"servers": {"time": SERVER}}}',
        '{"numStartups": 3, "projects": {"/no/such/folder": {"mcpServers": {"time": SERVER}}}}',
        '{"mcpServers": {"time": {"command": "uvx mcp-server-time", "env": null}}}',
    ],
)
async def test_each_hosts_file_is_read_as_it_is_saved(bring, text):
    assert (await bring(text.replace("SERVER", json.dumps(TIME))))["added"] == ["time"]
    [time] = peers().values()
    assert (time.command, time.protocol, time.trust) == (
        ["uvx", "mcp-server-time"],
        "mcp",
        "trusted",
    )


@pytest.mark.parametrize(
    "config",
    [
        "# mine\n",
        "# mine\nrouter: {max_attempts: 2}",
        "peers: []  # mine\nrouter: {max_attempts: 2}\n",
        "peers:  # mine\nrouter: {max_attempts: 2}\n",
        "peers:\n- OLD # mine\n\n# more\nrouter: {max_attempts: 2}\n",
        "\ufeff# mine é\r\npeers:\r\n    - OLD\r\n",
        "---\npeers:\n  - id: old\n    url: http://a.example/\n    name: |\n      x\n# mine\n...\n",
        "peers: [OLD,]  # mine",
        '{"peers": [OLD]}',
        '{\n\t"peers": []\n}',
        '{"router": {"max_attempts": 2}}',
        "{}",
    ],
)
async def test_the_config_keeps_its_text_and_a_second_run_changes_nothing(bring, config):
    config = config.replace("OLD", '{"id": "old", "url": "http://a.example/"}')
    path = Path("mesh.yaml")
    path.write_bytes(config.encode())
    path.chmod(0o600)
    words = ["run", "~", "null", "no", "007", "", "a: b, #c", "C:\\x\\y", "é\n😀", "*", "${x"]
    servers = {"time": TIME, "1.0": {"command": words[0], "args": words[1:]}}
    await bring(servers)
    assert list(peers()) == ["old"] * ("old" in config) + ["time", "1.0"]
    assert peers()["1.0"].command == words
    once = path.read_bytes()
    kept = iter(once.decode())
    assert all(character in kept for character in config.replace(" []", ""))
    assert path.stat().st_mode & 0o777 == 0o600
    if config.startswith("{"):
        json.loads(once)
    again = await bring(servers)
    assert (again["added"], again["unchanged"], path.read_bytes()) == ([], ["time", "1.0"], once)


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("GITHUB_PERSONAL_ACCESS_TOKEN", "x", True),
        ("DB_PW", "hunter", True),
        ("PGPASSWORD", "1234", True),
        ("apiKey", "abc", True),
        ("AWS_SECRET_ACCESS_KEY", "/abc+def", True),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/a", True),
        ("DATABASE_URL", "postgresql://app:hunter@db/app", True),
        ("SETTINGS", '{"apiKey": "abc"}', True),
        ("SETTINGS", "Server=db;Password=abc;", True),
        ("HEADERS", "Authorization: Bearer abc", True),
        ("ANYTHING", SECRET, True),
        ("ANYTHING", "sk-proj-abcdefgh", True),
        ("ENDPOINT", "https://a.example/mcp?api_key=abcd", True),
        ("DATABASE_URL", "postgresql://localhost:5432/app", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/ada/key.json", False),
        ("MEMORY_FILE_PATH", f"/tmp/{SECRET}/memory.json", False),
        ("TOKEN_URL", "https://a.example/token", False),
        ("MAX_TOKENS", "4096", False),
        ("AUTH_MODE", "none", False),
        ("USE_AUTH", "false", False),
        ("GIT_AUTHOR_NAME", "Ada", False),
        ("PATH", "/usr/bin:/bin", False),
        ("", "@upstash/context7-mcp@1.0.14", False),
        ("", "@modelcontextprotocol/server-everything", False),
        ("", "mcp/git@sha256:" + "0a" * 32, False),
    ],
)
def test_a_secret_is_told_from_a_setting(name, value, is_secret):
    assert holds_secret(value, name) == is_secret


async def test_imported_commands_work_once_the_named_variables_are_set(bring, start_process):
    secrets = {name: f"{SECRET}-{name}" for name in ("one", "two", "flag", "joined")}
    address = f"postgresql://app:{SECRET}@db/app"
    words = ["--api-key", secrets["flag"], f"--token={secrets['joined']}", address, "${env:ZONE}"]
    first = {"API_KEY": secrets["one"], "PORT": 80, "DEBUG": True, "LEVEL": "${LEVEL:-info}"}
    servers = {
        "first": {"command": sys.executable, "args": ["-S", SERVER, *words], "env": first},
        "second": {"command": sys.executable, "args": [SERVER], "env": {"API_KEY": secrets["two"]}},
    }
    values = {
        ("first", "args[3]"): secrets["flag"],
        ("first", "args[4], after --token="): secrets["joined"],
        ("first", "args[5]"): address,
        ("first", "${env:ZONE}"): "eu",
        ("first", "env.API_KEY"): secrets["one"],
        ("second", "env.API_KEY"): secrets["two"],
    }
    variables = (await bring(servers))["variables"]
    assert peers()["first"].env == {"PORT": "80", "DEBUG": "true", "LEVEL": "info"}
    assert (await bring(servers))["variables"] == variables
    served = await start_process(env={v["name"]: values[v["peer"], v["from"]] for v in variables})
    one, two = [
        (await served.client.delegate(intent=intent)).json()["result"]
        for intent in ("about", "second.about")
    ]
    assert one["arguments"] == [*words[:-1], "eu"]
    assert (one["env"]["API_KEY"], two["env"]["API_KEY"]) == (secrets["one"], secrets["two"])


async def test_a_remote_server_gets_its_headers_and_its_key(
    bring, cleanup, start_mesh, monkeypatch
):
    tools = await McpPeer().start()
    cleanup.push_async_callback(tools.stop)
    url = f"{tools.url}?key={SECRET}"
    headers = {
        "Authorization": f"Bearer {SECRET}",
        "X-Api-Key": "${input:shop-key}",
        "X-Other": "Token ${OTHER}",
        "X-Team": "blue",
    }
    reported = await bring({"shop": {"type": "http", "url": url, "headers": headers}})
    values = {"SHOP_URL": url, "SHOP_TOKEN": SECRET, "SHOP_KEY": "k-1", "OTHER": "o-1"}
    assert [variable["name"] for variable in reported["variables"]] == list(values)
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    mesh = await start_mesh(peers=list(peers().values()))
    assert (await mesh.delegate()).json()["status"] == "ok"
    sent = [tools.requests[-1][name.lower()] for name in headers]
    assert sent == [f"Bearer {SECRET}", "k-1", "Token o-1", "blue"]
    shown = await mesh.get("/v1/peers/shop")
    assert SECRET not in shown.text
    assert (await mesh.put("/v1/peers/shop", json=shown.json())).json() == shown.json()


async def test_a_project_file_keeps_its_folder_and_its_env_file(bring, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / ".env").write_text(f"# keys\nexport KEY={SECRET}\n")
    server = {"command": "./run", "args": ["${workspaceFolder}/src"], "envFile": ".env"}
    reported = await bring(json.dumps({"servers": {"app": server}}), "app/.vscode/mcp.json")
    app = peers()["app"]
    assert (app.command[1], app.cwd, app.env_from) == (
        str(tmp_path / "app" / "src"),
        str(tmp_path / "app"),
        ["KEY"],
    )
    entry = reported["host_entry"]["servers"]["intentmesh"]
    assert os.access(entry["command"], os.X_OK)
    assert entry["args"] == ["mcp", "--config", str(tmp_path / "mesh.yaml")]


async def test_a_server_that_cannot_be_imported_is_named_and_the_rest_are_kept(bring):
    reported = await bring(
        {
            "off": TIME | {"disabled": True},
            "empty": {},
            "socket": {"url": "ws://a.example/"},
            "odd": {"command": "x", "args": "y"},
            "mesh": {"command": "/bin/intentmesh", "args": ["mcp"]},
            "My Files": TIME,
            "local": TIME,
        }
    )
    assert list(peers()) == ["My-Files", "local-server"]
    left_out = [note.split()[0] for note in reported["notes"] if "was left out" in note]
    assert left_out == ["off", "empty", "socket", "odd", "mesh"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n"mcpServers": {"a": {"env": {"KEY": "' + SECRET + '" "b"}}}}', "host.json:2:"),
        ("[]", "has no servers"),
        ("", "is empty"),
        ("```json\n{}\n```", "Markdown fence"),
        ("[" * 100_000, "nested too deeply"),
        ('{"mcpServers": {"a": 1}}', "a was left out"),
    ],
    ids=["syntax", "a list", "empty", "fence", "deep", "no good server"],
)
async def test_a_bad_file_names_its_fault_and_writes_nothing(bring, text, said):
    assert said in (await bring(text))["error"]["message"]
    assert not Path("mesh.yaml").exists()


async def test_peers_add_finds_an_mcp_server(run, cleanup, start_mesh):
    tools = await McpPeer(streamable_http_path="/tools").start()
    cleanup.push_async_callback(tools.stop)
    url = tools.url.replace("/mcp", "/tools")
    added = await run("peers", "add", url, "--json", at=await start_mesh())
    assert json.loads(added.stdout)["protocol"] == "mcp"


async def test_peers_add_says_what_it_tried(run, start_peer, start_mesh):
    plain, mesh = await start_peer(status(404)), await start_mesh()
    refused = await run("peers", "add", plain.url, at=mesh)
    assert refused.exit_code
    assert all(word in refused.output for word in ("--skill", "As a2a", "As hercules", "As mcp"))
    assert (await mesh.get("/v1/peers")).json()["peers"] == []
