"""A mesh for tests: in this process with a clock that can be moved, or as a process of its own."""

import asyncio
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import httpx

from intentmesh.delegation.jobs import work
from intentmesh.ports.runtime import Clock, Telemetry


def token_of(caller_id):
    return f"token-of-{caller_id}"


def caller(id, **fields):
    return {"id": id, "token_sha256": hashlib.sha256(token_of(id).encode()).hexdigest(), **fields}


def as_caller(id):
    return {"Authorization": f"Bearer {token_of(id)}"}


def peer(id, at, skill="work", *, cost_usd=0, idempotent=False, quality=None, **fields):
    """A trusted peer's entry with one skill, which only reads. `at` is a ScriptedPeer or a URL."""
    offer = {"id": skill, "cost_usd": cost_usd, "idempotent": idempotent}
    offer |= {} if quality is None else {"quality": quality}
    url = getattr(at, "url", at)
    return {"id": id, "url": url, "trust": "trusted", "effect": "read", "skills": [offer], **fields}


class MovableClock(Clock):
    """Real time, plus however far a test has moved it."""

    def __init__(self):
        self.offset = 0.0

    def now(self):
        return time.time() + self.offset

    def advance(self, seconds):
        self.offset += seconds


class RecordedTelemetry(Telemetry):
    def __init__(self):
        self.logs, self.counts, self.events = [], [], []

    def log(self, event, *, level="info", **fields):
        self.logs.append({"event": event, "level": level, **fields})

    def count(self, metric, value=1, **labels):
        self.counts.append((metric, value, labels))

    async def announce(self, event, **detail):
        self.events.append({"event": event, **detail})


class Client(httpx.AsyncClient):
    """An HTTP client for one mesh. `who` names a caller made with `caller`."""

    def __init__(self, url):
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        super().__init__(base_url=url, timeout=60, trust_env=False, limits=limits, verify=False)
        self.url = url

    async def delegate(self, who=None, headers=None, **envelope):
        return await self._send_envelope("/v1/delegate", who, headers, envelope)

    async def route(self, who=None, headers=None, **envelope):
        return await self._send_envelope("/v1/route", who, headers, envelope)

    async def _send_envelope(self, path, who, headers, envelope):
        if "text" not in envelope:
            envelope.setdefault("intent", "work")
        headers = (as_caller(who) if who else {}) | (headers or {})
        return await self.post(path, json=envelope, headers=headers)

    async def outcome(self, request_id, who=None):
        headers = as_caller(who) if who else {}
        return (await self.get(f"/v1/delegations/{request_id}", headers=headers)).json()


async def run_jobs(mesh):
    """Handle every queue message that is due, as a worker would. Returns how many there were."""
    count = 0
    while messages := await mesh.store.queue.receive(limit=10, hide_s=30):
        for message in messages:
            await work(mesh, message.body)
            await mesh.store.queue.acknowledge(message)
            count += 1
    return count


async def crash(mesh):
    """End the work that an instance is running as its death would: with nothing more recorded."""
    tasks = mesh.runs.tasks
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def eventually(check, seconds=30):
    """Poll an async function until it gives something true, and return that."""
    async with asyncio.timeout(seconds):
        while not (value := await check()):
            await asyncio.sleep(0.05)
    return value


class MeshProcess:
    """`intentmesh serve`, as a user runs it. Its log goes to `self.log`."""

    def __init__(self, config: Path, state: Path, log: Path, env=None):
        self.config, self.state, self.log, self.env = config, state, log, env or {}
        self.process = self.client = None

    async def start(self):
        command = Path(sys.executable).with_name("intentmesh")
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(command, "serve", "--json", "--port", "0"),
                *("--config", self.config, "--state", self.state),
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=os.environ | self.env,
            )
        line = await self.process.stdout.readline()
        assert line, self.log.read_text()
        self.url = json.loads(line)["url"]
        self.client = Client(self.url)
        return self

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        await self.client.aclose()
