"""Streams from real ADK and Strands agents, through a mesh, to their own clients.

`make test-frameworks` runs it in an environment of its own, with the path of `intentmesh`.
"""

import asyncio
import json
import logging
import socket
import sys
import tempfile
import warnings
from contextlib import asynccontextmanager
from pathlib import Path

import agents
import uvicorn
from agents import WHOLE, Script

FRAMEWORKS = {
    "ADK": (agents.adk_app, agents.adk_client),
    "Strands": (agents.strands_app, agents.strands_client),
}


@asynccontextmanager
async def serving(make_app, chunks):
    sock = socket.create_server(("127.0.0.1", 0))
    port = sock.getsockname()[1]
    server = uvicorn.Server(uvicorn.Config(make_app(port, chunks=chunks), log_level="error"))
    running = asyncio.create_task(server.serve([sock]))
    while not (server.started or running.done()):
        await asyncio.sleep(0.02)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        await running


@asynccontextmanager
async def mesh_for(command, url):
    skill = {"id": "story", "keywords": ["story"]}
    peer = {"id": "teller", "url": url, "protocol": "a2a", "trust": "trusted", "skills": [skill]}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "mesh.yaml")
        config.write_text(json.dumps({"peers": [peer]}))
        process = await asyncio.create_subprocess_exec(
            *(command, "serve", "--json", "--port", "0", "--config", config),
            *("--state", Path(folder, "mesh.db")),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            yield json.loads(await process.stdout.readline())["url"]
        finally:
            process.terminate()
            await process.wait()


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
    async with serving(make_app, chunks) as url, mesh_for(command, url) as mesh:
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
    passed = [await check(command, name, chunks) for name in FRAMEWORKS for chunks in (False, True)]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sys.exit(asyncio.run(main(sys.argv[1])))
