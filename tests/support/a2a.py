"""A2A for tests: peers and a caller built with the official SDK, and plain JSON-RPC."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_part, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Message, Part, Role, SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from intentmesh.hosts.serve.server import listening


async def echo(context, task):
    await task.add_artifact(list(context.message.parts))
    await task.complete()


def fail(words):
    async def behaviour(context, task):
        await task.failed(task.new_agent_message([Part(text=words)]))

    return behaviour


async def hang(context, task):
    await task.start_work()
    await asyncio.Event().wait()


def write(*chunks, before_last=None):
    """Stream an artifact in chunks. `before_last` is an event that the last one waits for."""

    async def behaviour(context, task):
        await task.start_work(task.new_agent_message([Part(text="thinking")]))
        for place, chunk in enumerate(chunks):
            is_last = place == len(chunks) - 1
            if is_last and before_last:
                await before_last.wait()
            await task.add_artifact([Part(text=chunk)], "a", append=place > 0, last_chunk=is_last)
        await task.complete()

    return behaviour


async def ask_then_book(context, task):
    """Ask a question, and finish once it is answered."""
    if context.get_user_input().startswith("book"):
        await task.requires_input(task.new_agent_message([Part(text="Which day?")]))
    else:
        await task.add_artifact([Part(text=f"booked for {context.get_user_input()}")])
        await task.complete()


class SdkPeer(AgentExecutor):
    """`behaviour(context, task)` gets the SDK's RequestContext and a TaskUpdater."""

    def __init__(self, behaviour):
        self.behaviour = behaviour
        self.calls = []  # the RequestContext of each run
        self.arrived = asyncio.Event()
        self.cancelled = asyncio.Event()
        self.url = None

    @property
    def messages(self):
        return [MessageToDict(context.message) for context in self.calls]

    async def execute(self, context, event_queue):
        self.calls.append(context)
        self.arrived.set()
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self.behaviour(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def sdk_peer(behaviour=echo, *, version="1.0", skill="work", streaming=False):
    """An agent on a real socket. Its card offers `skill`, in `version` only."""
    peer, app = SdkPeer(behaviour), Starlette()
    async with listening(app) as url:
        interface = {"url": f"{url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": version}
        card = {
            "name": "SDK agent",
            "description": "An agent built with the official SDK",
            "version": "1",
            "supportedInterfaces": [interface],
            "capabilities": {"streaming": streaming},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": skill, "name": skill, "description": skill, "tags": [skill]}],
        }
        card = ParseDict(card, AgentCard())
        handler = DefaultRequestHandler(peer, InMemoryTaskStore(), card)
        app.router.routes += create_agent_card_routes(card)
        app.router.routes += create_jsonrpc_routes(handler, "/rpc", None, version == "0.3")
        peer.url = url
        try:
            yield peer
        finally:
            await handler.aclose()


@asynccontextmanager
async def sdk_client(url, *, version="1.0", headers=None, polling=False, streaming=False):
    """The official client, set up from the mesh's card."""
    async with httpx.AsyncClient(
        headers=headers, trust_env=False, timeout=60, verify=False
    ) as http:
        config = ClientConfig(httpx_client=http, polling=polling, streaming=streaming)
        if version == "1.0":
            yield await create_client(url, config)
            return
        card = ParseDict((await http.get(f"{url}/.well-known/agent-card.json")).json(), AgentCard())
        del card.supported_interfaces[0]  # or the client would choose 1.0
        yield await create_client(card, config)


async def sdk_send(client, *parts, metadata=None, **fields):
    """Send text or Parts. Returns the task or message as JSON of 1.0."""
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    fields.setdefault("message_id", uuid.uuid4().hex)
    message = Message(role=Role.ROLE_USER, parts=parts, **fields)
    request = SendMessageRequest(message=message, metadata=metadata)
    [event] = [MessageToDict(event) async for event in client.send_message(request)]
    return event.get("task") or event["message"]


class Delegated(NamedTuple):
    state: str  # of the task
    result: Any  # the text or data of its first artifact
    answer: dict  # the mesh's own answer, without the result: status, error, replayed, ...


async def delegate_over_a2a(
    url, *, text=None, payload=None, version="1.0", headers=None, **options
):
    """Delegate with the official client. `options` are an envelope's fields, such as `intent`."""
    parts = ([text] if text else []) + ([] if payload is None else [new_data_part(payload)])
    async with sdk_client(url, version=version, headers=headers) as client:
        task = await sdk_send(client, *parts, metadata=options)
    first = task["artifacts"][0]["parts"][0] if "artifacts" in task else {}
    # A reply is a bare message only if the peer's was.
    first = task["parts"][0] if "parts" in task else first
    state = task["status"].get("state", "TASK_STATE_UNSPECIFIED") if "status" in task else "message"
    return Delegated(state, first.get("text", first.get("data")), task["metadata"]["intentmesh"])


async def rpc(client, method, params, headers=None):
    """One JSON-RPC call to a mesh's Client. Returns the whole response."""
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    return await client.post("/a2a", json=body, headers=headers)
