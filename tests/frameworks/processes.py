"""The servers that the checks start."""

import asyncio
import json
import socket
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import uvicorn


@asynccontextmanager
async def serving(make_app):
    """Serve `make_app(port)`, and give its URL."""
    sock = socket.create_server(("127.0.0.1", 0))
    port = sock.getsockname()[1]
    server = uvicorn.Server(uvicorn.Config(make_app(port), log_level="error"))
    running = asyncio.create_task(server.serve([sock]))
    while not (server.started or running.done()):
        await asyncio.sleep(0.02)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        await running


@asynccontextmanager
async def meshes(command, peers, count=1):
    """Start mesh processes that share one store, and give their URLs."""
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config, urls = Path(folder, "mesh.yaml"), []
        config.write_text(json.dumps({"peers": peers}))
        for _ in range(count):
            process = await asyncio.create_subprocess_exec(
                *(command, "serve", "--json", "--port", "0", "--config", config),
                *("--state", Path(folder, "mesh.db")),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
            )
            stack.push_async_callback(process.wait)
            stack.callback(process.terminate)
            urls.append(json.loads(await process.stdout.readline())["url"])
        yield urls
