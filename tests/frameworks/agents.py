"""The examples' agents in each of their ways to stream, and clients that note what they see."""

import asyncio
from functools import partial
from typing import NamedTuple

import adk_agent
import httpx
import scripted_model
import strands_agent
from adk_client import remote_agent
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.runners import InMemoryRunner
from google.genai import types
from strands.agent.a2a_agent import A2AAgent
from strands.multiagent.a2a import A2AServer

WHOLE = "".join(scripted_model.WORDS)
GIVE_UP_S = 20


class Script:
    """The model writes its second token only once the client has seen the first."""

    first_seen = asyncio.Event()
    was_live = False

    @classmethod
    async def words(cls):
        first, *others = scripted_model.WORDS
        cls.first_seen.clear()
        yield first
        done, _ = await asyncio.wait(
            [asyncio.create_task(cls.first_seen.wait())], timeout=GIVE_UP_S
        )
        cls.was_live = bool(done)
        for word in others:
            yield word

    @classmethod
    def saw(cls, text):
        if scripted_model.WORDS[0] in text:
            cls.first_seen.set()


def model_app(port):
    """The examples' model, paced by `Script`. Their agents are pointed at it."""
    scripted_model.words = Script.words
    adk_agent.MODEL_URL = strands_agent.MODEL_URL = f"http://127.0.0.1:{port}/v1"
    return scripted_model.app


class Seen(NamedTuple):
    pieces: list[str]  # the text of each event, as it came
    final: str  # what the client takes for the answer


def adk_content(text, role="model"):
    return types.Content(role=role, parts=[types.Part(text=text)])


def adk_app(port, *, chunks, model=None):
    """With `chunks` the tokens are an artifact's. Otherwise they are status messages."""
    agent = adk_agent.make_agent()
    agent.model = model or agent.model
    executor = partial(adk_agent.streaming_executor, as_artifact=chunks)
    return to_a2a(agent, host="127.0.0.1", port=port, agent_executor_factory=executor)


async def adk_client(url):
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        runner = InMemoryRunner(remote_agent(url, http))
        ids = {"app_name": runner.app_name, "user_id": "user"}
        session = await runner.session_service.create_session(**ids)
        pieces, asked = [], adk_content("Tell a story", "user")
        async for event in runner.run_async(
            user_id="user", session_id=session.id, new_message=asked
        ):
            assert not event.error_message, event.error_message
            if text := adk_text(event):
                pieces.append(text)
                Script.saw(text)
        kept = await runner.session_service.get_session(**ids, session_id=session.id)
        return Seen(pieces, [text for text in map(adk_text, kept.events) if text][-1])


def adk_text(event):
    return "".join(part.text or "" for part in event.content.parts) if event.content else ""


def strands_app(port, *, chunks):
    """With `chunks` the tokens are an artifact's. By default they are status messages."""
    factory = strands_agent.make_agent
    server = A2AServer(agent_factory=factory, port=port, enable_a2a_compliant_streaming=chunks)
    return server.to_starlette_app()


async def strands_client(url):
    pieces = []
    async for event in A2AAgent(url).stream_async("Tell a story"):
        if "result" in event:
            blocks = event["result"].message["content"]
            return Seen(pieces, "".join(block["text"] for block in blocks))
        _, update = event["event"]
        holder = getattr(update, "artifact", None) or (update and update.status.message)
        if holder and (text := "".join(part.root.text for part in holder.parts)):
            pieces.append(text)
            Script.saw(text)
    raise AssertionError("The client gave no result.")
