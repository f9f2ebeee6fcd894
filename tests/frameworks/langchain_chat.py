"""LangChain's ChatOpenAI in a streamed conversation, across two mesh processes with one store."""

import itertools
import json

from conversations import SKILLS, TURNS, recalling_app
from langchain_client import mesh_model
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from processes import meshes, serving
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


@tool
def price(city: str) -> str:
    """The price of a flight."""
    return f"90 to {city}"


def _deltas(messages):
    """A model that calls `price` once, and then says its name and all that the user has said."""
    if not any(message["role"] == "tool" for message in messages):
        yield {"tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "price"}}]}
        for piece in ('{"city":', '"Paris"}'):
            yield {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
        return
    yield {"content": "travel: "}
    yield {"content": " / ".join(one["content"] for one in messages if one["role"] == "user")}


async def _completions(request):
    deltas = _deltas((await request.json())["messages"])
    chunks = [json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    lines = (f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])
    return StreamingResponse(lines, media_type="text/event-stream")


def _model_app(port):
    return Starlette(routes=[Route("/v1/chat/completions", _completions, methods=["POST"])])


async def _streamed(chat, messages):
    first, *rest = [chunk async for chunk in chat.astream(messages)]
    messages.append(reply := sum(rest, first))
    return reply


async def changes_subject(command):
    """Travel is a model that calls a tool, and billing is a real ADK agent."""
    async with serving(_model_app) as travel, serving(recalling_app("billing")) as billing:
        entries = {
            "travel": {"url": f"{travel}/v1", "protocol": "openai", "model": "small"},
            "billing": {"url": billing, "protocol": "a2a"},
        }
        peers = [
            {"id": name, "trust": "trusted", "skills": [SKILLS[name]], **entry}
            for name, entry in entries.items()
        ]
        async with meshes(command, peers, 2) as urls:
            chats = itertools.cycle(mesh_model(url).bind_tools([price]) for url in urls)
            messages, faults, heard = (
                [SystemMessage("Be brief.")],
                [],
                {"travel": [], "billing": []},
            )
            for name, text in TURNS:
                messages.append(HumanMessage(text))
                while (reply := await _streamed(next(chats), messages)).tool_calls:
                    messages += [price.invoke(call) for call in reply.tool_calls]
                heard[name].append(text)
                if reply.content != f"{name}: {' / '.join(heard[name])}":
                    faults.append(f"{text!r} got {reply.content!r}")
    if [one.content for one in messages if one.type == "tool"] != ["90 to Paris"]:
        faults.append("its tool did not run exactly once")
    return faults
