import shutil

import pytest
import yaml

from tests.docs.reader import ROOT, Reader, blocks
from tests.hercules.agents import SECRET, manifest, response
from tests.matching.helpers import Embeddings
from tests.support.a2a import ask_then_book, sdk_peer
from tests.support.chat import says
from tests.support.mcp import McpPeer
from tests.support.peers import RESET


@pytest.fixture
async def reader(tmp_path, cleanup, start_peer, monkeypatch):
    """One who has done the tutorial's first step and `init`, beside the manual's hosts."""
    for name in ("TRANSLATOR_TOKEN", "TOOLS_TOKEN", "EMBED_TOKEN", "HERCULES_SECRET"):
        monkeypatch.setenv(name, SECRET)
    booking = await cleanup.enter_async_context(sdk_peer(ask_then_book, skill="book"))
    tools = await McpPeer().start()
    cleanup.push_async_callback(tools.stop)
    scribe = await start_peer(
        lambda seen: response(result="written") if seen.raw else manifest(scribe.url)
    )
    reader = await Reader(tmp_path, cleanup).start()
    reader.swaps = {
        "https://agent.example": booking.url,
        "https://tools.example/mcp": tools.url,
        "https://scribe.example": scribe.url,
        "https://llm.example/": (await start_peer(Embeddings().answer)).url,
        "https://models.example/": (await start_peer(says("Take the ", "9:40 train."))).url,
        "https://resets.example/": (await start_peer(RESET)).url,
    }
    reader.config = yaml.safe_load((ROOT / "examples/greeter.yaml").read_text())
    reader.config["peers"][0]["skills"].append(
        {"id": "billing", "effect": "read"}
    )  # see matching.md
    shutil.copy(ROOT / "shared/intentmesh/cli/starter.yaml", tmp_path / "mesh.yaml")
    await reader.do(blocks(ROOT / "docs/tutorial.md")[0])
    return reader
