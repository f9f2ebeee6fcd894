"""The demo's mesh, and the requests that show what it does. Every answer is the mesh's own."""

import hashlib
import json
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from intentmesh.admin.config.yamltext import Document
from intentmesh.demo.agents import ExampleAgent
from intentmesh.hosts.serve.server import running

BY_TEXT = (
    "convert 26.2 miles to km",
    "count the words in this: the quick brown fox jumps over the lazy dog",
    "how many days are there between 2030-01-01 and 2030-12-25",
    "which day of the week is 2030-12-25",
)
OUT_OF_SCOPE = "book me a table for dinner tonight"
_CONVERSATION = (
    "which day of the week is 2031-03-14",
    "and 2032-03-14?",
    "convert 5 gallons to litres",
    "which day of the week is 2033-03-14",
)
CONVERSION = "what is 82 kg in pounds"
TICKET = "open a support ticket: the printer is jammed"
_DELETION = "delete ticket 1"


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
    tokens: dict[str, str]  # by caller
    session: aiohttp.ClientSession
    stack: AsyncExitStack

    async def send(
        self, caller: str, method: str, path: str, body: object = None
    ) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self.tokens[caller]}"}
        async with self.session.request(
            method, self.url + path, json=body, headers=headers
        ) as reply:
            answer: dict[str, Any] = await reply.json()
            return answer

    async def delegate(self, caller: str = "planner", **envelope: object) -> dict[str, Any]:
        return await self.send(caller, "POST", "/v1/delegate", envelope)

    async def tour(self) -> AsyncIterator[Step]:
        for text in BY_TEXT:
            yield Step("Routing by text", text, await self.delegate(text=text))
        yield Step("No match", OUT_OF_SCOPE, await self.delegate(text=OUT_OF_SCOPE))

        best = (await self.send("planner", "POST", "/v1/route", {"text": CONVERSION}))[
            "candidates"
        ][0]["peer"]
        await self.agents[best].stop()
        answer = await self.delegate(text=CONVERSION)
        yield Step("Failover", CONVERSION, answer, before=f"Stopped {best}, the best peer.")
        await self.agents[best].start()

        for before in ("Sent with the key ticket-1.", "Sent again with the same key."):
            answer = await self.delegate(text=TICKET, idempotency_key="ticket-1")
            yield Step("A duplicate is replayed", TICKET, answer, before, self._tickets())

        scene = "A destructive request is confirmed before it runs"
        asked = await self.delegate(text=_DELETION)
        yield Step(scene, _DELETION, asked, after=self._tickets())
        intent = asked["choices"][0]["intent"]
        answer = await self.delegate(text=_DELETION, intent=intent)
        yield Step(scene, _DELETION, answer, f"Sent again with intent {intent}.", self._tickets())

        for text in _CONVERSATION:
            answer = await self.delegate(text=text, conversation_id="chat-1")
            why = f"{answer['turn']['move']}: {answer['turn']['reason']}"
            yield Step("A conversation follows its subject", text, answer, after=why)

    def _tickets(self) -> str:
        return f"Open tickets at helpdesk: {len(self.agents['helpdesk'].desk.tickets)}."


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
        tokens = {caller["id"]: secrets.token_hex(16) for caller in config["callers"]}
        for caller in config["callers"]:
            caller["token_sha256"] = hashlib.sha256(tokens[caller["id"]].encode()).hexdigest()
        (folder / "mesh.json").write_text(json.dumps(config))
        mesh = await stack.enter_async_context(
            running(folder / "mesh.json", folder / "mesh.db", port=port, log_level="error")
        )
        session = await stack.enter_async_context(aiohttp.ClientSession())
        yield Demo(mesh.url, agents, tokens, session, stack)
