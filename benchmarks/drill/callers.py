"""The drill's callers. Odd calls are repeatable, and two in twenty are jobs."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import aclosing, suppress

import aiohttp

from benchmarks.drill.peers import SKILLS
from intentmesh.net.exchange import HttpFailure
from intentmesh.net.sse import read_events

PATIENCE_S = 180
UNREACHABLE = {"status": "unreachable"}


def is_job(number):
    return number % 20 < 2


def is_repeatable(number):
    return number % 2 == 1


def code_of(answer):
    return (answer.get("error") or {}).get("code")


def is_pending(answer):
    waiting = answer["status"] in ("accepted", "in_progress", "unreachable")
    return waiting or code_of(answer) == "store_unavailable"


def ending_of(answer):
    if answer["status"] == "cancelled" and not answer["started"]:
        return "cancelled_unsent"
    return code if (code := code_of(answer)) in ("no_delegation", "internal") else answer["status"]


class Callers:
    def __init__(self, session, urls, peers, rng, timeout_ms):
        self.session, self.urls, self.peers, self.rng = session, urls, peers, rng
        self.timeout_ms = timeout_ms
        self.endings, self.resent, self.accepted = {}, set(), set()
        self.unknown = {}  # the answers with that status
        self.counts = Counter()
        self.wrong = []  # a sentence for each broken promise

    async def ask(self, path, body=None, method=None):
        url, method = self.rng.choice(self.urls) + path, method or ("POST" if body else "GET")
        try:
            async with self.session.request(method, url, json=body) as reply:
                return await self._json_of(reply)
        except aiohttp.ClientError:
            return UNREACHABLE

    async def _json_of(self, reply):
        data = await reply.json()
        return data if reply.ok or "status" in data else UNREACHABLE  # a gateway's own error

    def body(self, number):
        skill, timeout_ms = SKILLS[is_repeatable(number)], self.timeout_ms * (1 + is_job(number))
        body = {"intent": skill["id"], "payload": number, "request_id": str(number)}
        return body | {"respond_async": is_job(number), "timeout_ms": timeout_ms}

    async def work(self, numbers):
        for number in numbers:
            try:
                async with asyncio.timeout(PATIENCE_S):
                    self.endings[number] = ending_of(await self._call(number))
            except TimeoutError:
                self.endings[number] = "no_outcome"
            if number % 5000 == 4999:
                print(f"{number + 1:,} calls", file=sys.stderr)

    async def _call(self, number):
        """Work that did not run, or is repeatable and failed, is sent up to twice more."""
        for tries_left in (2, 1, 0):
            answer = await self.outcome(number)
            may_resend = ("timeout", "no_route", is_repeatable(number) and "error")
            if not tries_left or answer["status"] not in may_resend:
                break
            self.resent.add(number)
            await asyncio.sleep(0.1)
        if answer["status"] == "unknown":
            self.unknown[number] = answer
        if answer["status"] == "ok" and not self.peers.is_result_of(number, answer["result"]):
            self.wrong.append(f"{number} got a result that is not its own: {answer}")
        return answer

    async def outcome(self, number):
        """Send until the call is accepted, and then poll until it has an outcome."""
        is_accepted = False
        while is_pending(
            answer := await (
                self.ask(f"/v1/delegations/{number}")
                if is_accepted
                else self.ask("/v1/delegate", self.body(number))
            )
        ):
            if answer["status"] == "accepted":
                is_accepted = True
                self.accepted.add(number)
            await asyncio.sleep(0.1)
        return answer

    async def look_up(self, number):
        while is_pending(answer := await self.ask(f"/v1/delegations/{number}")):
            await asyncio.sleep(0.2)
        return answer


class StreamingCallers(Callers):
    """Two in three follow their call's events. They hang up at random, and go on at any process.

    One in ten of those cancels at some point, through any process.
    """

    async def outcome(self, number):
        if number % 3 == 0:
            return await super().outcome(number)
        reading = _Reading(cancel_after=self.rng.randint(1, 6) if self.rng.random() < 0.1 else None)
        if is_job(number) and reading.cancel_after:  # perhaps before a worker has taken it
            answer = await self.ask("/v1/delegate", self.body(number))
            if answer["status"] == "accepted":
                reading.is_known = True
                await self._cancel(number, reading)
        while is_pending(answer := await self._read(number, reading)):
            self.counts["reconnects"] += reading.is_known
            await asyncio.sleep(self.rng.uniform(0, 0.2))
        self.counts["streams"] += 1
        self._check(number, reading, answer)
        return answer

    async def _read(self, number, reading):
        """Read on one connection, until the answer or until either side hangs up."""
        url, headers = self.rng.choice(self.urls), {"Accept": "text/event-stream"}
        if reading.is_known:
            headers["Last-Event-ID"] = str(reading.last_id)
            request = self.session.get(f"{url}/v1/delegations/{number}/events", headers=headers)
        else:
            body = self.body(number)
            request = self.session.post(f"{url}/v1/delegate", json=body, headers=headers)
        with suppress(aiohttp.ClientError, HttpFailure):
            async with request as reply:
                if reply.content_type != "text/event-stream":
                    return await self._json_of(reply)
                async with aclosing(read_events(reply.content.iter_any())) as events:
                    async for name, data, id in events:
                        reading.take(name, json.loads(data), int(id))
                        if name == "answer":
                            return json.loads(data)
                        if reading.events == reading.cancel_after:
                            await self._cancel(number, reading)
                        if self.rng.random() < 0.1:
                            break
        return UNREACHABLE

    async def _cancel(self, number, reading):
        reading.cancel_after = None
        answer = await self.ask(f"/v1/delegations/{number}/cancel", method="POST")
        reading.is_cancelled = answer["status"] == "cancelled"
        self.counts["cancels"] += reading.is_cancelled

    def _check(self, number, reading, answer):
        text, status = reading.text, answer["status"]
        if text and not any(whole.startswith(text) for whole in self.peers.texts[number]):
            self.wrong.append(f"{number} has a gap or a repeat: {text!r}")
        if text and status == "ok" and text != answer["result"]:
            self.wrong.append(f"{number} ended ok with other text than its result: {text!r}")
        if not reading.have_ids_risen:
            self.wrong.append(f"{number} had event ids that did not rise.")
        if reading.is_cancelled and status != "cancelled":
            self.wrong.append(f"{number} was cancelled, but ended as {answer}")


class _Reading:
    """What one caller has read of one delegation, over all of its connections."""

    def __init__(self, cancel_after):
        self.cancel_after, self.is_cancelled = cancel_after, False
        self.text, self.events, self.last_id, self.have_ids_risen = "", 0, 0, True
        self.is_known = False  # the mesh has shown that it has the delegation

    def take(self, name, data, id):
        self.have_ids_risen &= id > self.last_id
        self.events, self.last_id = self.events + 1, id
        self.is_known |= name != "answer" or data["status"] in ("accepted", "in_progress")
        if name == "delta":
            self.text += data["text"]
