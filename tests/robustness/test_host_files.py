"""A spoilt file of an MCP host gives a config that loads, or a message. No server is started."""

import contextlib
import io
import json

from hypothesis import example, given, note, settings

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


def written(document):
    """A spoiler that gives this document."""
    return lambda _: json.dumps(document).encode()


@example(written({"mcpServers": {"x" * 300: REMOTE}}))
@example(written({"projects": {"x" * 300: {"mcpServers": {"a": LOCAL}}}}))
@example(written({"mcpServers": {"a": LOCAL | {"envFile": "\0"}}}))
@example(written({"mcpServers": {"a": LOCAL | {"envFile": "\ud800"}}}))
@example(written({"mcpServers": {"a": {"command": REMOTE["url"]}}}))
@settings(max_examples=50 * SCALE)
@given(spoilers())
def test_a_spoilt_file_is_imported_or_refused_and_its_secrets_stay_in_it(tmp_path, spoil):
    host, config = tmp_path / "host.json", tmp_path / "mesh.yaml"
    note(raw := spoil(FILE))
    host.write_bytes(raw)
    (tmp_path / "variables").write_text("A=1\n")
    config.unlink(missing_ok=True)
    try:
        out = io.TextIOWrapper(shown := io.BytesIO(), "utf-8")
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
            import_servers(str(host), config)
            out.flush()
    except MeshError as error:
        assert SECRET not in error.message and not config.exists()
    else:
        assert load_config(str(config)).peers
        assert SECRET.encode() not in shown.getvalue() + config.read_bytes()
