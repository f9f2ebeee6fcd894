"""deploying.md, followed on the emulator. `make test-stack`."""

import asyncio
import json
import os
import shutil

import pytest

from tests.aws.emulator import TOOLS, Stack, ministack
from tests.docs.reader import ROOT, Reader
from tests.support.aws import client
from tests.support.meshes import Client, as_caller, caller

pytestmark = [pytest.mark.stack, pytest.mark.timeout(300)]


async def test_the_deploying_page_runs_as_shown(tmp_path, cleanup, start_peer, monkeypatch):
    monkeypatch.setenv("PATH", f"{TOOLS}/ministack/bin:{os.environ['PATH']}")  # for `aws`
    stack = await asyncio.to_thread(Stack, cleanup.enter_context(ministack(tmp_path)))
    mesh = await cleanup.enter_async_context(Client(stack.url))
    reader, elsewhere = await Reader(tmp_path, cleanup).start(), (await start_peer()).url
    reader.swaps = {
        "https://abcdef1234.execute-api.us-east-1.amazonaws.com/": elsewhere,
        "https://translator.example/": elsewhere,
        "INGEST_FUNCTION_NAME": stack.resource("IngestFunction"),
        "TABLE": stack.outputs["Table"],
        "BUCKET": stack.outputs["Bucket"],
    }
    reader.config = {"callers": [caller("admin", role="operator")]}
    reader.save("mesh.yaml", json.dumps(reader.config))
    shutil.copy(ROOT / "samconfig.toml", tmp_path)
    assert "none made" in await reader.run(f"intentmesh apply --stack {stack.name} --dry-run")
    await reader.run("unset INTENTMESH_URL")

    async def draining():
        return "draining" in (await mesh.get("/v1/health", headers=as_caller("admin"))).text

    await reader.follow(ROOT / "docs/deploying.md", after={"aws events put-events": draining})
    assert (
        stack.outputs["Table"]
        in json.loads((tmp_path / "env.json").read_text())["Parameters"].values()
    )
    assert client("dynamodb").list_tables()["TableNames"] == []
