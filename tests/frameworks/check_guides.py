"""The two guides that need real frameworks and published MCP servers, followed as pages are."""

import json
import os
import subprocess

import pytest
import yaml

from tests.docs.reader import ROOT, Reader, blocks
from tests.support.meshes import Client, eventually

GUIDES = [ROOT / "docs/adding-peers.md", ROOT / "docs/calling.md"]


class FileEditor(Reader):
    """Adds a block of YAML to mesh.yaml, and waits for `serve` to reload it."""

    async def apply(self, shown):
        added, config = (
            yaml.safe_load(shown),
            yaml.safe_load((self.folder / "mesh.yaml").read_text()),
        )
        config |= added | {"peers": config["peers"] + added["peers"]}
        self.save("mesh.yaml", yaml.safe_dump(config))
        async with Client(self.localised("http://127.0.0.1:8420")) as mesh:

            async def is_applied():
                return (await mesh.get(f"/v1/peers/{added['peers'][0]['id']}")).is_success

            await eventually(is_applied)
        return ""


@pytest.mark.timeout(600)
async def test_the_guides_run_as_shown(tmp_path, cleanup):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".tools").symlink_to(ROOT / ".tools")
    reader = await FileEditor(tmp_path, cleanup).start()
    # In place of `uvx`, which would download the newest release, run the pinned one.
    pinned = tmp_path / "examples/frameworks/servers.json"
    servers = yaml.safe_load(pinned.read_text())["mcpServers"]
    for server in servers.values():
        assert server["command"] == "uvx"
        server["command"] = os.fspath(ROOT / ".tools/mcp-servers/bin" / server["args"].pop(0))
    pinned.write_text(json.dumps({"mcpServers": servers}))
    for guide in GUIDES:
        await reader.follow(guide)
    assert "No commits yet" in await reader.run(
        """intentmesh delegate --intent git_status --payload '{"repo_path": "."}'"""
    )


def test_the_guides_run_every_example():
    run = "".join(block.text for guide in GUIDES for block in blocks(guide))
    examples = (ROOT / "examples/frameworks").glob("*.*")
    assert [path.name for path in examples if path.stem not in run] == []
