"""`intentmesh demo`."""

import asyncio
import json
from typing import Annotated

import typer

from intentmesh.cli.options import Json
from intentmesh.cli.output import echo, show_json
from intentmesh.cli.text import count, usd
from intentmesh.demo import staying
from intentmesh.demo.tour import Demo, Step, demo_mesh
from intentmesh.hosts.serve.server import until_signalled


def demo(
    stay: Annotated[
        bool, typer.Option("--stay", help="Keep it up with light traffic, for the console.")
    ] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port; 0 takes any free one.")
    ] = 0,
    as_json: Json = False,
) -> None:
    """See routing, failover and replay with example agents. It leaves nothing behind."""
    asyncio.run(_run(port, stay=stay, as_json=as_json))


async def _run(port: int, *, stay: bool, as_json: bool) -> None:
    # Listen for signals before the port opens, so that one sent then still ends the demo cleanly.
    stopped = asyncio.create_task(until_signalled())
    await asyncio.sleep(0)
    async with demo_mesh(port) as mesh:
        if as_json:
            steps = [step._asdict() async for step in mesh.tour()]
            access = {"url": mesh.url, "console": f"{mesh.url}/mesh", "token": mesh.tokens["ops"]}
            show_json(access | {"steps": steps}, indent=None)
        else:
            await _narrate(mesh, stay=stay)
        if stay:
            await staying.add_peers(mesh)
            await staying.fill_inbox(mesh)
            traffic = asyncio.create_task(staying.send_traffic(mesh))
            await stopped
            traffic.cancel()
        stopped.cancel()


async def _narrate(mesh: Demo, *, stay: bool) -> None:
    echo(f"A mesh at {mesh.url}, with {count(len(mesh.agents), 'agent')}: {', '.join(mesh.agents)}")
    scene = None
    async for step in mesh.tour():
        if step.scene != scene:
            echo()
            echo(scene := step.scene, bold=True)
        _show(step)
    echo()
    if stay:
        echo(f"Console: {mesh.url}/mesh", bold=True)
        echo(f"Sign in with this operator's token: {mesh.tokens['ops']}", bold=True)
        echo("There, translator fails every call, and the inbox waits for your decisions.")
        echo(f"Try: intentmesh inbox --url {mesh.url} --token {mesh.tokens['ops']}")
        echo("Ctrl-C stops it.")
    else:
        echo(
            "Next: `intentmesh demo --stay` for the console, or `intentmesh init` for your agents."
        )


def _show(step: Step) -> None:
    answer = step.answer
    if step.before:
        echo(f"  {step.before}")
    echo(f'  > "{step.text}"', colour="cyan")
    for attempt in answer["attempts"]:
        if attempt["outcome"] != "ok":
            echo(f"    {attempt['peer']}: {attempt['outcome']}", colour="yellow")
    if answer["status"] == "ok":
        how = "replayed" if answer["replayed"] else usd(answer["cost_usd"])
        result = json.dumps(answer["result"])
        echo(f"    {answer['intent']} by {answer['peer']} ({how}): {result}", colour="green")
    else:
        echo(f"    {answer['status']}: {answer['error']['message']}", colour="yellow")
    if step.after:
        echo(f"    {step.after}")
