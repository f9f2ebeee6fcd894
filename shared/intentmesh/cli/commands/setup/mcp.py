"""`intentmesh mcp`."""

import asyncio
import signal
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from intentmesh.cli.client import CliClient
from intentmesh.cli.mcp_relay import Relay, stdin_lines, take_stdout
from intentmesh.cli.options import Token, Url
from intentmesh.ports.storage import StoreUnavailable
from intentmesh_core.model.errors import MeshError, invalid


def mcp(
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="Run this config's mesh here, in place of --url."),
    ] = None,
    state: Annotated[
        Path | None, typer.Option(help="With --config: the store; by default mesh.db beside it.")
    ] = None,
    tools: Annotated[
        bool, typer.Option("--tools", help="List every skill as a tool of its own.")
    ] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Be an MCP server on standard input and output, for hosts that start only commands."""
    if state and not config:
        raise invalid("bad_option", "--state needs --config.")
    output = take_stdout()

    async def main() -> None:
        async with AsyncExitStack() as stack:
            address = url
            if config:
                from intentmesh.hosts.serve.server import running

                store = state or config.with_name("mesh.db")
                mesh = running(config, store, log_level="warning")
                address = (await stack.enter_async_context(mesh)).url
            relay = Relay(CliClient(address, token), "/mcp/tools" if tools else "/mcp", output)
            relaying = asyncio.create_task(relay.run(stdin_lines()))
            # A host ends its servers with SIGTERM. Close the mesh then, and with it its commands.
            loop = asyncio.get_running_loop()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(relaying.cancel))
            with suppress(asyncio.CancelledError):
                await relaying

    try:
        asyncio.run(main())
    except StoreUnavailable as error:
        raise MeshError("error", "store_unavailable", str(error)) from None
