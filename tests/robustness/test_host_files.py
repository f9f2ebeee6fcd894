"""A spoilt file of an MCP host gives a config that loads, or a message. No server is started."""

import contextlib
import io

from hypothesis import given, note, settings

from intentmesh.admin.config.configfile import load_config
from intentmesh.cli.commands.setup.import_servers import import_servers
from intentmesh_core.model.errors import MeshError
from tests.robustness.fenced import SCALE
from tests.robustness.spoiling import spoilers

SECRET = "sk-Zq81mXv0Lk3Pw7Ty5Nb2"
LOCAL = {
    "command": "server -v",
    "args": ["${workspaceFolder}/a", "--token", SECRET, "${input:key}"],
    "env": {"API_KEY": SECRET, "MODE": "${env:MODE:-a}"},
    "envFile": "${workspaceFolder}/variables",
    "cwd": "a",
    "disabled": False,
}
REMOTE = {
    "type": "http",
    "url": f"https://ada:{SECRET}@tools.example/mcp?key={SECRET}",
    "headers": {"X-Key": f"Bearer {SECRET}", "X-Team": "a"},
}
FILE = {"mcpServers": {"local": LOCAL}, "projects": {"/a": {"mcpServers": {"remote": REMOTE}}}}


@settings(max_examples=100 * SCALE)
@given(spoilers())
def test_a_spoilt_file_is_imported_or_refused_and_its_secrets_stay_in_it(tmp_path, spoil):
    host, config = tmp_path / "host.json", tmp_path / "mesh.yaml"
    note(raw := spoil(FILE))
    host.write_bytes(raw)
    (tmp_path / "variables").write_text("A=1\n")
    config.unlink(missing_ok=True)
    try:
        with contextlib.redirect_stdout(io.TextIOWrapper(shown := io.BytesIO(), "utf-8")) as out:
            import_servers(str(host), config)
            out.flush()
    except MeshError as error:
        assert SECRET not in error.message and not config.exists()
    else:
        assert load_config(str(config)).peers
        assert SECRET.encode() not in shown.getvalue() + config.read_bytes()
