"""One class for each interface. Each does a feature as its users would, and checks the outcome.

A class has no method for a feature that its interface lacks.
"""

import asyncio
import subprocess

from pydantic_core import from_json, to_json

from benchmarks import harness
from benchmarks.harness import TOKEN
from benchmarks.interfaces import new_key
from benchmarks.interfaces.peer import REPLY
from intentmesh import AsyncClient, ConfirmationRequired

RISKY, WEATHER = "delete the invoice", "what is the weather in Oslo"
_EVENTS = {"Accept": "application/json, text/event-stream"}


def _words(count):
    return f"count={count}"


def _check_stream(raw, count):
    assert b"word%d " % (count - 1) in raw, raw[-300:]


class _Http:
    def __init__(self, session):
        self._session = session

    async def _post(self, path, body, headers=None):
        headers = {"Content-Type": "application/json", **(headers or {})}
        async with self._session.post(path, data=to_json(body), headers=headers) as response:
            return await response.read()

    def _rpc(self, path, method, headers=None, **params):
        return self._post(
            path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers
        )


class _Envelopes:
    """The interfaces that take an envelope's fields, and give an answer."""

    async def turn(self, name, text):
        answer = await self.delegate(text=text, conversation_id=name)
        assert answer["result"] == REPLY, answer

    async def confirm(self):
        asked = await self.delegate(text=RISKY)
        assert asked["status"] == "confirm", asked
        answer = await self.delegate(text="yes", follows=asked["request_id"])
        assert answer["status"] == "ok", answer

    async def job(self, payload):
        fields = {"respond_async": True, "wait_ms": 30_000}
        answer = await self.delegate(intent="weather", payload=payload, **fields)
        assert answer["status"] == "ok", answer


class Native(_Http, _Envelopes):
    async def delegate(self, **fields):
        return from_json(await self._post("/v1/delegate", {"idempotency_key": new_key(), **fields}))

    async def stream(self, count):
        body = {"intent": "weather", "text": _words(count), "idempotency_key": new_key()}
        _check_stream(
            await self._post("/v1/delegate", body, {"Accept": "text/event-stream"}), count
        )

    async def search(self, text):
        assert from_json(await self._post("/v1/search", {"text": text}))["skills"]


class Mcp(_Http, _Envelopes):
    def _call(self, name, arguments, headers=None, **params):
        headers = {"MCP-Protocol-Version": "2025-11-25", **(headers or {})}
        return self._rpc("/mcp", "tools/call", headers, name=name, arguments=arguments, **params)

    async def delegate(self, **fields):
        reply = await self._call("delegate", {"idempotency_key": new_key(), **fields})
        return from_json(reply)["result"]["structuredContent"]

    async def stream(self, count):
        fields = {"intent": "weather", "text": _words(count), "idempotency_key": new_key()}
        _check_stream(
            await self._call("delegate", fields, _EVENTS, _meta={"progressToken": 1}), count
        )

    async def search(self, text):
        reply = await self._call("search", {"query": text})
        assert from_json(reply)["result"]["structuredContent"]["skills"]


class A2a(_Http):
    def _send(self, part, method="SendMessage", params=None, **ids):
        message = {"messageId": new_key(), "role": "ROLE_USER", "parts": [part], **ids}
        return self._rpc("/a2a", method, message=message, **params or {})

    async def _task(self, part, **more):
        return from_json(await self._send(part, **more))["result"]["task"]

    async def stream(self, count):
        params = {"metadata": {"intent": "weather"}}
        _check_stream(
            await self._send({"text": _words(count)}, "SendStreamingMessage", params), count
        )

    async def turn(self, name, text):
        task = await self._task({"text": text}, contextId=name)
        assert task["artifacts"][0]["parts"][0]["text"] == REPLY, task

    async def confirm(self):
        asked = await self._task({"text": RISKY})
        task = await self._task({"text": "yes"}, taskId=asked["id"])
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task

    async def job(self, payload):
        params = {"metadata": {"intent": "weather"}, "configuration": {"returnImmediately": True}}
        task = await self._task({"data": payload}, params=params)
        while task["status"]["state"] in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"):
            await asyncio.sleep(0.002)
            task = from_json(await self._rpc("/a2a", "GetTask", id=task["id"]))["result"]
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task


class Chat(_Http):
    def __init__(self, session):
        super().__init__(session)
        self._histories = {}

    async def _say(self, messages, text, person):
        messages.append({"role": "user", "content": text})
        body = {"model": "auto", "messages": messages, "user": person}
        reply = from_json(await self._post("/v1/chat/completions", body))
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        return messages[-1]["content"]

    async def stream(self, count):
        body = {"model": "weather", "messages": [{"role": "user", "content": _words(count)}]}
        _check_stream(await self._post("/v1/chat/completions", body | {"stream": True}), count)

    async def turn(self, name, text):
        assert await self._say(self._histories.setdefault(name, []), text, name) == REPLY

    async def confirm(self):
        messages, person = [], new_key()
        assert await self._say(messages, RISKY, person) != REPLY
        assert await self._say(messages, "yes", person) == REPLY


class Sdk:
    def __init__(self, client: AsyncClient):
        self._client = client

    async def stream(self, count):
        pieces = [piece async for piece in self._client.stream("weather", text=_words(count))]
        _check_stream("".join(pieces).encode(), count)

    async def turn(self, name, text):
        assert (await self._client.delegate(text=text, conversation_id=name)).result == REPLY

    async def confirm(self):
        try:
            await self._client.delegate(text=RISKY)
        except ConfirmationRequired as asked:
            await self._client.delegate(text="yes", follows=asked.answer.request_id)
        else:
            raise AssertionError("It ran unconfirmed.")

    async def search(self, text):
        assert await self._client.search(text)

    async def job(self, payload):
        await self._client.wait(await self._client.submit("weather", payload))


class CommandLine(_Envelopes):
    def __init__(self, url):
        self._options = ["--url", url, "--token", TOKEN]

    def _run(self, *arguments, given=b""):
        command = [harness.INTENTMESH, *arguments, *self._options]
        return subprocess.run(command, input=given, capture_output=True).stdout

    async def delegate(self, **fields):
        return from_json(self._run("delegate", "--json", "-f", "-", given=to_json(fields)))

    async def stream(self, count):
        _check_stream(self._run("delegate", "-i", "weather", _words(count)), count)

    async def search(self, text):
        assert from_json(self._run("search", "--json", text))["skills"]
