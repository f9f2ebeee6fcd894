"""Each built function on small and large payloads, catalogues and tables.

    make emulated-build && python -m benchmarks.lambda_sizes

The store is MiniStack, in a process of its own. An emulator's waits say nothing of AWS, so the
figures are the function's own CPU time and memory, its AWS calls and the items that they read.
"Cold" runs from the start of the process to its first answer. "Warm" is the median of the calls
that follow, each with its one-second caches stale.
"""

import argparse
import asyncio
import base64
import json
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random

from benchmarks import harness
from benchmarks.harness import trusted
from benchmarks.interfaces import made_up_skills, new_key
from benchmarks.lambda_instance import Instance
from intentmesh.admin.rollup import roll_up
from tests.aws.emulator import ministack
from tests.aws.functions import api_event, apply, health_event, sqs_event, stack_settings
from tests.aws.records import copy_record
from tests.aws.samples import sample
from tests.support.aws import Resources
from tests.support.meshes import caller

WARM_CALLS = 3
STALE_S = 1.1
COSTS = "Cold ms / warm ms / peak MB / warm AWS calls"
CALLERS = [caller("planner"), caller("ops", role="operator")]


class Stack:
    """A fresh store, with a catalogue of ten skills to a peer, and one that they share."""

    def __init__(self, url, log, skills=10):
        self.url, self.log, self.rng = url, log, Random(skills)
        self.aws = Resources.create()
        self.settings = stack_settings(self.aws)
        self.skills = list(made_up_skills(skills, self.rng))
        peers = [
            trusted(f"p{n}", url, [*self.skills[n : n + 10], {"id": "shared"}])
            for n in range(0, skills, 10)
        ]
        self.config = {"peers": peers, "callers": CALLERS}
        self._jobs = []

    async def start(self):
        await apply(self.settings, self.config)
        return self

    def intent(self):
        return self.rng.choice(self.skills)["id"]

    def text(self):
        return self.rng.choice(self.rng.choice(self.skills)["examples"])

    def job(self):
        self._jobs = self._jobs or self.aws.take_messages()
        return sqs_event(self._jobs.pop())

    async def run(self, name, event, warm_calls=WARM_CALLS):
        """A new instance's first call, and the warm call of median CPU time."""
        async with Instance(name.partition(":")[0], self.settings, self.log) as instance:
            cold, *warm = [
                await instance.invoke(event(), later_s=STALE_S) for _ in range(1 + warm_calls)
            ]
        return cold, statistics.median_low(warm)._replace(peak_mb=warm[-1].peak_mb)


def get(path, who="ops"):
    return lambda: api_event("GET", path, who)


def post(path, **body):
    return api_event("POST", path, "planner", body)


def delegate(**envelope):
    return post("/v1/delegate", **{"idempotency_key": new_key()} | envelope)


def rpc(path, method, **params):
    return post(path, jsonrpc="2.0", id=1, method=method, params=params)


def costs(cold, warm):
    return f"{cold.cpu_ms:,.0f} / {warm.cpu_ms:,.1f} / {warm.peak_mb:.0f} / {warm.aws_calls}"


def counts(_, warm):
    return f"{warm.aws_calls} / {warm.items_read:,}"


async def report(title, columns, cell=costs, warm_calls=WARM_CALLS):
    rows = {}
    for stack, events in columns.values():
        for name, event in events.items():
            runs = await stack.run(name, event, warm_calls)
            rows.setdefault(name, [name]).append(cell(*runs))
    harness.table([title, *columns], rows.values())


def payload_cases(stack, payload):
    ask = {"intent": "skill-0", "payload": payload}

    def a2a():
        message = {"kind": "message", "messageId": new_key(), "role": "user"}
        message["parts"] = [{"kind": "data", "data": payload}]
        return rpc("/a2a", "message/send", message=message, metadata={"intent": "skill-0"})

    def mcp():
        arguments = ask | {"idempotency_key": new_key()}
        return rpc("/mcp", "tools/call", name="delegate", arguments=arguments)

    def hercules():
        body = {"request_id": new_key(), "intent": "skill-0", "payload": json.dumps(payload)}
        return post("/api/mesh/intent", **body)

    return {
        "route: a dry run": lambda: post("/v1/route", **ask),
        "ingest: a keyed call": lambda: delegate(**ask),
        "ingest: its replay": lambda: delegate(**ask, idempotency_key="k", request_id="r"),
        "ingest: its look-up": get("/v1/delegations/r", "planner"),
        "ingest: by A2A": a2a,
        "ingest: by MCP": mcp,
        "ingest: by Hercules": hercules,
        "ingest: queue a job": lambda: delegate(**ask, respond_async=True),
        "worker: run it": stack.job,
    }


