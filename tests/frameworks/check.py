"""Streams and conversations between real frameworks' agents and clients, through a mesh.

`make test-frameworks` runs it in an environment of its own, with the path of `intentmesh`. The
agents and clients are those of examples/frameworks.
"""

import asyncio
import logging
import sys
import warnings
from contextlib import asynccontextmanager
from functools import partial

import agents
import conversations
import langchain_chat
from agents import WHOLE, Script
from processes import meshes, serving

FRAMEWORKS = {
    "ADK": (agents.adk_app, agents.adk_client),
    "Strands": (agents.strands_app, agents.strands_client),
}
CONVERSATIONS = {
    "LangChain, a chat that changes subject": langchain_chat.changes_subject,
    "ADK, a conversation that moves and returns": conversations.changes_subject,
    "ADK, require_confirmation": conversations.confirms_a_tool,
}


@asynccontextmanager
async def mesh_for(command, url):
    skill = {"id": "story", "keywords": ["story"]}
    peer = {"id": "teller", "url": url, "protocol": "a2a", "trust": "trusted", "skills": [skill]}
    async with meshes(command, [peer]) as [mesh]:
        yield mesh


async def command_line(command, url):
    """What `intentmesh delegate` prints. Status messages show on stderr, as progress."""
    process = await asyncio.create_subprocess_exec(
        *(command, "delegate", "Tell a story", "--url", url),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )

    async def watch(pipe):
        text = ""
        while data := await pipe.read(1000):
            Script.saw(text := text + data.decode())
        return text

    printed, _ = await asyncio.gather(watch(process.stdout), watch(process.stderr))
    assert await process.wait() == 0
    return printed


async def check(command, name, chunks):
    make_app, client = FRAMEWORKS[name]
    async with serving(partial(make_app, chunks=chunks)) as url, mesh_for(command, url) as mesh:
        direct = await client(url)
        routed = await client(f"{mesh}/a2a")
        faults = [] if Script.was_live else ["its client got the first token late"]
        if routed.final.strip() != direct.final.strip():
            faults.append(f"its client's answer is {routed.final!r}, and {direct.final!r} directly")
        if not "".join(routed.pieces).startswith(WHOLE):
            faults.append(f"its client got {routed.pieces}")
        if (printed := await command_line(command, mesh)).strip() != WHOLE:
            faults.append(f"the command printed {printed!r}")
        if not Script.was_live:
            faults.append("the command got the first token late")
    kind = "artifact chunks" if chunks else "status messages"
    print(f"{name}, {kind}: {'; '.join(faults) or 'ok'}", flush=True)
    return not faults


async def main(command):
    async with serving(agents.model_app):
        passed = [
            await check(command, name, chunks) for name in FRAMEWORKS for chunks in (False, True)
        ]
    for name, converse in CONVERSATIONS.items():
        faults = await converse(command)
        print(f"{name}: {'; '.join(faults) or 'ok'}", flush=True)
        passed.append(not faults)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.exit(asyncio.run(main(sys.argv[1])))
