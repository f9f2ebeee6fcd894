"""The drill's peers. They misbehave in spells, and note every execution."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from contextlib import suppress

import aiohttp
from aiohttp import web

from benchmarks import harness
from intentmesh.hosts.serve.server import bound

FAULTS = ("refuse", "fail", "hang", "reset", "drip")
SKILLS = [{"id": "charge"}, {"id": "look-up", "idempotent": True}]
PIECES = 12  # of a stream
POST_TRIES = 40


class Peers:
    """Each answers with its payload, which is the number of the call."""

    def __init__(self, rng, spell_s, healthy=("healthy",)):
        self.rng, self.spell_s = rng, spell_s
        self.runs, self.faults = Counter(), Counter()
        self.hedged = set()  # the calls that ran at two peers at once
        self.starts = defaultdict(list)  # by peer, the times at which it was called
        self.broken = set(FAULTS)
        # A bound socket keeps each port from other programs while its peer does not listen.
        self._reserved = {name: bound() for name in (*healthy, *FAULTS)}
        self.ports = {name: sock.getsockname()[1] for name, sock in self._reserved.items()}
        self._runners, self._running = {}, set()

    def entry(self, name, skills=SKILLS, **fields):
        return harness.trusted(name, f"http://127.0.0.1:{self.ports[name]}/", skills, **fields)

    def is_result_of(self, number, result):
        return result == number

    async def misbehave(self):
        try:
            while True:
                for name, port in self.ports.items():
                    listens = name != "refuse" or name not in self.broken
                    if listens and name not in self._runners:
                        self._runners[name] = await harness.listen(self._handler(name), port)
                    elif not listens and name in self._runners:
                        await self._runners.pop(name).cleanup()
                await asyncio.sleep(self.spell_s)
                self.broken = {name for name in FAULTS if self.rng.random() < 0.5}
        finally:
            for runner in self._runners.values():
                await runner.cleanup()
            for sock in self._reserved.values():
                sock.close()

    def _handler(self, name):
        async def handle(request):
            envelope = json.loads(await request.content.read())
            number = envelope["payload"]
            self.runs[number] += 1
            self.starts[name].append(time.monotonic())
            fault = name if name in self.broken and name != "refuse" else None
            self.faults[fault] += 1
            if number in self._running:
                self.hedged.add(number)
            self._running.add(number)
            try:
                return await self._answer(request, envelope, fault)
            finally:
                self._running.discard(number)

        return handle

    async def _answer(self, request, envelope, fault):
        if fault == "drip":
            response = web.StreamResponse()
            with suppress(ConnectionError):
                await response.prepare(request)
                while True:
                    await response.write(b" ")
                    await asyncio.sleep(0.1)
        await asyncio.sleep(3600 if fault == "hang" else self.rng.uniform(0, 0.02))
        if fault == "reset":
            request.transport.abort()
        body = {"status": "ok", "result": envelope["payload"]}
        return web.json_response(body, status=500 if fault == "fail" else 200)


class SlowPeers(Peers):
    """Each streams a text that differs for each execution, so that a mix of two would show.

    A stream may break or stall half way. Some work that is not repeatable ends after its deadline,
    on the same connection or with a posted result.
    """

    def __init__(self, rng, spell_s, timeout_s):
        super().__init__(rng, spell_s)
        self.texts = defaultdict(list)  # by call, the whole text of each execution
        self.late = set()  # the calls whose peer answered after the deadline
        self.posted = set()  # those whose posted result the mesh has taken
        self.posting = set()
        self.pick_mesh = None  # gives the address of a mesh process
        self._timeout_s = timeout_s

    def is_result_of(self, number, result):
        return result in self.texts[number]

    async def _answer(self, request, envelope, fault):
        number, rng = envelope["payload"], self.rng
        if fault == "fail" or (fault and rng.random() < 0.5):  # before any output
            return await super()._answer(request, envelope, fault)
        pieces = [f"{number}.{self.runs[number]}.{at}é🙂\n" for at in range(PIECES)]
        self.texts[number].append(text := "".join(pieces))
        answer = {"status": "ok", "result": text}
        if not fault and envelope["intent"] == "charge" and rng.random() < 0.1:
            return await self._answer_late(envelope, answer)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for at, piece in enumerate(pieces):
                if at == PIECES // 2:
                    await response.write(_event("progress", {"fraction": 0.5}))
                    if fault == "reset":
                        request.transport.abort()
                    await asyncio.sleep(3600 if fault else 0)
                await response.write(_event("delta", {"text": piece}))
                await asyncio.sleep(rng.uniform(0, 0.1))
            await response.write(_event("answer", answer))
        return response

    async def _answer_late(self, envelope, answer):
        number, delay_s = envelope["payload"], self.rng.uniform(0, 2 * self._timeout_s)
        if self.rng.random() < 0.5:
            await asyncio.sleep(self._timeout_s + 0.5)
            self.late.add(number)
            return web.json_response(answer)
        task = asyncio.create_task(self._post(envelope, answer, delay_s))
        self.posting.add(task)
        task.add_done_callback(self.posting.discard)
        return web.json_response({"status": "accepted"}, status=202)

    async def _post(self, envelope, answer, delay_s):
        await asyncio.sleep(delay_s)
        path = "/v1/results/" + envelope["reply_to"].rpartition("/")[2]
        async with aiohttp.ClientSession(headers=harness.AUTHORIZATION) as session:
            for _ in range(POST_TRIES):
                with suppress(aiohttp.ClientError):
                    async with session.post(self.pick_mesh() + path, json=answer) as reply:
                        if reply.ok and (await reply.json())["recorded"]:
                            self.posted.add(envelope["payload"])
                        if "Retry-After" not in reply.headers:
                            return
                await asyncio.sleep(1)


def _event(name, data):
    return f"event: {name}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n".encode()
