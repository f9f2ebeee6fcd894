"""Agents for conversations, built with the official A2A SDK."""

from collections import defaultdict

from a2a.types import Part

from tests.support.a2a import rpc

FLIGHT, REFUND, WEATHER = "find me a flight to Paris", "refund invoice 12", "will it rain today"
SKILLS = {
    "flights": {"description": "Find and book flights", "examples": [FLIGHT, "book a flight"]},
    "refunds": {"description": "Refund an invoice", "examples": [REFUND, "I want my money back"]},
    "weather": {"examples": [WEATHER, "what is the weather in Rome"]},
    "small-talk": {"examples": ["tell me a joke"]},
}


def recalling():
    """Answer with all that was said in the context. Ask a question if the text ends in "..."."""
    heard = defaultdict(list)

    async def behaviour(context, task):
        heard[context.context_id].append(text := context.get_user_input())
        if text.endswith("..."):
            await task.requires_input(task.new_agent_message([Part(text="Which day?")]))
            return
        await task.add_artifact([Part(text=" / ".join(heard[context.context_id]))])
        await task.complete()

    return behaviour


def entry(id, at, *skills, protocol="a2a", **fields):
    offers = [{"id": skill, **SKILLS[skill]} for skill in skills]
    return {
        "id": id,
        "url": at.url,
        "protocol": protocol,
        "trust": "trusted",
        "effect": "read",
        "skills": offers,
        **fields,
    }


async def say(mesh, text, who=None, conversation_id="c", **envelope):
    reply = await mesh.delegate(who, text=text, conversation_id=conversation_id, **envelope)
    return reply.json()


async def send(mesh, message_id, *parts, **message):
    """Send over A2A, and return the task."""
    parts = [{"text": part} if isinstance(part, str) else {"data": part} for part in parts]
    message |= {"messageId": message_id, "role": "ROLE_USER", "parts": parts}
    reply = (await rpc(mesh, "SendMessage", {"message": message}, {"A2A-Version": "1.0"})).json()
    return reply["result"]["task"]
