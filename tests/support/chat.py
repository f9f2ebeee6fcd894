"""Chat Completions for tests: what a model's server sends, and the official client."""

import asyncio
import json

from aiohttp import web
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from tests.support.meshes import peer

USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
_HEAD = {"id": "chatcmpl-peer", "created": 1, "model": "small-1"}


def model_peer(id, at, skill="work", **fields):
    """The entry of an `openai` peer, which is left to have its default effect."""
    fields = {"protocol": "openai", "model": "small", "effect": None} | fields
    return peer(id, f"{at.url}v1", skill, **fields)


def completion(content="Hello there.", *, finish="stop", usage=USAGE, **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}}
    choices = [choice | {"finish_reason": finish}]
    return _HEAD | {"object": "chat.completion", "choices": choices, "usage": usage}


def chunk(finish=None, index=0, **delta):
    choices = [{"index": index, "delta": delta, "finish_reason": finish}]
    return _HEAD | {"object": "chat.completion.chunk", "choices": choices}


def usage_chunk(usage=USAGE):
    return chunk() | {"choices": [], "usage": usage}


def events(*items):
    """A stream. Each item is a chunk, an event's data as text, or an asyncio.Event to wait for."""

    async def body():
        for item in items:
            if isinstance(item, asyncio.Event):
                await item.wait()
            else:
                yield f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()

    return web.Response(body=body(), content_type="text/event-stream")


def says(*pieces, usage=USAGE):
    """A model that streams when it is asked to, and then reports usage only if asked."""

    def behaviour(seen):
        if not seen.json.get("stream"):
            return completion("".join(p for p in pieces if isinstance(p, str)), usage=usage)
        texts = [chunk(content=piece) if isinstance(piece, str) else piece for piece in pieces]
        wants_usage = usage and seen.json.get("stream_options", {}).get("include_usage")
        ending = [chunk("stop"), *[usage_chunk(usage)] * bool(wants_usage), "[DONE]"]
        return events(chunk(role="assistant", content=""), *texts, *ending)

    return behaviour


def official_client(url, key="unused", **options):
    http = DefaultAsyncHttpxClient(trust_env=False, verify=False)
    options = {"max_retries": 0} | options
    return AsyncOpenAI(base_url=f"{url}/v1", api_key=key, http_client=http, **options)


def user(content):
    return {"role": "user", "content": content}


async def reply_to(client, messages, *, model="auto", stream=False, **options):
    """The text of the reply. `messages` may be one user's text."""
    messages = [user(messages)] if isinstance(messages, str) else messages
    reply = await client.chat.completions.create(
        model=model, messages=messages, stream=stream, **options
    )
    if not stream:
        return reply.choices[0].message.content
    return "".join([c.choices[0].delta.content or "" async for c in reply if c.choices])


class Person:
    """Keeps a history and sends all of it, as a chat application does."""

    def __init__(self, *clients, **options):
        self.clients, self.options, self.messages = clients, options, []

    async def say(self, text, **options):
        """Each turn goes to the next of the clients."""
        client = self.clients[len(self.messages) // 2 % len(self.clients)]
        reply = await reply_to(client, [*self.messages, user(text)], **self.options | options)
        self.messages += [user(text), {"role": "assistant", "content": reply}]
        return reply
