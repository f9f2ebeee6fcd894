"""A peer that a test feeds by hand, and a reader of the mesh's events."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiohttp import web

from tests.support.meshes import eventually
from tests.support.peers import RESET, ScriptedPeer, Seen

SSE = {"Accept": "text/event-stream"}
KEYED = {"intent": "work", "request_id": "r"}


class FedPeer(ScriptedPeer):
    """An envelope peer that streams what `say` gives it. `hang_ups` counts closed connections."""

    def __init__(self):
        super().__init__()
        self._events, self.hang_ups = asyncio.Queue(), 0

    def say(self, *texts):
        for text in texts:
            self.emit("delta", {"text": text})

    def emit(self, event, data):
        self._events.put_nowait(f"event: {event}\ndata: {json.dumps(data)}\n\n".encode())

    def finish(self, result="done", **fields):
        self.emit("answer", {"status": "ok", "result": result, **fields})

    def reset(self):
        self._events.put_nowait(RESET)

    async def was_hung_up_on(self):
        async def check():
            return self.hang_ups

        return await eventually(check)

    async def _handle(self, request):
        self.calls.append(Seen(request.path_qs, request.headers, await request.content.read()))
        self.arrived.set()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await response.prepare(request)
            while (event := await self._events.get()) is not RESET:
                await response.write(event)
                if event.startswith(b"event: answer"):
                    return response
        except asyncio.CancelledError:
            self.hang_ups += 1
            raise
        request.transport.abort()
        return response


class Heard(NamedTuple):
    id: int
    event: str
    data: Any


class Reader:
    def __init__(self, response):
        self.response, self._lines, self.heard = response, response.aiter_lines(), []

    @property
    def text(self):
        return "".join(each.data["text"] for each in self.heard if each.event == "delta")

    async def next(self):
        fields = {}
        while (line := await anext(self._lines)) or "data" not in fields:
            name, _, value = line.partition(": ")
            fields[name] = value
        self.heard.append(Heard(int(fields["id"]), fields["event"], json.loads(fields["data"])))
        assert len(self.heard) == 1 or self.heard[-2].id < self.heard[-1].id
        return self.heard[-1]

    async def until_text(self, text):
        while len(self.text) < len(text):
            await self.next()
        assert self.text == text

    async def answer(self):
        while (heard := await self.next()).event != "answer":
            pass
        assert [line async for line in self._lines if line] == []
        return heard.data


@asynccontextmanager
async def streamed(mesh, **envelope):
    body = {"intent": "work"} | envelope
    async with mesh.stream("POST", "/v1/delegate", json=body, headers=SSE) as response:
        yield Reader(response)


@asynccontextmanager
async def followed(mesh, request_id="r", after=None):
    headers = {} if after is None else {"Last-Event-ID": str(after)}
    async with mesh.stream("GET", f"/v1/delegations/{request_id}/events", headers=headers) as got:
        yield Reader(got)


async def outcome_with(mesh, status, request_id="r"):
    async def check():
        answer = await mesh.outcome(request_id)
        return answer if answer["status"] == status else None

    return await eventually(check)


def tries(answer):
    return [(attempt["peer"], attempt["outcome"]) for attempt in answer["attempts"]]


def count_writes(mesh, prefix):
    """A list that gains the key of each item that the mesh puts under `prefix`."""
    table, written = mesh.mesh.store.table, []
    put = table.put

    async def counted(item, **options):
        if item.key.pk.startswith(prefix):
            written.append(item.key)
        return await put(item, **options)

    table.put = counted
    return written
