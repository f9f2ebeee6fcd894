"""The demo's mesh, and the requests that show what it does. Every answer is the mesh's own."""

import asyncio
import itertools
import json
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from intentmesh.admin.yamltext import Document
from intentmesh.demo.agents import ExampleAgent
from intentmesh.hosts.serve.server import running

_BY_TEXT = (
    "convert 26.2 miles to km",
    "count the words in this: the quick brown fox jumps over the lazy dog",
    "how many days are there between 2030-01-01 and 2030-12-25",
    "which day of the week is 2030-12-25",
)
_OUT_OF_SCOPE = "book me a table for dinner tonight"
_CONVERSATION = (
    "which day of the week is 2031-03-14",
    "and 2032-03-14?",
    "convert 5 gallons to litres",
    "which day of the week is 2033-03-14",
)
_CONVERSION = "what is 82 kg in pounds"
_TICKET = "open a support ticket: the printer is jammed"
_DELETION = "delete ticket 1"
_TRANSLATION = "translate good morning into French"
_TRAFFIC = (
    ("planner", _TRANSLATION),
    ("support-bot", _TICKET),
    *(("planner", text) for text in _BY_TEXT[:2]),
    ("support-bot", _TRANSLATION),
    *(("reporter", text) for text in _BY_TEXT[2:]),
    ("planner", _CONVERSION),
    ("support-bot", _OUT_OF_SCOPE),
)
_TRANSLATE = {
    "id": "translate",
    "description": "Translate a phrase into another language",
    "examples": [_TRANSLATION],
    "cost_usd": 0.002,
    "effect": "read",
}


class Step(NamedTuple):
    scene: str
    text: str
    answer: dict[str, Any]
    before: str = ""  # what the demo did first
    after: str = ""  # what it saw at the agent, or why the turn went there


@dataclass
class Demo:
    url: str
    agents: dict[str, ExampleAgent]
    session: aiohttp.ClientSession
    stack: AsyncExitStack

    async def _post(self, path: str, **envelope: str) -> dict[str, Any]:
        async with self.session.post(f"{self.url}{path}", json=envelope) as reply:
            answer: dict[str, Any] = await reply.json()
            return answer

    async def tour(self) -> AsyncIterator[Step]:
        for text in _BY_TEXT:
            yield Step("Routing by text", text, await self._post("/v1/delegate", text=text))
        yield Step("No match", _OUT_OF_SCOPE, await self._post("/v1/delegate", text=_OUT_OF_SCOPE))

        best = (await self._post("/v1/route", text=_CONVERSION))["candidates"][0]["peer"]
        await self.agents[best].stop()
        answer = await self._post("/v1/delegate", text=_CONVERSION)
        yield Step("Failover", _CONVERSION, answer, before=f"Stopped {best}, the best peer.")
        await self.agents[best].start()

        for before in ("Sent with the key ticket-1.", "Sent again with the same key."):
            answer = await self._post("/v1/delegate", text=_TICKET, idempotency_key="ticket-1")
            yield Step("A duplicate is replayed", _TICKET, answer, before, self._tickets())

        scene = "A destructive request is confirmed before it runs"
        asked = await self._post("/v1/delegate", text=_DELETION)
        yield Step(scene, _DELETION, asked, after=self._tickets())
        intent = asked["choices"][0]["intent"]
        answer = await self._post("/v1/delegate", text=_DELETION, intent=intent)
        yield Step(scene, _DELETION, answer, f"Sent again with intent {intent}.", self._tickets())

        for text in _CONVERSATION:
            answer = await self._post("/v1/delegate", text=text, conversation_id="chat-1")
            why = f"{answer['turn']['move']}: {answer['turn']['reason']}"
            yield Step("A conversation follows its subject", text, answer, after=why)

    def _tickets(self) -> str:
        return f"Open tickets at helpdesk: {len(self.agents['helpdesk'].desk.tickets)}."

    async def send_traffic(self) -> None:
        """Light traffic from three callers, for ever."""
        for sent, (sender, text) in enumerate(itertools.cycle(_TRAFFIC), 1):
            await self._post("/v1/delegate", text=text, sender=sender)
            await asyncio.sleep(0 if sent < len(_TRAFFIC) else 1)

    async def add_problem_peers(self) -> None:
        """Add a peer that fails every call, and one that awaits approval."""
        broken = ExampleAgent(fault="The dictionary's licence has expired.")
        convert = {"id": "convert-units", "cost_usd": 0.0001, "effect": "read", "idempotent": True}
        for id, agent, entry in (
            ("translator", broken, {"trust": "trusted", "skills": [_TRANSLATE]}),
            ("units-north", ExampleAgent(), {"skills": [convert]}),
        ):
            self.agents[id] = agent
            await agent.start()
            self.stack.push_async_callback(agent.stop)
            body = entry | {"url": agent.url}
            async with self.session.put(f"{self.url}/v1/peers/{id}", json=body) as reply:
                reply.raise_for_status()


@asynccontextmanager
async def demo_mesh(port: int) -> AsyncIterator[Demo]:
    """The agents and a mesh in front of them, on a store that is removed afterwards."""
    config = Document(files("intentmesh.demo").joinpath("mesh.yaml").read_bytes()).data
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="intentmesh-demo-")))
        agents = {}
        for peer in config["peers"]:
            agent = agents[peer["id"]] = ExampleAgent()
            await agent.start()
            stack.push_async_callback(agent.stop)
            peer["url"] = agent.url
        (folder / "mesh.json").write_text(json.dumps(config))
        mesh = await stack.enter_async_context(
            running(folder / "mesh.json", folder / "mesh.db", port=port, log_level="error")
        )
        session = await stack.enter_async_context(aiohttp.ClientSession())
        yield Demo(mesh.url, agents, session, stack)
