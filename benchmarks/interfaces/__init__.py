"""Time each feature through each interface. This module has what the parts share."""

import subprocess
import time
import uuid
from contextlib import asynccontextmanager

from benchmarks import harness
from benchmarks.harness import CALLER, MEASURED


def new_key():
    return uuid.uuid4().hex


@asynccontextmanager
async def mesh_on(folder, peers):
    port, began = harness.free_port(), time.perf_counter()
    command = harness.serve_command(
        folder, port, callers=[CALLER | {"role": "operator"}], peers=peers
    )
    with harness.process(command, cores=MEASURED) as server:
        await harness.until_listening(port, 600)
        server.port, server.ready_s = port, time.perf_counter() - began
        yield server


async def ok(connection, path, body, size=0):
    status, reply = await connection.send(path, body)
    assert status == 200 and len(reply) > size, (path, status, reply[:300])
    return reply


def native(connection, size=0, **envelope):
    return ok(connection, "/v1/delegate", {"idempotency_key": new_key(), **envelope}, size)


async def run(command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def made_up_skills(count, rng):
    """Each has five examples, of common words and a few of its own."""
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(3, 9))) for _ in range(30_000)]
    for number in range(count):
        own = rng.sample(words, 6)
        texts = [" ".join(rng.sample(words[:200], 5) + rng.sample(own, 3)) for _ in range(6)]
        yield {"id": f"skill-{number}", "description": texts[0], "examples": texts[1:]}
