"""The secrets of commands, of imported files and of the trace collector are shown nowhere."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from aiohttp import web

from intentmesh.admin.config.configfile import parse_config
from intentmesh_core.model.errors import MeshError
from tests.robustness.test_secrets import leaks
from tests.support.meshes import eventually

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("quoting_server.py"))]
# Each variable's value, and the part of it that is secret. A server may print only that part.
VARIABLES = {
    "API_KEY": ("plain-marker", "plain-marker"),
    "DATABASE": ("postgres://app:pass%21marker@db.example/main", "pass!marker"),
    "HEADERS": ('{"Authorization": "Bearer header-marker"}', "header-marker"),
    "CONNECTION": ("Server=db;Password=pair-marker;Pooling=true", "pair-marker"),
    "HOOK": ("https://hooks.example/send?key=query-marker", "query-marker"),
    "PEM": ("-----BEGIN KEY-----\nTWFya2Vy0LineOne7x\n-----END KEY-----", "TWFya2Vy0LineOne7x"),
}
IN_ARGUMENT, IN_HEADER, IN_URL = "Ar6umentMarker0123456", "He4derMarker01234567", "Ur1Marker0123456"
COLLECTOR_KEY = "collector-marker"
SECRETS = [*(part for _, part in VARIABLES.values()), IN_ARGUMENT, IN_HEADER, IN_URL, COLLECTOR_KEY]


async def command_line(*words, folder, env):
    child = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("intentmesh"),
        *words,
        cwd=folder,
        env=os.environ | env,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    return words[0], (await child.communicate())[0].decode()


async def test_imported_servers_that_print_their_secrets_give_none_away(
    start_process, start_peer, tmp_path
):
    def refusal(seen):
        words = f"{seen.path} {seen.headers.get('X-Api-Key')}"
        return web.Response(status=401, reason=words, text=words)

    remote, collector = await start_peer(refusal), await start_peer(refusal)
    variables = {name: value for name, (value, _) in VARIABLES.items()}
    (tmp_path / "words").write_text(" ".join(SECRETS[:-3]))
    servers = {
        habit: {
            "command": SERVER[0],
            "args": [*SERVER[1:], habit, "--token", IN_ARGUMENT],
            "env": variables,
        }
        for habit in ("works", "stderr", "stdout", "refuses")
    }
    servers["remote"] = {"url": f"{remote.url}?key={IN_URL}", "headers": {"X-Api-Key": IN_HEADER}}
    servers["prefixed"] = {"command": f"API_KEY={IN_ARGUMENT} server"}
    (tmp_path / "host.json").write_text(json.dumps({"mcpServers": servers}))
    shown = [await command_line("import", "host.json", folder=tmp_path, env={})]

    env = variables | {f"{name.upper()}_TOKEN": IN_ARGUMENT for name in servers}
    env |= {"REMOTE_URL": servers["remote"]["url"], "REMOTE_API_KEY": IN_HEADER}
    env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
    env["OTEL_EXPORTER_OTLP_HEADERS"] = f"X-Api-Key={COLLECTOR_KEY}"
    process = await start_process(env=env)
    mesh, stream = process.client, {"Accept": "text/event-stream"}
    for tool in ("fail", "refuse", "crash"):
        shown.append((tool, (await mesh.delegate(headers=stream, intent=tool)).text))
        assert "[redacted]" in shown[-1][1]
    paths = ["/v1/peers", "/v1/audit", "/v1/overview", "/v1/history", "/metrics"]
    paths += [f"/v1/peers/{name}" for name in ("works", "stderr", "remote")]
    shown += [(path, (await mesh.get(path)).raise_for_status().text) for path in paths]
    shown += await asyncio.gather(
        command_line("doctor", "--url", process.url, folder=tmp_path, env=env),
        command_line("backup", "copy.db", "--state", "mesh.db", folder=tmp_path, env=env),
    )

    async def has_exported():
        return "Failed to export" in process.log.read_text()

    await eventually(has_exported)
    assert "Its stderr ends: [redacted]" in dict(shown)["doctor"]
    assert remote.calls and (tmp_path / "copy.db").exists()
    files = [*tmp_path.glob("mesh.*"), *tmp_path.glob("copy.db*")]
    shown += [(file.name, file.read_text("latin-1")) for file in files]
    shown += [("span", seen.raw.decode("latin-1")) for seen in collector.calls]
    assert leaks(shown, SECRETS) == {}


def config_of(**fields):
    entry = {"id": "child", "protocol": "mcp", "command": ["server"], **fields}
    return parse_config(json.dumps({"peers": [entry]}).encode(), "mesh.yaml")


@pytest.mark.parametrize(
    "fields",
    [
        {"env": {"API_KEY": "hunter2"}},
        {"env": {"DATABASE": "postgres://app:hunter2@db.example/"}},
        {"command": ["server", "--password", "hunter2"]},
        {"command": ["server", "--api-key=hunter2"]},
        {"command": ["docker", "run", "-e", "TOKEN=hunter2"]},
        {"command": ["API_KEY=hunter2", "server"]},
    ],
)
def test_a_secret_that_is_written_into_a_command_is_refused(fields):
    """The store has a copy of each command, so it would also be in every backup."""
    with pytest.raises(MeshError, match=r"seems to hold a secret.*env_from") as refusal:
        config_of(**fields)
    assert "hunter2" not in refusal.value.message


def test_a_command_may_name_its_secrets():
    words = ["server", "--token", "${A}", "--key-file", "/etc/key", "--no-auth", "--port", "80"]
    words += ["--no-auth", "serve", "-e", "API_KEY", "-c", "print(sorted([], key=len))"]
    env = {"API_KEY": "${A}", "AUTH_MODE": "none", "DATABASE": "postgres://app:${A}@db.example/"}
    assert config_of(command=words, env=env, env_from=["A"]).peers[0].command == words
