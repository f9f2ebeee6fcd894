"""Every page is followed from top to bottom, against real processes."""

import json
import re
from pathlib import Path

import pytest

from docs.generate.commands import all_commands
from tests.docs.reader import NOT_RUN, PAGES, ROOT, Reader, blocks, commands, is_run
from tests.hercules.agents import call, signed
from tests.support.a2a import ask_then_book, sdk_peer
from tests.support.mcp import McpPeer
from tests.support.meshes import Client

NAMED = Path(__file__).with_name("commands.md")
ON_THEIR_OWN = (
    *("README.md", "tutorial.md", "hercules.md"),  # below
    "production.md",  # in test_production.py
    "deploying.md",  # in test_on_a_stack.py
    *("adding-peers.md", "calling.md"),  # by `make test-frameworks`
)


def steps(pages):
    for block in (block for page in pages for block in blocks(page)):
        yield from commands(block.text) if block.language == "sh" else [block.text]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.model] * (page.name == "matching.md"))
        for page in (NAMED, *PAGES)
        if page.name not in ON_THEIR_OWN and any(map(is_run, steps([page])))
    ],
)
async def test_a_page_runs_as_shown(reader, page):
    await reader.follow(page)


async def test_the_readme_puts_a_server_and_an_agent_behind_a_mesh(tmp_path, cleanup):
    agent = await cleanup.enter_async_context(sdk_peer(ask_then_book, skill="book"))
    tools = await McpPeer().start()
    cleanup.push_async_callback(tools.stop)
    reader = await Reader(tmp_path, cleanup).start()
    reader.swaps = {"~/.cursor/mcp.json": "mcp.json", "http://127.0.0.1:9000": agent.url}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"tools": {"url": tools.url}}}))
    await reader.follow(ROOT / "README.md")
    skills = json.loads(await reader.run("intentmesh skills --json"))["skills"]
    assert {skill["id"] for skill in skills} == {"book", "work"}
    assert "<title>" in await reader.run("curl -s http://127.0.0.1:8420/mesh")


async def test_the_tutorial_runs_as_shown(tmp_path, cleanup):
    reader = await Reader(tmp_path, cleanup).start()
    await reader.follow(ROOT / "docs/tutorial.md")


async def test_the_hercules_page_joins_its_caller_to_its_peer(reader):
    await reader.follow(ROOT / "docs/hercules.md")
    async with Client(reader.localised("http://127.0.0.1:8420")) as mesh:
        assert (await call(mesh, headers=signed("planner")))["result"] == "written"


def test_every_command_and_option_that_is_only_named_is_run_too():
    groups = {name.split()[0] for name, _ in all_commands() if " " in name}

    def parts(line):
        words = re.findall(r"[^][\s]+", line)
        length = 2 if words[0] in groups else 1
        name = " ".join(word for word in words[:length] if re.fullmatch("[a-z]+", word))
        options = [word for word in words if word.startswith("--")]
        return {name, *options, *(f"{name} {option}" for option in options if name)} - {""}

    run = "\n".join(filter(is_run, steps([NAMED, *PAGES])))
    named = [n for page in PAGES for n in re.findall(r"`intentmesh ([^`]+)`", page.read_text())]
    for name, command in all_commands():
        named += [name, *(one.opts[0] for one in command.params if one.opts[0].startswith("--"))]
    found = set().union(*map(parts, re.findall(r"intentmesh ([^|)\n]+)", run)))
    on_a_stack = {"--stack", "serve --stack"}  # in test_on_a_stack.py and aws/test_platform.py
    not_run = set().union(*map(parts, named)) - found
    assert not_run == on_a_stack, f"Run {not_run - on_a_stack} in tests/docs/commands.md."


def test_every_excuse_is_needed():
    assert [s for s in NOT_RUN if not any(step.startswith(s) for step in steps(PAGES))] == []


@pytest.mark.parametrize(
    ("shown", "complaint"),
    [
        pytest.param("```toml\na = 1\n```", "Nothing runs", id="another language"),
        pytest.param("Run:\n\n    false", "fences", id="no fence"),
        pytest.param("```json\n{}\n```", "Nothing runs", id="output of nothing"),
        pytest.param("```sh\nfalse | cat\necho on\n```", "false", id="a failure"),
        pytest.param("```sh\necho a  # exits 2\n```", "echo a", id="another exit code"),
        pytest.param("```sh\necho a b\n```\n```text\na\n```", "printed", id="other output"),
        pytest.param("```sh\necho https://a.example/\n```", "stand-in", id="an outside address"),
    ],
)
async def test_a_block_that_is_untrue_or_not_run_fails(tmp_path, cleanup, shown, complaint):
    (tmp_path / "page.md").write_text(shown)
    reader = await Reader(tmp_path, cleanup).start()
    with pytest.raises(AssertionError, match=complaint):
        await reader.follow(tmp_path / "page.md")
