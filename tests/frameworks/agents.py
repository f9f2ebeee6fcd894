"""Real ADK and Strands agents and clients. Only the model is scripted."""

import asyncio
from typing import NamedTuple

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.a2a.converters.request_converter import convert_a2a_request_to_agent_run_request
from google.adk.a2a.executor.a2a_agent_executor import A2aAgentExecutor
from google.adk.a2a.executor.config import A2aAgentExecutorConfig
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types
from strands import Agent
from strands.agent.a2a_agent import A2AAgent
from strands.models import Model
from strands.multiagent.a2a import A2AServer

TOKENS = ["Once", " upon", " a", " time."]
WHOLE = "".join(TOKENS)
GIVE_UP_S = 20


class Script:
    """The model writes its second token only once the client has seen the first."""

    first_seen = asyncio.Event()
    was_live = False

    @classmethod
    async def tokens(cls):
        cls.first_seen.clear()
        yield TOKENS[0]
        done, _ = await asyncio.wait(
            [asyncio.create_task(cls.first_seen.wait())], timeout=GIVE_UP_S
        )
        cls.was_live = bool(done)
        for token in TOKENS[1:]:
            yield token

    @classmethod
    def saw(cls, text):
        if TOKENS[0] in text:
            cls.first_seen.set()


class Seen(NamedTuple):
    pieces: list[str]  # the text of each event, as it came
    final: str  # what the client takes for the answer


def adk_content(text, role="model"):
    return types.Content(role=role, parts=[types.Part(text=text)])


class AdkModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        async for token in Script.tokens():
            yield LlmResponse(content=adk_content(token), partial=True)
        yield LlmResponse(content=adk_content(WHOLE))


def adk_app(port, *, chunks, model=None):
    """With `chunks` the tokens are an artifact's. By default ADK sends them as status messages."""

    def streaming_request(*args):
        request = convert_a2a_request_to_agent_run_request(*args)
        request.run_config.streaming_mode = StreamingMode.SSE
        return request

    def executor(runner):
        config = A2aAgentExecutorConfig(request_converter=streaming_request)
        return A2aAgentExecutor(runner=runner, config=config, force_new_version=chunks)

    model = model or AdkModel(model="scripted")
    agent = LlmAgent(name="teller", description="Tells a story", model=model)
    return to_a2a(agent, host="127.0.0.1", port=port, agent_executor_factory=executor)


async def adk_client(url):
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        remote = RemoteA2aAgent(
            name="remote",
            agent_card=f"{url}/.well-known/agent-card.json",
            a2a_client_factory=ClientFactory(ClientConfig(httpx_client=http, streaming=True)),
        )
        runner = InMemoryRunner(remote)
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


class StrandsModel(Model):
    def update_config(self, **config):
        raise NotImplementedError

    def get_config(self):
        return {}

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    async def stream(self, *args, **kwargs):
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockStart": {"start": {}}}
        async for token in Script.tokens():
            yield {"contentBlockDelta": {"delta": {"text": token}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def strands_app(port, *, chunks):
    """With `chunks` the tokens are an artifact's. By default they are status messages."""

    def agent(context_id):
        return Agent(
            StrandsModel(), name="teller", description="Tells a story", callback_handler=None
        )

    server = A2AServer(agent_factory=agent, port=port, enable_a2a_compliant_streaming=chunks)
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
