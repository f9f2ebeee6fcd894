"""Real ADK agents and ADK's client in conversations, across two mesh processes with one store."""

import asyncio
import itertools
from functools import partial

import httpx
from adk_client import remote_agent
from agents import adk_app, adk_content, adk_text
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai import types
from processes import meshes, serving

SKILLS = {
    "travel": {"id": "flights", "examples": ["find me a flight to Paris", "book a flight"]},
    "billing": {"id": "refunds", "examples": ["refund invoice 12", "I want my money back"]},
}
TURNS = [
    ("travel", "find me a flight to Paris"),
    ("travel", "yes, the second one"),
    ("billing", "refund invoice 12"),
    ("travel", "now book a flight to Rome"),
    ("billing", "refund invoice 13"),
]


class Recalling(BaseLlm):
    """Says its name, and everything that the user has said in its session."""

    async def generate_content_async(self, llm_request, stream=False):
        heard = [each.parts[0].text for each in llm_request.contents if each.role == "user"]
        tokens = [f"{self.model}: ", " / ".join(heard)]
        for token in tokens:
            yield LlmResponse(content=adk_content(token), partial=True)
            await asyncio.sleep(0.1)
        yield LlmResponse(content=adk_content("".join(tokens)))


class Refunding(BaseLlm):
    """Calls `refund`, and then says what came of it."""

    async def generate_content_async(self, llm_request, stream=False):
        if done := llm_request.contents[-1].parts[0].function_response:
            yield LlmResponse(content=adk_content(str(done.response)))
            return
        call = types.Part(function_call=types.FunctionCall(name="refund", args={"invoice": 12}))
        yield LlmResponse(content=types.Content(role="model", parts=[call]))


def recalling_app(name):
    return partial(adk_app, chunks=True, model=Recalling(model=name))


def _entry(name, url):
    return {"id": name, "url": url, "protocol": "a2a", "trust": "trusted", "skills": [SKILLS[name]]}


class Alternating(httpx.AsyncHTTPTransport):
    """A load balancer: each message goes to the next mesh process."""

    def __init__(self, urls):
        super().__init__()
        self._ports = itertools.cycle(httpx.URL(url).port for url in urls)
        self.streamed_from = []

    async def handle_async_request(self, request):
        if request.method == "POST":
            request.url = request.url.copy_with(port=next(self._ports))
        response = await super().handle_async_request(request)
        if response.headers["content-type"].startswith("text/event-stream"):
            self.streamed_from.append(request.url.port)
        return response


async def changes_subject(command):
    async with (
        serving(recalling_app("travel")) as travel,
        serving(recalling_app("billing")) as billing,
        meshes(command, [_entry("travel", travel), _entry("billing", billing)], 2) as urls,
        httpx.AsyncClient(transport=(balancer := Alternating(urls)), timeout=60) as http,
    ):
        runner = InMemoryRunner(remote_agent(f"{urls[0]}/a2a", http))
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        faults, heard = [], {name: [] for name in SKILLS}
        for name, text in TURNS:
            said = adk_content(text, "user")
            events = runner.run_async(user_id="u", session_id=session.id, new_message=said)
            replies = [adk_text(event) or event.error_message async for event in events]
            heard[name].append(text)
            was_streamed = f"{name}: " in replies
            if replies[-1] != f"{name}: {' / '.join(heard[name])}" or not was_streamed:
                faults.append(f"{text!r} got {replies}")
    if len(balancer.streamed_from) != len(TURNS) or len(set(balancer.streamed_from)) != 2:
        faults.append(f"the streams came from {balancer.streamed_from}")
    return faults


async def confirms_a_tool(command):
    refunded, faults = [], []

    def refund(invoice: int) -> str:
        """Refund an invoice."""
        refunded.append(invoice)
        return "refunded"

    tools = [FunctionTool(refund, require_confirmation=True)]
    agent = LlmAgent(name="billing", model=Refunding(model="scripted"), tools=tools)
    answers = [
        ([{"text": "yes"}], [12]),
        ([{"payload": {"confirmed": True}}], [12]),
        ([{"text": "no"}], []),
        ([{"payload": {"confirmed": False}}], []),
        ([{"text": "perhaps"}, {"text": "yes"}], [12]),
    ]
    async with (
        serving(lambda port: to_a2a(agent, host="127.0.0.1", port=port)) as billing,
        meshes(command, [_entry("billing", billing)]) as [url],
        httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http,
    ):

        async def delegate(**envelope):
            return (await http.post("/v1/delegate", json=envelope)).json()

        for number, (turns, expected) in enumerate(answers):
            for link in ({"follows": f"r-{number}"}, {"conversation_id": f"c-{number}"}):
                refunded.clear()
                first = {"request_id": link["follows"]} if "follows" in link else link
                asked = await delegate(text="refund invoice 12", **first)
                for turn in turns:
                    ran_early, answer = bool(refunded), await delegate(**turn, **link)
                is_clear = "Run refund with" in asked["result"]["question"]
                is_done = answer["status"] == "ok" and isinstance(answer["result"], str)
                if ran_early or refunded != expected or not (is_clear and is_done):
                    faults.append(f"{turns} with {link} refunded {refunded}: {asked} {answer}")
    return faults