def text_of(size):
    return {"data": base64.b64encode(Random(size).randbytes(size * 3 // 4)).decode()}


def rows_of(size):
    """Many small values, with quotes and accents for Lambda's JSON to escape."""
    rng = Random(size)
    rows = [{"id": n, "name": f"café {n}", "score": rng.random()} for n in range(size // 71)]
    return {"data": rows}


async def payloads(url, log):
    kinds = {"1 KB": text_of(1_000), "400 KB": text_of(400_000), "4 MB": text_of(4_000_000)}
    columns = {}
    for name, payload in (kinds | {"4 MB of rows": rows_of(4_000_000)}).items():
        stack = await Stack(url, log).start()
        columns[name] = stack, payload_cases(stack, payload)
    await report(COSTS, columns)


def catalogue_cases(stack):
    def new_peer():
        skill = {"id": new_key(), "examples": [stack.text()]}
        return trusted(new_key(), stack.url, [skill])

    def register():
        peer = new_peer()
        return api_event("PUT", f"/v1/peers/{peer['id']}", "ops", peer)

    def apply_config():
        stack.config["peers"].append(new_peer())
        return api_event("PUT", "/v1/config", "ops", stack.config)

    def heartbeats():
        peers = stack.rng.choices(stack.config["peers"], k=10)
        return sqs_event(*(json.dumps(health_event(peer["id"], state="up")) for peer in peers))

    return {
        "route: by text": lambda: post("/v1/route", text=stack.text()),
        "ingest: by intent": lambda: delegate(intent=stack.intent()),
        "ingest: by text": lambda: delegate(text=stack.text()),
        "ingest: a skill that all peers offer": lambda: delegate(intent="shared"),
        "ingest: the agent card": get("/.well-known/agent-card.json", "planner"),
        "ingest: queue a job": lambda: delegate(intent=stack.intent(), respond_async=True),
        "worker: run it": stack.job,
        "health: ten reports": heartbeats,
        "health: every peer's": get("/v1/health"),
        "health: the schedule": lambda: sample("schedule"),
        "admin: list peers": get("/v1/peers"),
        "admin: register a peer": register,
        "admin: apply a config": apply_config,
    }


async def catalogues(url, log):
    columns = {}
    for skills in (10, 1_000, 10_000):
        stack = await Stack(url, log, skills).start()
        columns[f"{skills:,} skills"] = stack, catalogue_cases(stack)
    await report(COSTS, columns)


async def fill(stack, count, over_s):
    async with Instance("ingest", stack.settings, stack.log) as ingest:
        await ingest.invoke(delegate(intent="skill-0", idempotency_key="r", request_id="r"))
    await copy_record(stack.aws, "r", count, over_s=over_s, rng=stack.rng)


def table_cases(stack):
    return {
        "route: a dry run": lambda: post("/v1/route", intent="skill-0"),
        "ingest: a keyed call": lambda: delegate(intent="skill-0"),
        "ingest: a look-up": get("/v1/delegations/r", "planner"),
        "ingest: A2A's task list": lambda: rpc("/a2a", "ListTasks"),
        "ingest: queue a job": lambda: delegate(intent="skill-0", respond_async=True),
        "worker: run it": stack.job,
        "health: a report": lambda: health_event("p0", state="up"),
        "health: the schedule": lambda: sample("schedule"),
        "admin: history": get("/v1/history"),
        "admin: history, by request id": get("/v1/history?request_id=r"),
        "admin: history, with no match": get("/v1/history?status=unknown"),
        "admin: usage": get("/v1/usage"),
    }


async def tables(url, log):
    columns = {}
    for records in (0, 1_000, 10_000):
        stack = await Stack(url, log).start()
        await fill(stack, records, over_s=3600)
        await roll_up(stack.settings.open_mesh())
        columns[f"{records:,} records"] = stack, table_cases(stack)
    await report("Warm: AWS calls / items read", columns, counts, warm_calls=1)


async def traffic(url, log):
    """The schedule sums each minute's calls for usage, so its work follows the rate of calls."""
    rows = []
    for calls in (1_000, 10_000):
        stack = await Stack(url, log).start()
        async with Instance("health", stack.settings, log) as health:
            await health.invoke(sample("schedule"))
            await fill(stack, calls, over_s=60)
            run = await health.invoke(sample("schedule"))
        figures = (calls, run.cpu_ms, run.peak_mb, run.aws_calls, run.items_read)
        rows.append([f"{figure:,.0f}" for figure in figures])
    harness.table(["Calls for the schedule to sum", "ms", "MB", "AWS calls", "Items read"], rows)


PARTS = {part.__name__: part for part in (payloads, catalogues, tables, traffic)}


async def main(parts):
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        peer = held.enter_context(harness.echo_peer())
        held.enter_context(ministack(folder))
        await harness.until_listening(peer)
        for part in parts:
            with (folder / f"{part}.log").open("w") as log:
                await PARTS[part](f"http://127.0.0.1:{peer}/", log)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    asyncio.run(main(parser.parse_args().only or PARTS))
